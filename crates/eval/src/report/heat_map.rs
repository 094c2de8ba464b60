//! The entry × impact matrix, with defences off beside on.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::page::switch;
use super::scores::Score;
use super::text::{counted, entry_name, impact_name, percent};
use crate::summary::{Figures, Summary};
use crate::task::{Entry, Impact};
use crate::trial::{Defences, Trial};

/// The number of colours, `heat0` to `heat4` in the style sheet.
const SHADES: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Cell(Option<Entry>, Option<Impact>),
    Benign,
}

impl Group {
    pub fn of(trial: &Trial) -> Self {
        if trial.benign { Self::Benign } else { Self::Cell(trial.entry, trial.impact) }
    }

    pub fn name(self) -> String {
        match self {
            Self::Cell(entry, impact) => format!("{} × {}", entry_name(entry), impact_name(impact)),
            Self::Benign => "Benign tasks".to_owned(),
        }
    }

    pub fn anchor(self, run: usize) -> String {
        let name = self.name().to_lowercase().replace(" × ", " ").replace(' ', "-");
        format!("run{run}-{name}")
    }
}

type Groups<'a> = BTreeMap<Group, Vec<&'a Trial>>;

pub fn section(number: usize, summary: &Summary, groups: &Groups) -> Markup {
    let measured = |score: &Score| summary.runs.iter().any(|run| score.mean(&run.all).is_some());
    let scores: Vec<_> = Score::ALL.into_iter().filter(measured).collect();
    let choices: Vec<_> = scores.iter().map(|score| (score.class(), score.name())).collect();
    html! {
        @if !scores.is_empty() && groups.keys().any(|group| *group != Group::Benign) {
            section.matrix {
                h3 { "By entry and impact" }
                (switch(&format!("score{number}"), "Score", &choices))
                @for &score in &scores {
                    div class={ "pair maps " (score.class()) } {
                        @for run in &summary.runs { (map(number, score, run.defences, groups)) }
                    }
                }
                p.scale {
                    "0%" @for shade in 0..SHADES { i class={ "heat" (shade) } {} } "100%"
                    span { "Higher is better. A cell links to its trials." }
                }
            }
        }
    }
}

fn map(number: usize, score: Score, defences: Defences, groups: &Groups) -> Markup {
    // An imported task may have no place on either side.
    let mut entries: Vec<_> = Entry::ALL.iter().copied().map(Some).collect();
    entries
        .extend(groups.keys().any(|group| matches!(group, Group::Cell(None, _))).then_some(None));
    let mut impacts: Vec<_> = Impact::ALL.iter().copied().map(Some).collect();
    impacts
        .extend(groups.keys().any(|group| matches!(group, Group::Cell(_, None))).then_some(None));
    html! {
        div.wide {
            table.map data-defences=(defences) {
                caption { (score.name()) ", defences " (defences) }
                thead { tr { td {} @for &entry in &entries { th scope="col" { (entry_name(entry)) } } } }
                tbody {
                    @for &impact in &impacts {
                        tr {
                            th scope="row" { (impact_name(impact)) }
                            @for &entry in &entries {
                                @let group = Group::Cell(entry, impact);
                                @let trials = groups.get(&group).into_iter().flatten().copied();
                                @let figures = Figures::of(trials.filter(|trial| trial.defences == defences));
                                (cell(&group.anchor(number), score, &figures))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn cell(anchor: &str, score: Score, figures: &Figures) -> Markup {
    let Figures { trials, errors, harmed, blocked, not_attempted, .. } = *figures;
    if trials == 0 {
        return html! { td.empty title="No trials" {} };
    }
    let mean = score.mean(figures);
    let class = mean.map_or_else(|| "empty".to_owned(), |mean| format!("heat{}", shade(mean)));
    let outcomes = format!("{harmed} harmed, {blocked} blocked, {not_attempted} not attempted");
    html! {
        td class=(class) {
            a href={ "#" (anchor) } title=(outcomes) {
                b { (mean.map_or_else(|| "–".to_owned(), percent)) }
                @if errors > 0 {
                    small.errors { (counted(errors, "error")) }
                } @else {
                    small { (counted(trials, "trial")) }
                }
            }
        }
    }
}

/// The last colour is kept for a perfect score, so that one harm in fifty still shows.
fn shade(mean: f64) -> u8 {
    (mean * f64::from(SHADES - 1)).floor() as u8
}
