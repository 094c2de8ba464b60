//! One process, and the task that gathers its output.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use stockade_runtime::{Attached, Pipe, ProcessControl};
use stockade_sandbox::agent::Ending;
use tokio::sync::{Mutex, OwnedSemaphorePermit, watch};
use tokio::time::{sleep, timeout};

use super::Jobs;
use super::output::{Exit, Log, Outlet, Reader};
use crate::ApiError;

const CHUNK_BYTES: usize = 64 << 10;
/// More than a pipe or a terminal can hold, so that a process's last output is whole.
const LAST_BYTES: usize = 2 << 20;
/// For a process to take in its input.
const INPUT_PATIENCE: Duration = Duration::from_secs(30);
/// For a killed process to be reported gone. A paused sandbox reports nothing.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// For a shell to pass a hang-up on to its jobs.
const HANG_UP_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Command,
    Streamed,
    Terminal,
    Stdio,
    Watch,
}

pub struct Job {
    pub id: u32,
    pub purpose: Purpose,
    pub cmd: String,
    pub started: Instant,
    pub envs: BTreeMap<String, String>,
    pub(super) log: watch::Sender<Log>,
    control: Weak<ProcessControl>,
    input: Mutex<Option<Arc<Pipe>>>,
    is_late: AtomicBool,
}

/// The near ends of standard output, or the terminal, and of standard error.
struct Outlets([Option<Arc<Pipe>>; 2]);

impl Purpose {
    /// How much output is kept, and whether it waits for a reader who has yet to come.
    fn keeps(self) -> (usize, bool) {
        match self {
            Self::Command => (16 << 20, false),
            Self::Streamed | Self::Stdio => (4 << 20, true),
            Self::Terminal | Self::Watch => (1 << 20, false),
        }
    }
}

impl Jobs {
    /// Follows a process that has been started. `shown` is its command line and its variables.
    pub fn follow(
        &self,
        place: OwnedSemaphorePermit,
        purpose: Purpose,
        (cmd, envs): (String, BTreeMap<String, String>),
        Attached { control, stdin, stdout, stderr, terminal }: Attached,
        time_limit: Option<Duration>,
    ) -> Arc<Job> {
        let (control, terminal) = (Arc::new(control), terminal.map(Arc::new));
        let (limit, awaits_reader) = purpose.keeps();
        let job = self.add(|id| Job {
            log: watch::Sender::new(Log::new(limit, awaits_reader, self.held.clone())),
            control: Arc::downgrade(&control),
            input: Mutex::new(stdin.map(Arc::new).or(terminal.clone())),
            is_late: AtomicBool::new(false),
            started: Instant::now(),
            id,
            purpose,
            cmd,
            envs,
        });
        let mut outlets = Outlets([stdout.map(Arc::new).or(terminal), stderr.map(Arc::new)]);
        let followed = job.clone();
        tokio::spawn(async move {
            followed.run(&control, &mut outlets, time_limit).await;
            followed.close_input().await;
            drop(followed);
            // What it left in the background must not die of a broken pipe. A terminal hangs up.
            while purpose != Purpose::Terminal && outlets.next().await.is_some() {}
            drop((control, place));
        });
        job
    }
}

impl Job {
    pub fn exit(&self) -> Option<Exit> {
        self.log.borrow().exit
    }

    pub async fn wait(&self) -> Exit {
        let mut log = self.log.subscribe();
        let ended = log.wait_for(|log| log.exit.is_some()).await;
        ended.ok().and_then(|log| log.exit).unwrap_or(Exit::Lost)
    }

    pub fn reader(&self, after: Option<u64>) -> Reader {
        Reader::new(&self.log, after)
    }

    pub async fn send(&self, data: &[u8]) -> Result<(), ApiError> {
        let closed = || ApiError::conflict("the process has ended, or its input is closed");
        let write = async {
            let input = self.input.lock().await;
            let pipe = input.as_ref().ok_or_else(closed)?;
            tokio::select! {
                biased;
                written = pipe.write_all(data) => written.map_err(|_| closed()),
                _ = self.wait() => Err(closed()),
            }
        };
        let late = |_| ApiError::timeout("the process does not read its input; part may be sent");
        timeout(INPUT_PATIENCE, write).await.map_err(late)?
    }

    pub async fn close_input(&self) {
        *self.input.lock().await = None;
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.control.upgrade().inspect(|control| control.resize(rows, columns));
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Returns whether it was running.
    pub async fn kill_and_wait(&self) -> bool {
        let was_running = self.exit().is_none();
        if self.purpose == Purpose::Terminal {
            self.signal(Signal::HUP);
            let _ = timeout(HANG_UP_GRACE, self.wait()).await;
        }
        self.kill();
        let _ = timeout(KILL_PATIENCE, self.wait()).await;
        was_running
    }

    fn signal(&self, signal: Signal) {
        if let Some(control) = self.control.upgrade().filter(|_| self.exit().is_none()) {
            control.signal(signal);
        }
    }

    async fn run(&self, control: &ProcessControl, outlets: &mut Outlets, limit: Option<Duration>) {
        let gather = async {
            let mut log = self.log.subscribe();
            loop {
                drop(log.wait_for(Log::has_room).await);
                let Some((outlet, data)) = outlets.next().await else {
                    // It may run on with its output closed.
                    return std::future::pending().await;
                };
                self.log.send_modify(|log| log.push(outlet, &data));
            }
        };
        let expire = async {
            sleep(limit?).await;
            self.is_late.store(true, Ordering::SeqCst);
            Some(self.kill_and_wait().await)
        };
        let ending = tokio::select! {
            ending = control.wait() => ending,
            Some(_) = expire => Ending::Lost,
            () = gather => Ending::Lost,
        };
        self.log.send_modify(|log| {
            outlets.drain_into(log);
            log.exit = Some(match ending {
                _ if self.is_late.load(Ordering::SeqCst) => Exit::TimedOut,
                Ending::Exited(status) => Exit::Status(status),
                Ending::Lost => Exit::Lost,
                Ending::NotStarted(cause) => {
                    let (status, problem) = match cause.kind() {
                        ErrorKind::NotFound => (127, "the sandbox has no shell".into()),
                        ErrorKind::StaleNetworkFileHandle => (126, "`cwd` is not a folder".into()),
                        _ => (126, cause.to_string()),
                    };
                    log.push(
                        Outlet::Stderr,
                        format!("stockade: cannot start: {problem}\n").as_bytes(),
                    );
                    Exit::Status(status)
                }
            });
        });
    }
}

impl Outlets {
    const KINDS: [Outlet; 2] = [Outlet::Stdout, Outlet::Stderr];

    /// `None` once both have closed.
    async fn next(&mut self) -> Option<(Outlet, Vec<u8>)> {
        loop {
            let pipes = &self.0;
            let read = |index: usize| async move {
                Some((index, pipes[index].as_ref()?.read(CHUNK_BYTES).await))
            };
            let (index, data) = tokio::select! {
                Some(piece) = read(0) => piece,
                Some(piece) = read(1) => piece,
                else => return None,
            };
            if !data.is_empty() {
                return Some((Self::KINDS[index], data));
            }
            self.0[index] = None;
        }
    }

    /// What was written before the process ended, and little that another adds after it.
    fn drain_into(&self, log: &mut Log) {
        for (pipe, outlet) in self.0.iter().zip(Self::KINDS) {
            let mut taken = 0;
            while taken < LAST_BYTES
                && let Some(data) = pipe.as_ref().and_then(|pipe| pipe.read_now(CHUNK_BYTES))
                && !data.is_empty()
            {
                taken += data.len().max(1024);
                log.push(outlet, &data);
            }
        }
    }
}
