//! `stockade snapshot restore`

use std::ffi::OsString;
use std::process::ExitCode;

use stockade_runtime::Run;
use stockade_runtime::snapshots::Restore;
use stockade_sandbox::agent::Ending;
use stockade_sandbox::attach::Console;
use stockade_store::Home;

use crate::commands::run::{attend, heed_at_start};
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    snapshot: String,
    /// A name for the new sandbox. Default: one is made up.
    #[arg(long)]
    name: Option<String>,
    /// End it after this long, in place of the policy's timeout.
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// Print no warnings and no closing summary.
    #[arg(long, short)]
    quiet: bool,
    /// How `fork` starts each clone.
    #[arg(long, hide = true)]
    as_fork: bool,
    /// The command to run. Default: the one that the saved sandbox was started with.
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    let Args { snapshot, name, timeout, quiet, as_fork, command } = args;
    let idles = as_fork && command.is_empty();
    if idles {
        // It outlives the terminal that it was started from.
        let _ = rustix::process::setsid();
    }
    let console = (!idles).then(Console::capture).transpose().map_err(Failure::launch)?;
    let host_variable = &|name: &str| std::env::var_os(name);
    let restore =
        Restore { home, snapshot: &snapshot, name, timeout, command, as_fork, host_variable };
    let started = match &console {
        Some(console) => {
            console.while_busy(|| restore.start(), |delay| heed_at_start(delay, quiet))
        }
        None => restore.start(),
    };
    let (run, command) = started.map_err(Failure::launch)?;
    match console {
        Some(console) => attend(run, console, command, quiet),
        None => idle(run),
    }
}

/// Says its name, lets go of its streams, and serves `exec` until it is killed or times out.
fn idle(run: Run) -> Outcome {
    output::line(run.name())?;
    let null = std::fs::File::options().write(true).open("/dev/null").map_err(Failure::launch)?;
    rustix::stdio::dup2_stdout(&null)
        .and(rustix::stdio::dup2_stderr(&null))
        .map_err(Failure::launch)?;
    run.wait_until_ended();
    Ok(ExitCode::from(run.finish(&Ending::Lost).outcome.status()))
}
