//! Ends a learning run with its proposal.

use stockade_runtime::RuntimeError;
use stockade_runtime::learning::Proposal;
use stockade_store::{Home, escape};

use crate::output::{can_ask, confirm, say, shown};

/// A failure is reported, and leaves the exit status to the command.
pub fn offer(proposal: &Result<Proposal, RuntimeError>, quiet: bool) {
    match proposal {
        Ok(proposal) => present(proposal, quiet).unwrap_or_else(say),
        Err(error) => say(format_args!("no policy could be proposed: {error}")),
    }
}

fn present(proposal: &Proposal, quiet: bool) -> Result<(), RuntimeError> {
    let (target, changes) = (shown(&proposal.target), proposal.changes());
    if changes.is_empty() {
        say(format_args!("{target} already allows all that this run did"));
        return Ok(());
    }
    if !quiet {
        let lines: String = changes.lines().map(|line| format!("\n  {}", escape(line))).collect();
        match proposal.replaces_a_file() {
            true => say(format_args!(
                "these changes to {target} would have allowed the run:\n{lines}\n"
            )),
            false => say(format_args!("this policy would have allowed the run:\n{lines}\n")),
        }
    }
    let home = Home::discover()?;
    let saved = shown(&proposal.save(&home)?);
    say(format_args!("the proposal is saved; use it with --policy {saved}"));

    let question =
        format!("{} {target}?", if proposal.replaces_a_file() { "Change" } else { "Write it to" });
    if !quiet && can_ask() && confirm(&question).unwrap_or(false) {
        match proposal.adopt(&home)? {
            true => say(format_args!("wrote and trusted {target}")),
            false => {
                say(format_args!("wrote {target}; review its paths with `stockade policy trust`"))
            }
        }
    }
    Ok(())
}
