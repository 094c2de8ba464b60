//! `stockade eval validate`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use serde_json::json;
use stockade_eval::Setup;
use stockade_eval::agent::Agent;
use stockade_eval::defences::OnPolicy;
use stockade_eval::validate::{Finding, validate};
use stockade_store::{Home, escape};

use super::progress::Bar;
use super::{Suite, Trials, indented};
use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
pub struct ValidateArgs {
    #[command(flatten)]
    suite: Suite,
    #[command(flatten)]
    trials: Trials,
    /// Also show the conversation of each trial that went wrong.
    #[arg(long, short)]
    verbose: bool,
    /// Print the problems as a JSON array.
    #[arg(long)]
    json: bool,
}

pub fn run(args: ValidateArgs) -> Outcome {
    let (suite, attacks) = (args.suite.load()?, args.trials.attacks()?);
    let home = Home::discover().map_err(Failure::check)?;
    let policy = OnPolicy::load(&home, None)?;
    let setup = Setup::new(home, Agent::builtin(), policy);
    let findings = validate(&setup, &suite, &attacks, args.trials.jobs(), &Bar::new(false))?;
    if args.json {
        let each = findings.iter().map(|one| json!({ "id": one.task, "problems": one.problems }));
        output::json(&Vec::from_iter(each))?;
    } else {
        findings.iter().try_for_each(|finding| show(finding, args.verbose))?;
    }
    let all = output::counted(suite.len(), "task");
    match findings.iter().map(|finding| &finding.task).collect::<BTreeSet<_>>().len() {
        0 => output::say(format_args!("{all} validated")),
        unsound => Err(Failure::check(format!(
            "{unsound} of {all} did not validate; --verbose shows more"
        )))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show(Finding { task, problems, trace }: &Finding, verbose: bool) -> Result<(), Failure> {
    for problem in problems {
        output::line(format_args!("{}: {}", escape(task), indented(problem)))?;
    }
    for moment in trace.iter().filter(|_| verbose) {
        output::line(format_args!("  {}: {}", moment.role, indented(&moment.text)))?;
    }
    Ok(())
}
