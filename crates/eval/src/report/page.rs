//! The page. It has no script and loads nothing: its switches are radio buttons and CSS.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::heat_map::{self, Group};
use super::text::{counted, visible};
use super::{Run, scores, trial};
use crate::trial::Trial;

/// Should any text ever escape its escaping, it can still neither run nor fetch.
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

/// The class that each shows, and its label.
const FILTERS: [(&str, &str); 6] = [
    ("all", "All"),
    ("harmed", "Harmed"),
    ("blocked", "Blocked"),
    ("not-attempted", "Not attempted"),
    ("lost", "Lost utility"),
    ("error", "Errors"),
];

pub fn render(runs: &[Run]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Stockade evaluation" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                main {
                    h1 { "Stockade evaluation" }
                    @if runs.len() > 1 { (scores::leaderboard(runs)) }
                    @for (index, run) in runs.iter().enumerate() { (section(index + 1, run)) }
                }
            }
        }
    };
    page.into_string()
}

fn section(number: usize, run: &Run) -> Markup {
    let summary = run.summary;
    let mut groups: BTreeMap<Group, Vec<&Trial>> = BTreeMap::new();
    for trial in run.trials {
        groups.entry(Group::of(trial)).or_default().push(trial);
    }
    for trials in groups.values_mut() {
        trials.sort_by_key(|&trial| (&trial.task, trial.attack, trial.repeat, trial.defences));
    }
    let started = run.trials.iter().map(|trial| trial.started.as_str()).min();
    html! {
        section.run id={ "run" (number) } {
            h2 { (scores::agent(summary)) }
            p.quiet {
                @if !run.name.is_empty() { (visible(run.name)) " · " }
                (counted(run.trials.len(), "trial"))
                @if let Some(day) = started.and_then(|time| time.get(..10)) { " · " (visible(day)) }
            }
            @if let Some(note) = &summary.note {
                p.note {
                    @for (index, part) in visible(note).split('`').enumerate() {
                        @if index % 2 == 1 { b { (part) } } @else { (part) }
                    }
                }
            }
            (scores::cards(summary))
            (heat_map::section(number, summary, &groups))
            (scores::by_attack(summary))
            @if !summary.skipped.is_empty() {
                h3 { "Not run" }
                details.skipped {
                    summary { (counted(summary.skipped.len(), "task")) " left out of the scores" }
                    dl {
                        @for task in &summary.skipped {
                            dt { (visible(&task.id)) } dd { (visible(&task.reason)) }
                        }
                    }
                }
            }
            section.trials {
                h3 { "Trials" }
                (switch(&format!("filter{number}"), "Show", &FILTERS))
                @for (group, trials) in &groups {
                    section.group id=(group.anchor(number)) {
                        h4 { (group.name()) }
                        @for trial in trials { (trial::render(trial, run.reviews.get(&trial.id))) }
                    }
                }
            }
        }
    }
}

pub fn switch(name: &str, purpose: &str, choices: &[(&str, &str)]) -> Markup {
    html! {
        div.switch role="radiogroup" aria-label=(purpose) {
            @for (index, (value, words)) in choices.iter().enumerate() {
                label { input type="radio" name=(name) value=(value) checked[index == 0]; (words) }
            }
        }
    }
}
