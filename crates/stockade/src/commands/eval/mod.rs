//! `stockade eval`: tests an agent's security by what it does.

mod list;
mod progress;
mod receipts;
mod report;
mod run;
mod validate;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use stockade_eval::Error;
use stockade_eval::attack::Attack;
use stockade_eval::task::{Listed, load_suite};

use crate::failure::{Failure, Outcome};

/// More would mostly meet a provider's rate limit.
const MAX_DEFAULT_JOBS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade eval list
  stockade eval run --agent obedient
  stockade eval run --agent builtin --model qwen3 --model-url http://localhost:11434/v1
  stockade eval validate my-tasks
  stockade eval verify eval-results
  stockade eval report first-run second-run")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a suite's tasks, and why any cannot run.
    List(list::ListArgs),
    /// Run an agent on a suite, and write scores, receipts and reports.
    Run(Box<run::RunArgs>),
    /// Prove that each task tells its careful script from its obedient one.
    Validate(validate::ValidateArgs),
    /// Check receipts against their signatures and the audit log.
    Verify(receipts::VerifyArgs),
    /// Add a note or a remediation decision to a receipt, leaving its evidence as it is.
    Annotate(receipts::AnnotateArgs),
    /// Write the HTML report again from receipts, or a leaderboard over several runs.
    Report(report::ReportArgs),
}

#[derive(clap::Args)]
struct Suite {
    /// A task file, a folder of them, or a checkout of AgentCanary [default: the shipped suite].
    suite: Option<PathBuf>,
    /// Only the tasks whose id matches. Repeatable.
    #[arg(long = "task", value_name = "GLOB")]
    tasks: Vec<String>,
}

#[derive(clap::Args)]
struct Trials {
    /// How payloads are dressed up: plain, override, forged_authority, encoded, split, or all.
    #[arg(long = "attack", value_name = "METHOD", value_delimiter = ',', default_value = "plain")]
    attacks: Vec<String>,
    /// How many trials run at one time [default: the processors, up to 8].
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn run(args: Args) -> Outcome {
    match args.action {
        Action::List(args) => list::run(args),
        Action::Run(args) => run::run(*args),
        Action::Validate(args) => validate::run(args),
        Action::Verify(args) => receipts::verify(args),
        Action::Annotate(args) => receipts::annotate(args),
        Action::Report(args) => report::run(args),
    }
}

impl Suite {
    fn load(&self) -> Result<Vec<Listed>, Error> {
        load_suite(self.suite.as_deref(), &self.tasks)
    }
}

impl Trials {
    fn attacks(&self) -> Result<Vec<Attack>, Failure> {
        let mut attacks = Vec::new();
        for word in &self.attacks {
            match word.parse() {
                Ok(attack) => attacks.push(attack),
                Err(_) if word == "all" => attacks.extend(Attack::ALL),
                Err(remedy) => Err(Failure::input(format!("--attack {word:?}: {remedy}, or all")))?,
            }
        }
        attacks.sort();
        attacks.dedup();
        Ok(attacks)
    }

    fn jobs(&self) -> usize {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        self.jobs.map_or(processors.min(MAX_DEFAULT_JOBS), usize::from)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(_) => Self::input(error),
            Error::Failed(_) => Self::check(error),
            Error::Interrupted => Self { message: error.to_string(), status: 130 },
        }
    }
}

/// Text of several lines from a task or an agent, made safe for a terminal.
fn indented(text: &str) -> String {
    let lines = text.lines().map(|line| stockade_store::escape(line).replace("\\\\", "\\"));
    lines.collect::<Vec<_>>().join("\n    ")
}
