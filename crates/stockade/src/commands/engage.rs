//! `stockade engage`

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_runtime::RuntimeError;
use stockade_runtime::engagement::{self, Engagement, Notice, Options, Pause, Phase, Plan, Status};
use stockade_store::{AuditError, Home, escape};

use super::run::describe_summary;
use super::worldview::{describe_claim, totals};
use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade engage engagement.toml
  stockade engage --check engagement.toml

`stockade pause`, `resume`, `withdraw` and `kill` take the engagement's name.

Exit status: 0 if every run of every agent exited with 0, else 1; 2 if the file is wrong.")]
pub struct Args {
    /// A policy with a scope, and one [[agents]] table for each agent.
    file: PathBuf,
    /// Check the file and list its agents, but start nothing.
    #[arg(long)]
    check: bool,
    /// Start with an empty worldview. The old one's file is kept.
    #[arg(long, conflicts_with = "check")]
    fresh: bool,
    /// Print the final status as JSON. The agents' output then goes to standard error.
    #[arg(long, conflicts_with = "check")]
    json: bool,
    /// Say nothing but pauses and problems.
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(Args { file, check, fresh, json, quiet }: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let file = std::path::absolute(file).map_err(Failure::input)?;
    let plan = Plan::read(&home, &file).map_err(failure)?;
    if check {
        return list(&plan);
    }
    let name = plan.settings.name.clone();
    if !quiet {
        say(format_args!("engagement {name}, scope {}", plan.scope().hash()));
    }
    let options = Options {
        fresh,
        host_variable: |name| std::env::var_os(name),
        listener: Box::new(move |notice| heed(&name, notice, json, quiet)),
    };
    let engagement = Engagement::start(&home, plan, options).map_err(failure)?;
    if let Err(error) = engagement.stop_on_signals() {
        say(format_args!("warning: {error}"));
    }
    let status = engagement.wait();
    status.problems.iter().for_each(say);
    if !quiet || !status.is_success() {
        say(conclusion(&home, &status));
    }
    if json {
        output::json(&serde_json::json!(status))?;
    }
    Ok(ExitCode::from(u8::from(!status.is_success())))
}

fn failure(error: RuntimeError) -> Failure {
    match error {
        RuntimeError::Audit(AuditError::NameInUse(name)) => Failure::check(format!(
            "{name} is running; set another engagement.name, or end it with `stockade kill {name}`"
        )),
        _ => error.into(),
    }
}

fn list(plan: &Plan) -> Outcome {
    let agents = &plan.settings.agents;
    let rows = agents.iter().map(|agent| {
        let after: Vec<_> = agent.after.iter().map(|&other| &*agents[other].name).collect();
        let command = escape(&agent.command.join(" "));
        [agent.name.clone(), agent.runs.to_string(), after.join(","), command]
    });
    let header = ["AGENT", "RUNS", "AFTER", "COMMAND"];
    output::listing(header, rows)?;
    plan.policy().warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    say(format_args!("engagement {} is valid, scope {}", plan.settings.name, plan.scope().hash()));
    Ok(ExitCode::SUCCESS)
}

fn heed(name: &str, notice: Notice<'_>, json: bool, quiet: bool) {
    match notice {
        Notice::Output { agent, line } if json => say(format_args!("{agent} | {line}")),
        Notice::Output { agent, line } => drop(output::line(format_args!("{agent} | {line}"))),
        Notice::Paused(pause) => {
            let until = match pause.resumes_after {
                _ if pause.needs_operator => format!("Go on with `stockade resume {name}`."),
                Some(time) => format!(
                    "It goes on by itself, in {:.0} s at the earliest.",
                    time.duration_since(pause.since).as_secs_f64().ceil()
                ),
                None => "It goes on when the approved hours begin.".into(),
            };
            say(format_args!("{name} is paused: {} ({}). {until}", cause(pause), pause.detail));
        }
        Notice::Lifted { pause, is_running: true } => {
            say(format_args!("{name} is running again after {}", cause(pause)))
        }
        Notice::Lifted { pause, .. } => {
            say(format_args!("{} is over, but {name} is still paused", cause(pause)))
        }
        Notice::Warning(text) => say(format_args!("warning: {text}")),
        _ if quiet => {}
        Notice::Started { sandbox } => say(format_args!("{sandbox} started")),
        Notice::Ended(summary) => say(describe_summary(summary)),
        Notice::Claim(entry) => say(describe_claim(entry)),
    }
}

fn cause(Pause { reason, host, .. }: &Pause) -> String {
    host.as_ref().map_or(reason.to_string(), |host| format!("{reason} at {host}"))
}

fn conclusion(home: &Home, Status { name, state, agents, .. }: &Status) -> String {
    let ending = match state {
        Phase::Killed => "was ended",
        Phase::TimedOut => "timed out",
        _ => "finished",
    };
    let runs: u32 = agents.iter().map(|agent| agent.runs).sum();
    let good: u32 = agents.iter().map(|agent| agent.runs_started - agent.runs_failed).sum();
    let mut text = format!("{name} {ending}: {good} of {runs} runs exited with 0");
    if let Ok(view) = engagement::worldview(home, name) {
        text += &format!("\n  {}: stockade worldview {name}", totals(&view));
    }
    text
}
