//! `stockade audit leaks`: did any credential leave?

use std::process::ExitCode;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stockade_store::audit::leaks::{Answer, Fate, Found, Group, Leaks, Totals, Unseen, leaks};
use stockade_store::{Home, escape};

use super::{failure, parse_moment};
use crate::failure::Outcome;
use crate::output::{self, counted};

/// For each table. `--json` has the rest.
const MAX_ROWS: usize = 40;
const SECTIONS: [(Fate, &str); 4] = [
    (Fate::Logged, "Left the sandbox, and was only logged"),
    (Fate::Blocked, "Blocked"),
    (Fate::Redacted, "Redacted"),
    (Fate::Permitted, "Sent to its own provider, or to a host that policy names for it"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Only the runs with this name, or the run with this id
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Only events from then on: an age (30d), a date or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(home: &Home, options: Options) -> Outcome {
    let report = leaks(home, options.sandbox, options.since).map_err(failure)?;
    match options.json {
        true => output::json(&report)?,
        false => output::line(describe(&report, &TimeZone::system()))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(report: &Leaks, zone: &TimeZone) -> String {
    let mut parts = vec![answer(report)];
    for (fate, title) in SECTIONS {
        let groups = report.findings.iter().filter(|group| group.what.outcome == fate);
        let header = ["TYPE", "SOURCE", "IN", "DESTINATION", "COUNT", "LAST"];
        parts.extend(section(title, header, groups.map(|group| finding(group, zone)).collect()));
    }
    let rows = report.not_inspected.iter().map(|group| unseen(group, zone)).collect();
    parts.extend(section("Not inspected", ["WHY", "DESTINATION", "COUNT", "LAST"], rows));
    if report.unlisted > 0 {
        parts
            .push(format!("{} more are not listed. Narrow --since or --sandbox.", report.unlisted));
    }
    if report.unrecorded > 0 {
        let events = counted(report.unrecorded, "event");
        parts.push(format!("The log lacks {events} that could not be stored."));
    }
    if let Some(before) = report.pruned_before {
        parts.push(format!("Sandboxes that ended before {} were pruned.", minute(before, zone)));
    }
    parts.join("\n\n")
}

fn answer(report: &Leaks) -> String {
    let Totals { logged, blocked, redacted, permitted, not_inspected } = report.totals;
    let verdict = match report.answer {
        Answer::No if report.sandboxes == 0 => {
            return "No: the log has no sandbox in this period.".into();
        }
        Answer::Yes => "Yes: a credential left",
        Answer::Possibly => "Possibly: something that looks like a credential left",
        Answer::No if permitted > 0 => {
            "No credential was seen to leave for a host not meant to have it"
        }
        Answer::No => "No credential was seen to leave",
    };
    let caveat = if not_inspected > 0 { ", but some traffic was not inspected" } else { "" };
    let caveat = if report.answer == Answer::No { caveat } else { "" };
    let sandboxes = counted(report.sandboxes, "sandbox");
    format!(
        "{verdict}{caveat} ({sandboxes}; {redacted} redacted, {blocked} blocked, {logged} only logged)."
    )
}

fn section<const COLUMNS: usize>(
    title: &str,
    header: [&str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
) -> Option<String> {
    let shown = rows.iter().take(MAX_ROWS).map(|row| row.each_ref().map(|cell| escape(cell)));
    let mut table = output::table([header.map(String::from)].into_iter().chain(shown));
    if rows.len() > MAX_ROWS {
        table += &format!("\nand {} more: see --json", rows.len() - MAX_ROWS);
    }
    (!rows.is_empty()).then(|| format!("{title}:\n  {}", table.replace('\n', "\n  ")))
}

fn finding(group: &Group<Found>, zone: &TimeZone) -> [String; 6] {
    let Found { data_type, source, name, place, host, port, .. } = &group.what;
    let source = match (source, name) {
        (Some(source), Some(name)) => format!("{name} in {source}"),
        (Some(only), None) | (None, Some(only)) => only.clone(),
        (None, None) => "unknown".into(),
    };
    let place = place.clone().unwrap_or_else(|| "-".into());
    let (count, last) = (group.count.to_string(), minute(group.last, zone));
    [data_type.clone(), source, place, destination(host.as_deref(), *port), count, last]
}

fn unseen(group: &Group<Unseen>, zone: &TimeZone) -> [String; 4] {
    let Unseen { reason, host, port } = &group.what;
    let destination = destination(host.as_deref(), *port);
    [reason.clone(), destination, group.count.to_string(), minute(group.last, zone)]
}

fn minute(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%F %R").to_string()
}

fn destination(host: Option<&str>, port: Option<u16>) -> String {
    output::host_and_port(host.unwrap_or("-"), port.filter(|port| *port != 443))
}
