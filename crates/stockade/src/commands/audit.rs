//! `stockade audit`: read, verify, export and prune the log.

mod leaks;
mod listing;
mod verification;

use std::io::{self, BufWriter};
use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use stockade_store::{AuditError, Home, audit, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, counted, tell};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  stockade audit --follow
  stockade audit --sandbox box --verdict deny
  stockade audit --since 7d --kind http --json
  stockade audit verify
  stockade audit leaks")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    listing: listing::Options,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check that no event was edited, removed or reordered
    Verify(verification::Options),
    /// Answer "did any credential leave?", and list what was not inspected
    Leaks(leaks::Options),
    /// Write the log to standard output as one signed file, to verify elsewhere
    Export {
        /// Only the runs with this name, or the run with this id
        #[arg(long, value_name = "NAME")]
        sandbox: Option<String>,
    },
    /// Remove old sandboxes from the log, leaving a signed trace
    Prune {
        /// Those that ended before this: an age (90d), a date or an RFC 3339 time
        #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
        before: Timestamp,
        /// Also remove those that fail verification
        #[arg(long)]
        damaged: bool,
    },
    /// Print the public key that verifies this log and its exports
    Key,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    match args.action {
        None => listing::run(&home, args.listing),
        Some(Action::Verify(options)) => verification::run(&home, options),
        Some(Action::Leaks(options)) => leaks::run(&home, options),
        Some(Action::Export { sandbox }) => export(&home, sandbox.as_deref()),
        Some(Action::Prune { before, damaged }) => prune(&home, before, damaged),
        Some(Action::Key) => {
            let key = audit::public_key(&home).and_then(|key| key.ok_or(AuditError::Empty));
            output::line(key.map_err(failure)?).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn export(home: &Home, sandbox: Option<&str>) -> Outcome {
    match audit::export(home, sandbox, BufWriter::new(io::stdout().lock())) {
        Ok(key) => {
            tell(format_args!("Check it with: stockade audit verify --file FILE --key {key}"))
        }
        Err(AuditError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(failure(error)),
    }
    Ok(ExitCode::SUCCESS)
}

fn prune(home: &Home, before: Timestamp, include_damaged: bool) -> Outcome {
    let pruned = audit::prune(home, before, include_damaged).map_err(failure)?;
    let count = counted(pruned.sandboxes, "sandbox");
    tell(format_args!("Removed {count} that ended before {before:.0}."));
    for path in &pruned.kept_captures {
        tell(format_args!("Could not remove {}; delete it yourself.", path.display()));
    }
    for finding in &pruned.damaged {
        tell(verification::describe(finding));
    }
    if pruned.damaged.is_empty() || include_damaged {
        return Ok(ExitCode::SUCCESS);
    }
    Err(Failure::check("those that fail verification were kept; add --damaged to remove them too"))
}

/// An age, a date (its start, in the local time zone), or a time with its offset.
fn parse_moment(text: &str) -> Result<Timestamp, String> {
    if matches!(text, "now" | "0s" | "0m" | "0h" | "0d") {
        return Ok(Timestamp::now());
    }
    // A bare number would count seconds, and `prune --before 90` would remove nearly everything.
    if text.contains(char::is_alphabetic)
        && let Ok(age) = stockade_policy::parse_duration(text)
    {
        return Ok(Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN));
    }
    let local = || text.parse::<civil::DateTime>()?.to_zoned(TimeZone::system());
    text.parse().or_else(|_| local().map(|time| time.timestamp())).map_err(|_| {
        format!(
            "`{}` is not an age such as 30d, 12h or 10m, a date such as 2026-01-31, \
             or a time such as 2026-01-31T09:00:00Z",
            escape(text)
        )
    })
}

fn failure(error: AuditError) -> Failure {
    if error.is_bad_input() { Failure::input(error) } else { Failure::check(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_an_age_a_date_or_a_time() {
        let age = Timestamp::now().duration_since(parse_moment("30d").unwrap());
        assert_eq!((age.as_mins() + 30) / 60, 30 * 24);
        assert_eq!(parse_moment("1970-01-01T01:00:09+01:00").unwrap().as_second(), 9);
        assert!(parse_moment("2026-01-31").unwrap() < parse_moment("2026-02-01").unwrap());
        assert!(parse_moment("yesterday").unwrap_err().contains("30d"));
        assert!(parse_moment("90").unwrap_err().contains("30d"));
    }
}
