//! The few lines that close a run.

use stockade_runtime::{Outcome, Summary};
use stockade_store::{RefusalGroup, Tally, escape};

use crate::output::{counted, host_and_port};

/// The log has the rest.
const MAX_REFUSAL_LINES: usize = 10;

pub fn describe(summary: &Summary) -> String {
    let Summary { name, backend, outcome, limits, .. } = summary;
    let limits: Vec<String> = limits.iter().map(ToString::to_string).collect();
    let ending = match outcome {
        Outcome::Exited(status) => format!("exited with {status}"),
        Outcome::TimedOut => "timed out".into(),
        Outcome::Killed => "was killed".into(),
        Outcome::OutOfMemory => "ran out of memory".into(),
        Outcome::OutOfDisk => "ran out of disk".into(),
        Outcome::ChangesLost => "lost changes".into(),
        Outcome::Lost => "was lost".into(),
    };
    let mut lines = vec![format!("{name} {ending} ({backend} sandbox; {})", limits.join(", "))];
    if let Ok(tally) = &summary.tally {
        lines.extend(traffic(name, tally));
        lines.extend(tally.origin_failure.iter().map(|group| line("failed", group)));
        lines.extend(screened(name, tally));
    }
    lines.extend(summary.notes.iter().map(|note| escape(note)));
    lines.extend(problem(summary));
    lines.join("\n  ")
}

/// What is said even with `--quiet`.
pub fn problem(summary: &Summary) -> Option<String> {
    let others =
        summary.problems.iter().chain(&summary.limits_reached).map(|problem| escape(problem));
    let lines: Vec<String> = others.chain(main_problem(summary)).collect();
    (!lines.is_empty()).then(|| lines.join("\n  "))
}

fn main_problem(summary: &Summary) -> Option<String> {
    match &summary.tally {
        Err(error) => Some(format!("the audit log could not be sealed: {error}")),
        Ok(Tally { unrecorded: count @ 1.., .. }) => {
            Some(format!("{} could not be written to the audit log", counted(*count, "event")))
        }
        Ok(_) if summary.outcome == Outcome::Lost => {
            Some("the sandbox ended before its command did".into())
        }
        Ok(_) => None,
    }
}

fn traffic(name: &str, tally: &Tally) -> Vec<String> {
    if tally.requests_allowed == 0 && tally.refused() == 0 {
        return Vec::new();
    }
    let mut lines = vec![format!(
        "{} allowed, {} with a brokered key; {}",
        counted(tally.requests_allowed, "request"),
        tally.keys_brokered,
        counted(tally.refused(), "refusal"),
    )];
    lines.extend(redactions(name, tally));
    lines.extend(tally.refusals.iter().take(MAX_REFUSAL_LINES).map(|it| line("refused", it)));
    if tally.refusals.len() > MAX_REFUSAL_LINES {
        lines.push(format!("and more: stockade audit --sandbox {name} --verdict deny"));
    }
    lines
}

fn redactions(name: &str, tally: &Tally) -> Option<String> {
    let mut parts = Vec::new();
    if !tally.redacted.is_empty() {
        let types: Vec<_> = tally.redacted.iter().map(|(kind, n)| format!("{n} {kind}")).collect();
        let sources = Vec::from_iter(tally.redacted_from.iter().map(String::as_str)).join(", ");
        let from = if sources.is_empty() { sources } else { format!("; found in {sources}") };
        let values = counted(tally.redacted.values().sum::<u64>(), "value");
        parts.push(format!("{values} redacted ({}{from})", types.join(", ")));
    }
    if tally.only_logged > 0 {
        let finds = counted(tally.only_logged, "find");
        parts
            .push(format!("{finds} only logged: stockade audit --sandbox {name} --kind redaction"));
    }
    (!parts.is_empty()).then(|| escape(&parts.join("; ")))
}

fn screened(name: &str, Tally { screened, .. }: &Tally) -> Option<String> {
    let counts = [
        (screened.refused, "refused"),
        (screened.removed, "removed"),
        (screened.logged, "only logged"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counts.map(|(count, what)| format!("{count} {what}")).collect();
    (!parts.is_empty()).then(|| {
        format!(
            "suspect text: {} (a guardrail, which can miss): stockade audit --sandbox {name} --kind injection",
            parts.join(", ")
        )
    })
}

fn line(verb: &str, group: &RefusalGroup) -> String {
    let RefusalGroup { kind, host, port, rule, count, reason, remedy } = group;
    let place = host_and_port(host.as_deref().unwrap_or("-"), *port);
    let times = if *count > 1 { format!(", {count} times") } else { String::new() };
    let advice = match (remedy, reason) {
        (Some(flag), _) if flag.starts_with("--") => format!("allow with {flag}"),
        (Some(text), _) | (None, Some(text)) => text.clone(),
        (None, None) => String::new(),
    };
    escape(&format!("{verb} {} {place} ({rule}{times})  {advice}", kind.as_str()))
}
