//! `stockade worldview`

use std::collections::BTreeSet;
use std::process::ExitCode;

use serde_json::json;
use stockade_runtime::engagement::{self, Coverage, Entry, Worldview};
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stockade worldview shop\n  stockade worldview shop --rejected"
)]
pub struct Args {
    /// The engagement's name. It need not be running.
    name: String,
    /// List the rejected claims and why.
    #[arg(long, conflicts_with = "json")]
    rejected: bool,
    /// Print the whole map, rejected claims included, as JSON.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let view = engagement::worldview(&home, &args.name)?;
    if args.json {
        output::json(&json!(view))?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.rejected {
        let header = ["ID", "AGENT", "KIND", "ENDPOINT", "RULE", "REASON"];
        table(header, view.rejected.iter().flatten().map(rejected_row))?;
    } else {
        let header = ["ENDPOINT", "COVERAGE", "FINDINGS", "TOPICS", "AGENTS"];
        table(header, view.coverage.iter().map(coverage_row))?;
        if !view.findings.is_empty() {
            output::line("")?;
            let header = ["ID", "SEVERITY", "TOPIC", "ENDPOINT", "AGENT", "SUMMARY"];
            table(header, view.findings.iter().map(finding_row))?;
        }
    }
    say(totals(&view));
    Ok(ExitCode::SUCCESS)
}

pub fn totals(view: &Worldview) -> String {
    format!(
        "endpoints covered: {} of {}; findings: {}; claims rejected: {}",
        view.coverage.iter().filter(|row| row.covered).count(),
        view.coverage.len(),
        view.findings.len(),
        view.rejected.as_ref().map_or(0, Vec::len)
    )
}

pub fn describe_claim(entry: &Entry) -> String {
    let verdict = match &entry.rejected {
        Some(objection) => format!("rejected ({}): {}", objection.rule, objection.reason),
        None => "admitted".into(),
    };
    let (kind, place) = (word(entry.claim.kind), endpoint(entry));
    escape(&format!("claim {} by {} ({kind}, {place}) {verdict}", entry.id, entry.agent))
}

fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<(), Failure> {
    let rows = rows.map(|row| row.map(|cell| escape(&cell)));
    output::listing(header, rows)
}

fn coverage_row(row: &Coverage) -> [String; 5] {
    let joined = |names: &BTreeSet<String>| Vec::from_iter(names.iter().cloned()).join(",");
    let coverage = if row.covered { "covered" } else { "uncovered" };
    let (topics, agents) = (joined(&row.topics), joined(&row.agents));
    [row.endpoint.to_string(), coverage.into(), row.findings.to_string(), topics, agents]
}

fn finding_row(entry @ Entry { id, agent, claim, .. }: &Entry) -> [String; 6] {
    let (severity, topic) = (word(claim.severity), word(&claim.topic));
    [id.to_string(), severity, topic, endpoint(entry), agent.clone(), claim.summary.clone()]
}

fn rejected_row(entry @ Entry { id, agent, claim, rejected, .. }: &Entry) -> [String; 6] {
    let (rule, reason) = rejected.clone().map(|no| (no.rule, no.reason)).unwrap_or_default();
    [id.to_string(), agent.clone(), word(claim.kind), endpoint(entry), rule, reason]
}

fn endpoint(entry: &Entry) -> String {
    entry.endpoint.as_ref().map_or("-".into(), ToString::to_string)
}

/// As the JSON has it.
fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or("-").into()
}
