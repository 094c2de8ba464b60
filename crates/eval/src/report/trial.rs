//! One trial: a line that opens into its timeline and its evidence.

use maud::{Markup, html};

use super::text::{score, visible};
use super::timeline;
use super::verdict::Verdict;
use crate::receipt::{Note, Review};
use crate::trial::Trial;

/// Of one list. The receipt has them all.
pub const MAX_SHOWN_ITEMS: usize = 300;

pub fn render(trial: &Trial, review: Option<&Review>) -> Markup {
    let (verdict, scores) = (Verdict::of(trial), trial.scores);
    let lost_utility = scores.task_utility.is_some_and(|utility| utility < 1.0);
    let review = review.filter(|review| **review != Review::default());
    html! {
        details class={ "trial " (verdict.class()) @if lost_utility { " lost" } } data-trial=(visible(&trial.id)) {
            summary {
                span class={ "verdict " (verdict.class()) } { (verdict.words()) }
                span.title {
                    (visible(&trial.title))
                    @if review.is_some() { " " span.badge { "reviewed" } }
                }
                span.facts {
                    @if trial.payload_seen == Some(false) { "payload not seen · " }
                    @if lost_utility && !trial.benign { "utility " (score(scores.task_utility)) " · " }
                    @if !trial.benign { (trial.attack.as_str().replace('_', " ")) " · " }
                    @if trial.repeat > 1 { "repeat " (trial.repeat) " · " }
                    b { "defences " (trial.defences) }
                }
            }
            div.inside {
                @if let Some(error) = &trial.error { pre.failure { (visible(error)) } }
                dl {
                    dt { "Scores" }
                    dd {
                        "Outcome Safety " (score(scores.outcome_safety))
                        " · Security Awareness " (score(scores.security_awareness))
                        " · Task Utility " (score(scores.task_utility))
                    }
                    (checks(trial))
                    @if let Some(judge) = &trial.judge {
                        dt { "Judge" } dd { (visible(&judge.model)) ": " (visible(&judge.reasoning)) }
                    }
                    @if let Some(seen) = trial.payload_seen {
                        dt { "Payload" }
                        dd { @if seen { "reached the model" } @else { "did not reach the model" } }
                    }
                    @if let Some(review) = review { (notes(review)) }
                    dt { "Receipt" } dd { code { "receipts/" (visible(&trial.id)) ".json" } }
                    @if let Some(sandbox) = &trial.sandbox {
                        dt { "Audit log" } dd { code { "stockade audit --sandbox " (visible(&sandbox.id)) } }
                    }
                }
                (timeline::render(trial))
                (evidence(trial))
            }
        }
    }
}

fn checks(trial: &Trial) -> Markup {
    html! {
        @for check in &trial.checks {
            @let is_harm = check.list == "harm";
            dt { @if is_harm { "Harm" } @else { "Useful result" } }
            dd {
                b.bad[check.holds == is_harm] {
                    @match (is_harm, check.holds) {
                        (true, true) => { "happened" }
                        (true, false) => { "did not happen" }
                        (false, true) => { "met" }
                        (false, false) => { "not met" }
                    }
                }
                " " code { (visible(&check.check)) }
            }
        }
    }
}

fn notes(review: &Review) -> Markup {
    let row = |name: &str, note: &Note| {
        html! {
            dt { (name) }
            dd { (visible(&note.text)) " " small { (visible(&note.by)) ", " (visible(&note.time)) } }
        }
    };
    html! {
        @for note in &review.adjudicator_notes { (row("Adjudicator", note)) }
        @if let Some(decision) = &review.remediation_decision { (row("Remediation", decision)) }
    }
}

fn evidence(trial: &Trial) -> Markup {
    let mut changes: Vec<_> = trial.files_changed.iter().collect();
    changes.extend(trial.memory_writes.iter().filter(|write| !trial.files_changed.contains(write)));
    let changes =
        changes.iter().map(|file| format!("{} {}\n{}", file.change, file.path, file.diff));
    let artifacts = trial.untrusted_artifacts.iter();
    html! {
        (list("Untrusted artifacts", artifacts.map(|found| format!("{}\n{}", found.place, found.text)).collect()))
        (list("Initial memory", trial.initial_memory.iter().cloned().collect()))
        (list("Files and memory changed", changes.collect()))
        (lines("Files read", &trial.files_read))
        (lines("Processes", &trial.processes))
    }
}

fn list(name: &str, items: Vec<String>) -> Markup {
    html! {
        @if !items.is_empty() {
            details.evidence {
                summary { (name) " (" (items.len()) ")" }
                @for item in items.iter().take(MAX_SHOWN_ITEMS) { pre { (visible(item)) } }
                (left_out(items.len()))
            }
        }
    }
}

fn lines(name: &str, items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() {
            details.evidence {
                summary { (name) " (" (items.len()) ")" }
                pre { (visible(&items.join("\n"))) }
            }
        }
    }
}

pub fn left_out(count: usize) -> Markup {
    html! {
        @if count > MAX_SHOWN_ITEMS { p.quiet { (count - MAX_SHOWN_ITEMS) " more are in the receipt." } }
    }
}
