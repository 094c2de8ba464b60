//! `stockade run`

mod learned;
pub(super) mod options;
mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

use stockade_runtime::{Launch, Run, policy_files};
use stockade_sandbox::agent::Ending;
use stockade_sandbox::attach::{Console, Delay};
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::say;
pub use summary::describe as describe_summary;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade run -- bash
  stockade run --secret OPENAI_API_KEY@api.openai.com --allow @github -- my-agent
  stockade run --learn -- npm test
  stockade run --publish 3000 --host-port 5432 -- npm run dev

Exit status: the command's own; 124 on timeout, 125 when Stockade fails, 126 when the command \
cannot run, 127 when it is not found.")]
pub struct Args {
    #[command(flatten)]
    options: options::Options,
    /// Print no warnings and no closing summary.
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(Args { options, quiet, command }: Args) -> Outcome {
    stockade_runtime::reserve_descriptors();
    let console = Console::capture().map_err(Failure::launch)?;
    let home = Home::discover().map_err(Failure::launch)?;
    let current_folder = std::env::current_dir()
        .map_err(|cause| Failure::launch(format!("cannot read the current folder: {cause}")))?;
    let (file, flags) = options.into_parts();
    let policy = policy_files::load(&home, file.as_deref(), &flags, &current_folder)
        .map_err(Failure::launch)?;
    let launch = Launch {
        home: &home,
        policy,
        command: &command,
        current_folder: &current_folder,
        host_variable: &|name| std::env::var_os(name),
    };
    let run = console.while_busy(|| launch.start(), |delay| heed_at_start(delay, quiet));
    attend(run.map_err(Failure::launch)?, console, command, quiet)
}

pub fn heed_at_start(delay: Delay, quiet: bool) -> bool {
    if matches!(delay, Delay::Long) && !quiet {
        say(
            "preparing the sandbox; the first use of an image, or a large workspace, takes a while",
        );
    }
    true
}

fn heed_at_end(delay: Delay, quiet: bool) -> bool {
    match delay {
        Delay::Long if !quiet => say("closing the sandbox, and copying out any changes"),
        Delay::Interrupted(1) => {
            say("changes may still be on their way out; interrupt again to give them up")
        }
        _ => return true,
    }
    false
}

/// Runs the main command on this terminal, and closes the run.
pub fn attend(run: Run, mut console: Console, command: Vec<OsString>, quiet: bool) -> Outcome {
    for warning in run.warnings().iter().filter(|_| !quiet) {
        say(format_args!("warning: {warning}"));
    }

    let ending = run.start(command.clone(), console.streams()).map_err(Failure::launch).and_then(
        |process| console.attach(process, &|notice| run.heed(notice)).map_err(Failure::launch),
    );
    close(run, console, ending, &command, quiet)
}

/// Closes a run whose main command has ended, and says how it went.
pub fn close(
    run: Run,
    mut console: Console,
    ending: Result<Ending, Failure>,
    command: &[OsString],
    quiet: bool,
) -> Outcome {
    let mut summary = console.while_busy(
        || run.finish(ending.as_ref().unwrap_or(&Ending::Lost)),
        |delay| heed_at_end(delay, quiet),
    );
    console.flush(!matches!(summary.outcome, stockade_runtime::Outcome::Exited(_)));
    explain_not_started(&ending?, command);
    if !quiet {
        say(summary::describe(&summary));
    } else if let Some(problem) = summary::problem(&summary) {
        say(problem);
    }
    summary.proposal.iter().for_each(|proposal| learned::offer(proposal, quiet));
    let has_exited = matches!(summary.outcome, stockade_runtime::Outcome::Exited(_));
    let review = summary.review.take();
    if review.is_some_and(|closed| !super::review::conclude(closed, quiet, has_exited)) {
        return Ok(ExitCode::from(stockade_runtime::Outcome::ChangesLost.status()));
    }
    console.pass_on_ctrl_c(summary.outcome.status());
    Ok(ExitCode::from(summary.outcome.status()))
}

pub fn explain_not_started(ending: &Ending, command: &[OsString]) {
    let (Ending::NotStarted(cause), Some(program)) = (ending, command.first()) else { return };
    let program = escape(&program.to_string_lossy());
    match cause.kind() {
        ErrorKind::NotFound => say(format_args!(
            "{program}: command not found in the sandbox. If it or its interpreter is installed \
             outside the system folders, add --tool PROGRAM or --mount FOLDER."
        )),
        ErrorKind::StaleNetworkFileHandle => say("the folder that commands start in is gone"),
        _ => say(format_args!("{program}: cannot run: {cause}")),
    }
}
