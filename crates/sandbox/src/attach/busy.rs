//! Heeds the user while no command is attached and Stockade itself is slow.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::signals::Signals;
use super::{Console, ENDING_SIGNALS};

/// Work that is over by then is not interrupted, and a signal waits for the command.
const FIRST_LOOK: Duration = Duration::from_millis(500);
const WORTH_SAYING: Duration = Duration::from_secs(3);

pub enum Delay {
    /// Told once.
    Long,
    /// The user has asked to stop, for this many times now. Answering `true` ends the process.
    Interrupted(u32),
}

impl Console {
    pub fn while_busy<T>(
        &self,
        work: impl FnOnce() -> T,
        heed: impl Fn(Delay) -> bool + Send,
    ) -> T {
        let (working, done) = channel::<()>();
        let watch = move || {
            let (start, mut is_said, mut count) = (Instant::now(), false, 0);
            while done.recv_timeout(FIRST_LOOK) == Err(RecvTimeoutError::Timeout) {
                if start.elapsed() > WORTH_SAYING && !std::mem::replace(&mut is_said, true) {
                    heed(Delay::Long);
                }
                let signals = Signals::capture(&ENDING_SIGNALS).ok();
                while let Some(number) = signals.as_ref().and_then(Signals::next) {
                    count += 1;
                    if heed(Delay::Interrupted(count)) {
                        std::process::exit(128 + number);
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            // Without the thread, the work is merely not interruptible.
            let _ = std::thread::Builder::new().spawn_scoped(scope, watch);
            let _working = working;
            work()
        })
    }
}
