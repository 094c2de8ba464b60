//! A bar that is redrawn on a terminal. Elsewhere it is a new line at each tenth.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use stockade_eval::runner::Watcher;
use stockade_eval::trial::Trial;
use stockade_sandbox::locks::locked;

use crate::output;

const CELLS: usize = 30;
const MAX_TOLD_ERRORS: usize = 5;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Bar {
    tells_errors: bool,
    is_terminal: bool,
    started: Instant,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    kept: usize,
    done: usize,
    errors: usize,
}

impl Bar {
    pub fn new(tells_errors: bool) -> Self {
        let is_terminal = io::stderr().is_terminal();
        Self { tells_errors, is_terminal, started: Instant::now(), counts: Mutex::default() }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        locked(&self.counts)
    }

    fn draw(&self, &Counts { total, kept, done, .. }: &Counts) {
        let filled = "#".repeat(done * CELLS / total.max(1));
        let left =
            (self.started.elapsed().as_secs() as usize * (total - done)).checked_div(done - kept);
        let left = left.filter(|left| *left > 0).map(|left| format!(", about {left} s left"));
        let end = if self.is_terminal { "" } else { "\n" };
        self.clear();
        let line =
            format!("[{filled:CELLS$}] {done}/{total} trials{}{end}", left.unwrap_or_default());
        let _ = io::stderr().write_all(line.as_bytes());
    }

    fn clear(&self) {
        if self.is_terminal {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}

impl Watcher for Bar {
    fn begin(&self, total: usize, kept: usize) {
        if kept > 0 {
            output::say(format_args!(
                "{kept} of {total} trials are kept from an earlier run; --fresh runs them again"
            ));
        }
        *self.counts() = Counts { total, kept, done: kept, errors: 0 };
        if self.is_terminal {
            self.draw(&self.counts());
        }
    }

    fn finished(&self, trial: &Trial) {
        let mut counts = self.counts();
        counts.done += 1;
        if let Some(error) = trial.error.as_deref().filter(|_| self.tells_errors) {
            counts.errors += 1;
            self.clear();
            match counts.errors {
                ..=MAX_TOLD_ERRORS => {
                    output::say(format_args!("{}: {}", trial.id, super::indented(error)))
                }
                more if more == MAX_TOLD_ERRORS + 1 => {
                    output::say("further errors are in the receipts")
                }
                _ => {}
            }
        }
        let tenth = |done: usize| done * 10 / counts.total;
        if self.is_terminal || tenth(counts.done) > tenth(counts.done - 1) {
            self.draw(&counts);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}
