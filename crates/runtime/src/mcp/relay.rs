//! Moves messages between this process's standard streams and the server's, through the filter.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use stockade_gateway::{Delivery, McpFilter};
use stockade_sandbox::agent::Process;
use stockade_sandbox::attach::write_all;
use stockade_sandbox::locks::locked;
use tokio::runtime::Handle;

use super::lines::{Line, Output, lines};
use crate::supervisor::Supervisor;
use crate::{Outcome, Run};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const TOO_LONG: &str = "it is larger than 16 MiB";
const MAX_LOG_LINE_BYTES: usize = 64 << 10;
/// For a server to exit by itself, once it has been asked to and has nothing left to answer.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
/// For its last answers after the client's input has ended, and for the client to read them.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Relay {
    shared: Arc<Shared>,
    /// Dropped to tell the readers that the server has ended.
    running: PipeWriter,
    /// Closes when they are done.
    drained: Receiver<()>,
}

struct Shared {
    filter: McpFilter,
    tasks: Handle,
    supervisor: Weak<Supervisor>,
    /// `None` once the client's input has ended.
    server_input: Mutex<Option<File>>,
    client_output: Mutex<()>,
}

impl Relay {
    /// Takes the process's three pipes.
    pub(super) fn start(run: &Run, filter: McpFilter, process: &mut Process) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            filter,
            tasks: Handle::clone(&run.tasks),
            supervisor: Arc::downgrade(&run.supervisor),
            server_input: Mutex::new(process.stdin.take().map(File::from)),
            client_output: Mutex::default(),
        });
        let ((ended, running), (reading, drained)) = (io::pipe()?, mpsc::channel());
        let readers = [
            (process.stdout.take(), Shared::read_server as fn(&Shared, Output)),
            (process.stderr.take(), Shared::read_log),
        ];
        for (pipe, reader) in readers {
            let output = Output::new(pipe.ok_or(io::ErrorKind::BrokenPipe)?, ended.try_clone()?);
            let reading: Sender<()> = reading.clone();
            shared.spawn(move |shared| {
                let _until_done = reading;
                reader(shared, output);
            })?;
        }
        shared.spawn(Shared::read_client)?;
        shared.spawn(Shared::watch_client)?;
        Ok(Self { shared, running, drained })
    }

    /// For when the server has been sent a signal to end, which it may ignore.
    pub fn end_soon(&self) {
        let _ = self.shared.spawn(Shared::end_after_patience);
    }

    /// Delivers what the server wrote before it ended. Call it before the run is finished.
    pub fn drain(self) {
        drop(self.running);
        let _ = self.drained.recv_timeout(ANSWER_PATIENCE);
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let shared = self.clone();
        thread::Builder::new().spawn(move || work(&shared)).map(drop)
    }

    fn read_client(&self) {
        for line in lines(io::stdin(), MAX_MESSAGE_BYTES) {
            self.deliver(match line {
                Line::Whole(line) => self.tasks.block_on(self.filter.client_line(&line)),
                Line::TooLong => self.filter.unreadable_from_client(TOO_LONG),
            });
        }
        *locked(&self.server_input) = None;
        let since = Instant::now();
        while self.filter.awaits_answers() && since.elapsed() < ANSWER_PATIENCE {
            thread::sleep(LOOK_INTERVAL);
        }
        self.end_after_patience();
    }

    /// A server that reads nothing would keep `read_client` from ever seeing the client go.
    fn watch_client(&self) {
        let input = io::stdin();
        let mut hang_up = [PollFd::new(&input, PollFlags::RDHUP)];
        if rustix::io::retry_on_intr(|| poll(&mut hang_up, None)).is_ok() {
            thread::sleep(ANSWER_PATIENCE);
            self.end_after_patience();
        }
    }

    fn read_server(&self, output: Output) {
        for line in lines(output, MAX_MESSAGE_BYTES) {
            self.deliver(match line {
                Line::Whole(line) => self.tasks.block_on(self.filter.server_line(&line)),
                Line::TooLong => self.filter.unreadable_from_server(TOO_LONG),
            });
        }
    }

    fn read_log(&self, output: Output) {
        for line in lines(output, MAX_LOG_LINE_BYTES) {
            match line {
                Line::Whole(line) => log(self.filter.log_line(&line)),
                Line::TooLong => {
                    log("stockade: a long line of the server's log is left out".into())
                }
            }
        }
    }

    /// A side that has gone is noticed where it is read.
    fn deliver(&self, deliveries: Vec<Delivery>) {
        for delivery in deliveries {
            match delivery {
                Delivery::ToServer(mut message) => {
                    message.push(b'\n');
                    let mut input = locked(&self.server_input);
                    let _ = input.as_mut().map(|input| input.write_all(&message));
                }
                Delivery::ToClient(mut message) => {
                    message.push(b'\n');
                    let _turn = self.client_output.lock();
                    let _ = write_all(io::stdout().as_fd(), &message);
                }
                Delivery::Notice(text) => log(format!("stockade: {text}")),
            }
        }
    }

    fn end_after_patience(&self) {
        thread::sleep(EXIT_PATIENCE);
        self.supervisor.upgrade().inspect(|supervisor| supervisor.end(Outcome::Killed));
    }
}

fn log(line: String) {
    let _ = write_all(io::stderr().as_fd(), (line + "\n").as_bytes());
}
