//! Stopping, continuing and ending a VM's commands. The agent is asked first, so that an honest
//! guest is left in good order; then QEMU does it whatever the guest thinks.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Builder;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::clock;
use super::jail::Jail;
use super::link::{Link, PATIENCE, Stream};
use super::protocol::{self, Metrics, Request};
use crate::locks::locked;

/// How long a pause waits for the agent.
const FREEZE_GRACE: Duration = Duration::from_secs(1);
/// How long a guest that has been told to end may leave that unanswered.
const FINISH_GRACE: Duration = Duration::from_secs(30);

pub(super) struct Control {
    pub jail: Jail,
    pause: Mutex<Pause>,
    finished: OnceLock<Result<Metrics, String>>,
}

#[derive(Default)]
struct Pause {
    holds: usize,
    /// The agent's answer to a freeze, if that was still to come when the CPUs were stopped.
    late: Option<Receiver<io::Result<()>>>,
}

impl Control {
    pub fn new(jail: Jail) -> Self {
        Self { jail, pause: Mutex::default(), finished: OnceLock::new() }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<(Stream, T)> {
        ask(&self.jail.link, request)
    }

    pub fn freeze(&self) -> io::Result<()> {
        let mut pause = locked(&self.pause);
        pause.holds += 1;
        if pause.holds > 1 || self.finished.get().is_some() {
            return Ok(());
        }
        // Frozen inside too, commands can be kept from running until the clock has been set.
        let answer = self.ask_aside(Request::Freeze)?;
        pause.late = answer.recv_timeout(FREEZE_GRACE).is_err().then_some(answer);
        self.stop_cpus()
    }

    pub fn thaw(&self) -> io::Result<()> {
        let mut pause = locked(&self.pause);
        pause.holds = pause.holds.saturating_sub(1);
        if pause.holds > 0 || self.finished.get().is_some() {
            return Ok(());
        }
        self.start_cpus()?;
        let _ = pause.late.take().map(|answer| answer.recv());
        self.ask::<()>(&Request::Thaw(clock::now())).map(drop)
    }

    /// Runs `work` with the CPUs going and the commands frozen, whether or not the VM is paused.
    pub fn with_frozen_commands(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let pause = locked(&self.pause);
        self.start_cpus()?;
        let outcome = self.ask::<()>(&Request::Freeze).and_then(|_| work());
        let restored = match pause.holds {
            0 => self.ask::<()>(&Request::Thaw(clock::now())).map(drop),
            _ => self.stop_cpus(),
        };
        // A later error may only follow from the first.
        outcome.and(restored)
    }

    /// Kills every command, once. If the agent does not answer, QEMU is ended.
    pub fn finish(&self) -> Result<Metrics, String> {
        let _pause = locked(&self.pause);
        let finish = || {
            // The guest runs on while its changes are copied out, and must reach nothing meanwhile.
            self.jail.monitor().run("set_link", json!({ "name": "tap", "up": false }))?;
            self.start_cpus()?;
            let answer = self.ask_aside(Request::Finish)?.recv_timeout(FINISH_GRACE);
            answer.map_err(|_| io::Error::other("the guest agent did not answer"))?
        };
        self.finished.get_or_init(|| finish().map_err(|cause| self.jail.diagnose(&cause))).clone()
    }

    /// A guest that answers a pause or a save very slowly holds the lock that `finish` needs.
    pub fn finish_or_kill(&self) {
        let (finishing, finished) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if finished.recv_timeout(FINISH_GRACE + FREEZE_GRACE)
                    == Err(RecvTimeoutError::Timeout)
                {
                    self.jail.sandbox.kill();
                }
            });
            let _ = self.finish();
            drop(finishing);
        });
    }

    pub fn stop_cpus(&self) -> io::Result<()> {
        self.jail.link.hold(true);
        self.jail.monitor().run("stop", json!({}))
    }

    pub fn start_cpus(&self) -> io::Result<()> {
        if !self.jail.link.is_held() {
            return Ok(());
        }
        self.jail.link.hold(false);
        self.jail.monitor().resume()
    }

    /// On a thread of its own, since even sending waits for a guest that does not read.
    fn ask_aside<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
    ) -> io::Result<Receiver<io::Result<T>>> {
        let (link, (sender, answer)) = (Arc::clone(&self.jail.link), channel());
        Builder::new().spawn(move || {
            let _ = sender.send(ask(&link, &request).map(|(_, reply)| reply));
        })?;
        Ok(answer)
    }
}

fn ask<T: DeserializeOwned>(link: &Arc<Link>, request: &Request) -> io::Result<(Stream, T)> {
    let [stream] = link.open()?;
    stream.set_patience(Some(PATIENCE));
    protocol::send(&stream, request)?;
    protocol::receive_reply(&stream).map(|reply| (stream, reply))
}
