//! Carries log lines to standard error on a thread of its own. The threads that log also run every
//! sandbox's gateway and timeout, so a reader that stalls must not hold them up.

use std::io::{self, Write};
use std::mem;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use stockade_sandbox::locks::locked;

/// Several thousand lines. Later ones are dropped, and counted.
const MAX_WAITING_BYTES: usize = 1 << 20;
/// For the last lines, as the server exits.
const LAST_LINES: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

/// Each write is one line, which is kept or dropped whole.
pub struct Enqueue;

/// Dropping it waits a moment for what is queued to be written.
pub struct Flush;

pub fn start() -> io::Result<Flush> {
    std::thread::Builder::new().name("log".into()).spawn(write_for_ever).map(|_| Flush)
}

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = locked(&QUEUE);
        if queue.lines.len() < MAX_WAITING_BYTES {
            queue.lines.extend_from_slice(line);
            CHANGED.notify_all();
        } else {
            queue.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        drop(CHANGED.wait_timeout_while(locked(&QUEUE), LAST_LINES, is_busy));
    }
}

fn write_for_ever() {
    loop {
        let mut queue = CHANGED
            .wait_while(locked(&QUEUE), |queue| queue.lines.is_empty())
            .unwrap_or_else(PoisonError::into_inner);
        let (lines, dropped) = (mem::take(&mut queue.lines), mem::take(&mut queue.dropped));
        queue.is_writing = true;
        drop(queue);
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, since standard error was not read");
        }
        // There is nowhere to report a failure.
        let _ = io::stderr().write_all(&lines);
        locked(&QUEUE).is_writing = false;
        CHANGED.notify_all();
    }
}
