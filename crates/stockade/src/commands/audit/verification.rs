//! `stockade audit verify`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use stockade_store::audit::{self, Finding, PublicKey, Report};
use stockade_store::{Home, SandboxState, escape, escape_json};

use super::failure;
use crate::failure::Outcome;
use crate::output::{counted, written};

#[derive(clap::Args)]
pub struct Options {
    /// Only the runs with this name, or the run with this id
    #[arg(long, value_name = "NAME", conflicts_with = "file")]
    sandbox: Option<String>,
    /// Check a file from `audit export` instead of this machine's log
    #[arg(long, value_name = "EXPORT")]
    file: Option<PathBuf>,
    /// The public key to check against, from `audit key`; default: this machine's
    #[arg(long, value_name = "PUBLIC")]
    key: Option<PublicKey>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(home: &Home, options: Options) -> Outcome {
    let report = match &options.file {
        Some(file) => audit::verify_export(home, file, options.key),
        None => audit::verify(home, options.sandbox.as_deref(), options.key),
    }
    .map_err(failure)?;
    written(print(&report, options.json, &mut io::stdout().lock()))?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn describe(finding: &Finding) -> String {
    escape(&match finding.sandbox.as_ref().zip(finding.sandbox_id.as_ref()) {
        Some((name, id)) => format!("{name} ({id}): {}", finding.message),
        None => finding.message.clone(),
    })
}

fn print(report: &Report, json: bool, output: &mut impl Write) -> io::Result<()> {
    if json {
        return writeln!(output, "{}", escape_json(&serde_json::to_string(report)?));
    }
    for run in report.sandboxes.iter().filter(|run| run.state != SandboxState::Ended) {
        let (name, id) = (escape(&run.name), escape(&run.id));
        let events = counted(run.events, "event");
        writeln!(
            output,
            "{name} ({id}): {}; {events}, {} signed by the run",
            run.state, run.signed_events
        )?;
    }
    for finding in &report.findings {
        writeln!(output, "{}", describe(finding))?;
    }
    let events = counted(report.sandboxes.iter().map(|run| run.events).sum::<i64>(), "event");
    let sandboxes = counted(report.sandboxes.len(), "sandbox");
    let verdict = match report.findings.len() {
        0 => "OK:".to_owned(),
        problems => format!("FAILED: {};", counted(problems, "problem")),
    };
    let pruned =
        if report.pruned > 0 { format!("; {} pruned", report.pruned) } else { String::new() };
    writeln!(output, "{verdict} {sandboxes} intact, with {events}{pruned}")
}
