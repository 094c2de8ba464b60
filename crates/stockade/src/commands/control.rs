//! `stockade exec`, `pause`, `resume`, `withdraw` and `kill`

use std::ffi::OsString;
use std::process::ExitCode;

use stockade_runtime::control::{ControlError, Remote};
use stockade_runtime::snapshots::Snapshots;
use stockade_sandbox::agent::Ending;
use stockade_sandbox::attach::Console;
use stockade_store::Home;

use super::run::explain_not_started;
use crate::failure::{Failure, Outcome};
use crate::output::say;

#[derive(clap::Args)]
pub struct Target {
    /// The sandbox's name or id, as `stockade ps` shows it.
    name: String,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade exec box -- bash
  stockade exec box -- ps aux")]
pub struct ExecArgs {
    #[command(flatten)]
    target: Target,
    /// The command and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade withdraw box @github api.example.com")]
pub struct WithdrawArgs {
    #[command(flatten)]
    target: Target,
    /// Anything that `network.deny` accepts.
    #[arg(required = true, value_name = "HOST[:PORT]|@GROUP")]
    hosts: Vec<String>,
}

pub fn exec(ExecArgs { target, command }: ExecArgs) -> Outcome {
    let mut console = Console::capture().map_err(Failure::launch)?;
    let home = Home::discover().map_err(Failure::launch)?;
    let process = Remote::find(&home, &target.name)
        .and_then(|sandbox| sandbox.exec(command.clone(), console.streams()))
        .map_err(Failure::launch)?;
    let ending = console.attach(process, &|_| {}).map_err(Failure::launch)?;
    console.flush(matches!(ending, Ending::Lost));
    explain_not_started(&ending, &command);
    match ending {
        Ending::Lost => {
            Err(Failure::launch(format!("{} ended before the command did", target.name)))
        }
        ending => {
            let status = stockade_runtime::Outcome::from(&ending).status();
            console.pass_on_ctrl_c(status);
            Ok(ExitCode::from(status))
        }
    }
}

pub fn pause(target: Target) -> Outcome {
    target.act("is paused", |sandbox| sandbox.pause())
}

pub fn resume(target: Target) -> Outcome {
    target.act("is running", |sandbox| sandbox.resume())
}

pub fn kill(target: Target) -> Outcome {
    target.act("has ended", |sandbox| sandbox.kill())
}

pub fn withdraw(WithdrawArgs { target, hosts }: WithdrawArgs) -> Outcome {
    let result = format!("can no longer reach {}", hosts.join(", "));
    let home = Home::discover().map_err(Failure::check)?;
    let snapshots = Snapshots::new(&home);
    if Remote::find(&home, &target.name).is_ok() || !snapshots.exists(&target.name) {
        return target.act(&result, |sandbox| sandbox.withdraw(hosts));
    }
    snapshots.withdraw_from(&target.name, &hosts).map_err(Failure::input)?;
    say(format_args!("what starts from snapshot {} {result}", target.name));
    Ok(ExitCode::SUCCESS)
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::NotRunning(_) | ControlError::Refused(_) => Self::input(error),
            _ => Self::check(error),
        }
    }
}

impl Target {
    fn act(
        self,
        result: &str,
        action: impl FnOnce(Remote<'_>) -> Result<(), ControlError>,
    ) -> Outcome {
        let home = Home::discover().map_err(Failure::check)?;
        Remote::find(&home, &self.name).and_then(action)?;
        say(format_args!("{} {result}", self.name));
        Ok(ExitCode::SUCCESS)
    }
}
