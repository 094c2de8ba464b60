//! The end of a run in review mode: its changes, and on a terminal the offer to apply them.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use stockade_runtime::review::{Change, Closed, Review};

use super::summary::{self, Folded};
use super::{diff, discard_from};
use crate::failure::Failure;
use crate::output::say;

/// Returns whether all that `--apply` was to apply has been.
pub fn conclude(closed: Closed, quiet: bool, may_ask: bool) -> bool {
    let Closed { mut review, changes, applied } = closed;
    if !quiet {
        say(summary::of_changes(&review, &changes));
    }
    match applied {
        Some(Ok(applied)) => {
            if !quiet || !applied.left.is_empty() {
                say(summary::of_applying(&review, &applied));
            }
            return applied.left.iter().all(|left| left.flagged) && review.unread().is_empty();
        }
        Some(Err(error)) => {
            say(error);
            return false;
        }
        None if quiet => {}
        None if may_ask && has_terminal() => {
            offer(&mut review, &changes).unwrap_or_else(|failure| say(failure.message));
        }
        None => say_pending(&review),
    }
    true
}

fn offer(review: &mut Review, changes: &[Change]) -> Result<(), Failure> {
    loop {
        match ask().to_lowercase().trim() {
            "y" | "yes" | "a" | "apply" => {
                let applied = review.apply(&[])?;
                say(summary::of_applying(review, &applied));
            }
            "" | "n" | "no" | "q" => say_pending(review),
            "discard" => discard_from(review, &[])?,
            "d" | "diff" => {
                diff::show(review, &Folded::new(changes, |_| false))?;
                continue;
            }
            _ => continue,
        }
        return Ok(());
    }
}

/// Empty if there is no answer to be had.
fn ask() -> String {
    // Keys that were meant for the agent, or that it had the terminal send, are no answer.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    let _ = write!(io::stderr(), "Apply these changes? [y]es, [N]ot now, [d]iff, discard: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_or(String::new(), |_| answer)
}

/// A job in the background would be stopped by reading.
fn has_terminal() -> bool {
    io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
}

fn say_pending(review: &Review) {
    say(format_args!(
        "nothing is applied yet. Next: stockade diff, apply or discard {}, or run --continue",
        review.pending().name
    ));
}
