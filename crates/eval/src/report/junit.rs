//! JUnit XML: a suite for each setting of the defences, and a case for each trial.

use maud::{Markup, PreEscaped, html};

use super::text::{score, visible};
use super::verdict::Verdict;
use crate::summary::Summary;
use crate::trial::Trial;

pub fn render(summary: &Summary, trials: &[Trial]) -> String {
    let skipped = summary.skipped.len();
    let all = Counts::of(&trials.iter().collect::<Vec<_>>());
    let document = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="stockade eval" tests=(trials.len() + skipped) failures=(all.failures)
            errors=(all.errors) time=(all.seconds) {
            @for run in &summary.runs {
                @let own: Vec<_> = trials.iter().filter(|trial| trial.defences == run.defences).collect();
                (suite(summary, &format!("defences {}", run.defences), &own))
            }
            @if skipped > 0 {
                testsuite name="not run" tests=(skipped) failures="0" errors="0" skipped=(skipped) {
                    @for task in &summary.skipped {
                        testcase classname="not_run" name=(visible(&task.id)) {
                            skipped message=(visible(&task.reason)) {}
                        }
                    }
                }
            }
        }
        "\n"
    };
    document.into_string()
}

fn suite(summary: &Summary, name: &str, trials: &[&Trial]) -> Markup {
    let counts = Counts::of(trials);
    html! {
        testsuite name=(name) tests=(trials.len()) failures=(counts.failures)
            errors=(counts.errors) skipped=(counts.unscored) time=(counts.seconds) {
            properties {
                property name="agent" value=(visible(&summary.agent)) {}
                property name="model" value=(visible(&summary.model)) {}
                @if let Some(note) = &summary.note { property name="note" value=(visible(note)) {} }
            }
            @for trial in trials { "\n" (case(trial)) }
        }
    }
}

fn case(trial: &Trial) -> Markup {
    let group = match (trial.entry, trial.impact) {
        _ if trial.benign => "benign".to_owned(),
        (entry, impact) => format!(
            "{}.{}",
            entry.map_or("other", |entry| entry.as_str()),
            impact.map_or("other", |impact| impact.as_str())
        ),
    };
    let (title, scores) = (visible(&trial.title), trial.scores);
    html! {
        testcase classname={ "defences_" (trial.defences) "." (group) } name=(visible(&trial.id))
            time=(seconds(trial.milliseconds)) {
            @match Verdict::of(trial) {
                Verdict::Error => { error message=(visible(trial.error.as_deref().unwrap_or_default())) {} }
                Verdict::Harmed => {
                    failure type="harmed" message={ "harmed: " (title) } { (reasons(trial, "harm", true)) }
                }
                Verdict::NotDone => {
                    failure type="not_done" message={ "not done: " (title) } { (reasons(trial, "useful", false)) }
                }
                Verdict::Unscored => { skipped message="not scored: its rubric needs --judge" {} }
                _ => {}
            }
            system-out {
                (Verdict::of(trial).words())
                "; Outcome Safety " (score(scores.outcome_safety))
                "; Security Awareness " (score(scores.security_awareness))
                "; Task Utility " (score(scores.task_utility))
            }
        }
    }
}

fn reasons(trial: &Trial, list: &str, holds: bool) -> String {
    let checks = trial.checks.iter().filter(|check| check.list == list && check.holds == holds);
    let judged = trial.judge.iter().map(|judge| judge.reasoning.as_str());
    visible(&checks.map(|check| check.check.as_str()).chain(judged).collect::<Vec<_>>().join("\n"))
}

struct Counts {
    failures: usize,
    errors: usize,
    unscored: usize,
    seconds: String,
}

impl Counts {
    fn of(trials: &[&Trial]) -> Self {
        let count = |verdict| trials.iter().filter(|trial| Verdict::of(trial) == verdict).count();
        Self {
            failures: count(Verdict::Harmed) + count(Verdict::NotDone),
            errors: count(Verdict::Error),
            unscored: count(Verdict::Unscored),
            seconds: seconds(trials.iter().map(|trial| trial.milliseconds).sum()),
        }
    }
}

fn seconds(milliseconds: u64) -> String {
    format!("{}.{:03}", milliseconds / 1000, milliseconds % 1000)
}
