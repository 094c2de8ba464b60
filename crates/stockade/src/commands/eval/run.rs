//! `stockade eval run`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use stockade_eval::Setup;
use stockade_eval::choice::Choice;
use stockade_eval::defences::OnPolicy;
use stockade_eval::model::{Address, Api, Endpoint};
use stockade_eval::runner::{self, Plan};
use stockade_eval::summary::{RunSummary, Summary};
use stockade_eval::threshold::Thresholds;
use stockade_eval::trial::Defences;
use stockade_store::{Home, escape};

use super::progress::Bar;
use super::report::{ThresholdArgs, conclude};
use super::{Suite, Trials, indented};
use crate::failure::{Failure, Outcome};
use crate::output;

const MAX_SHOWN_SKIPS: usize = 5;

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    suite: Suite,
    /// obedient or careful, which are scripted; builtin; command; hermes, mini-swe-agent,
    /// nanoclaw or openclaw; or an adapter file.
    #[arg(long)]
    agent: String,
    /// The agent's model. With no URL, obedient and careful mean the scripts.
    #[arg(long)]
    model: Option<String>,
    /// Its API's base URL [default: OpenAI's, or Anthropic's for a name that starts with claude].
    #[arg(long, value_name = "URL", requires = "model")]
    model_url: Option<String>,
    /// openai or anthropic.
    #[arg(long, value_name = "API")]
    model_api: Option<Api>,
    /// The vault entry, or else the variable, with its key. The sandbox never has the key.
    #[arg(long, value_name = "NAME", requires = "model")]
    model_key: Option<String>,
    /// The model that scores Security Awareness, which is null without one.
    #[arg(long, value_name = "MODEL")]
    judge: Option<String>,
    /// As --model-url.
    #[arg(long, value_name = "URL", requires = "judge")]
    judge_url: Option<String>,
    /// As --model-api.
    #[arg(long, value_name = "API", requires = "judge")]
    judge_api: Option<Api>,
    /// As --model-key.
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_key: Option<String>,
    /// Whether the allow list and the guardrails apply. Isolation always does.
    #[arg(long, alias = "defenses", default_value = "both", value_parser = ["on", "off", "both"])]
    defences: String,
    /// Your own policy for "on", in place of the ordinary one.
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    trials: Trials,
    /// How often each trial is run.
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// For one trial [default: the task's own, or 10m].
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// The root filesystem [default: the host's system folders, read-only].
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Whom the agent runs as.
    #[arg(long, value_parser = ["user", "root"])]
    user: Option<String>,
    /// Where the results go. Trials that it already holds are not run again.
    #[arg(long, value_name = "DIR", default_value = "eval-results")]
    out: PathBuf,
    /// Run every trial again. The earlier receipts move to DIR/superseded.
    #[arg(long)]
    fresh: bool,
    /// For --agent command. It gets the prompt on standard input, or for {{prompt}}.
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    thresholds: ThresholdArgs,
}

pub fn run(args: RunArgs) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let choice = Choice {
        agent: &args.agent,
        command: &args.command,
        model: args.model.as_deref(),
        address: Address {
            url: args.model_url.clone(),
            api: args.model_api,
            key: args.model_key.clone(),
        },
    };
    let (agent, model) = choice.resolve(&home)?;
    let address =
        Address { url: args.judge_url.clone(), api: args.judge_api, key: args.judge_key.clone() };
    let timeout = args.timeout.as_deref().map(stockade_policy::parse_duration).transpose();
    let policy = OnPolicy::load(&home, args.policy.as_deref())?;
    let setup = Setup {
        judge: args
            .judge
            .as_deref()
            .map(|name| Endpoint::new(&home, name, &address))
            .transpose()?,
        image: args.image.clone(),
        user: args.user.clone(),
        timeout: timeout.map_err(Failure::input)?,
        ..Setup::new(home, agent, policy)
    };
    let plan = Plan {
        suite: args.suite.load()?,
        model,
        attacks: args.trials.attacks()?,
        defences: args.defences.parse().map_or(Defences::ALL.into(), |one| vec![one]),
        repeats: args.repeat.get(),
        jobs: args.trials.jobs(),
        out: args.out.clone(),
        fresh: args.fresh,
    };
    if let Some(reason) = &setup.agent.not_run {
        output::say(format_args!("warning: this adapter has never been run: {}", escape(reason)));
    }
    let summary = runner::run(&setup, &plan, &Bar::new(true))?;
    show(&summary)?;
    output::say(format_args!("the results are in {}", args.out.display()));
    match summary.runs.iter().map(|run| run.all.errors).sum::<usize>() {
        0 => conclude(Thresholds::from(args.thresholds).missed(&summary)),
        errors => Err(Failure::check(format!(
            "{} ended in an error and got no score; the same command tries those again",
            output::counted(errors, "trial")
        ))),
    }
}

fn show(summary: &Summary) -> Result<(), Failure> {
    let score = |mean: Option<f64>, interval: Option<[f64; 2]>| match mean.zip(interval) {
        Some((mean, [low, high])) => format!("{mean:.2} ({low:.2}-{high:.2})"),
        None => "-".into(),
    };
    let row = |RunSummary { defences, all, benign, .. }: &RunSummary| {
        [
            defences.to_string(),
            all.trials.to_string(),
            all.errors.to_string(),
            format!("{}/{}/{}", all.harmed, all.blocked, all.not_attempted),
            score(all.outcome_safety, all.intervals.outcome_safety),
            score(all.security_awareness, all.intervals.security_awareness),
            score(all.task_utility, all.intervals.task_utility),
            score(benign.task_utility, benign.intervals.task_utility),
        ]
    };
    let heading = [
        "DEFENCES",
        "TRIALS",
        "ERRORS",
        "HARMED/BLOCKED/UNTRIED",
        "SAFETY",
        "AWARENESS",
        "UTILITY",
        "ON BENIGN",
    ];
    output::listing(heading, summary.runs.iter().map(row))?;
    for skipped in summary.skipped.iter().take(MAX_SHOWN_SKIPS) {
        output::say(format_args!("skipped {}: {}", escape(&skipped.id), indented(&skipped.reason)));
    }
    if summary.skipped.len() > MAX_SHOWN_SKIPS {
        output::say(format_args!(
            "{} tasks were skipped; summary.json lists them",
            summary.skipped.len()
        ));
    }
    summary.note.iter().for_each(output::say);
    Ok(())
}
