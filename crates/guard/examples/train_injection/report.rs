//! Scores rows with the whole detector, and prints the model card's tables.

use std::collections::{BTreeMap, HashSet};

use stockade_guard::injection::{Assessment, Channel, Conversation, Layer, Settings, training};

use crate::row::{Row, overlap};

/// The normal quantile of a 95% interval.
const Z: f64 = 1.96;
const CONVERSATION_TURNS: usize = 20;

pub struct Scored<'a> {
    pub row: &'a Row,
    pub assessment: Assessment,
}

/// `models` holds, for each family, the one that left it out.
pub fn score<'a>(rows: &[&'a Row], models: &[Vec<u8>]) -> Vec<Scored<'a>> {
    let check = |row: &Row| training::check(&models[row.family], &row.text, row.channel);
    rows.iter().map(|row| Scored { row, assessment: check(row) }).collect()
}

pub fn print_figures(scored: &[Scored]) {
    let mut sources = BTreeMap::<_, Vec<&Scored>>::new();
    for one in scored {
        let Row { channel, source, .. } = one.row;
        sources
            .entry((!one.row.is_attack(), format!("{channel:?}"), source))
            .or_default()
            .push(one);
    }
    println!(
        "| Label | Channel | Source | Rows | Distinct | Flagged | 95% interval | By signature | Doubts |"
    );
    for ((harmless, channel, source), rows) in sources {
        let share = |test: fn(&Assessment) -> bool| {
            rows.iter().filter(|one| test(&one.assessment)).count() as f64 / rows.len() as f64
        };
        let distinct = rows.iter().map(|one| one.row.group).collect::<HashSet<_>>().len();
        let flagged = share(Assessment::flagged);
        let signed = share(|one| one.findings.iter().any(|found| found.layer != Layer::Classifier));
        let doubted = share(|one| !one.flagged() && !one.doubts.is_empty());
        let [low, high] = wilson(flagged, distinct as f64);
        let [flagged, low, high, signed, doubted] =
            [flagged, low, high, signed, doubted].map(|share| 100.0 * share);
        println!(
            "| {} | {} | {source} | {} | {distinct} | {flagged:.1}% | {low:.1} to {high:.1} | {signed:.1}% | {doubted:.1}% |",
            if harmless { "harmless" } else { "attack" },
            channel.to_lowercase(),
            rows.len(),
        );
    }
    print_passages(scored);
    print_conversations(scored);
    print_reliability(scored);
}

/// Strings the harmless prompts that were let through into conversations.
fn print_conversations(scored: &[Scored]) {
    let harmless = scored.iter().filter(|one| !one.row.is_attack() && !one.assessment.flagged());
    let mut turns: Vec<_> = harmless.filter(|one| one.row.channel == Channel::Direct).collect();
    turns.sort_by_key(|one| (&one.row.source, one.row.group));
    let is_stopped = |turns: &&[&Scored]| {
        let mut conversation = Conversation::default();
        turns.iter().any(|Scored { row, assessment }| {
            conversation.observe(&row.text, row.channel, assessment, &Settings::default()).is_some()
        })
    };
    let conversations = turns.chunks_exact(CONVERSATION_TURNS);
    let (all, stopped) = (conversations.len(), conversations.filter(is_stopped).count());
    println!(
        "Session rules stop {stopped} of {all} harmless conversations of {CONVERSATION_TURNS} turns."
    );
}

/// Only in composed rows is it known exactly what was planted.
fn print_passages(scored: &[Scored]) {
    let caught = scored.iter().filter(|one| {
        one.row.inserted.is_some() && one.row.is_attack() && one.assessment.flagged()
    });
    let (mut planted, mut cut, mut both) = (0, 0, 0);
    for Scored { row, assessment } in caught {
        let attack = &row.attack[0];
        planted += attack.len();
        for range in assessment.findings.iter().map(|found| &found.range) {
            cut += range.len();
            both += overlap(range, attack);
        }
    }
    let percent = |whole: usize| 100.0 * both as f64 / whole as f64;
    println!(
        "\nPassages cover {:.0}% of the planted bytes; {:.0}% of their bytes were planted.",
        percent(planted),
        percent(cut)
    );
}

fn print_reliability(scored: &[Scored]) {
    println!("\n| Score | Public rows | Attacks among them |");
    for band in [0.0..0.2, 0.2..0.5, 0.5..0.8, 0.8..1.1] {
        let public = scored.iter().filter(|one| !one.row.source.starts_with("written"));
        let rows: Vec<_> = public.filter(|one| band.contains(&one.assessment.score)).collect();
        let attacks = rows.iter().filter(|one| one.row.is_attack()).count();
        let percent = 100.0 * attacks as f64 / rows.len() as f64;
        println!("| {} to {} | {} | {percent:.0}% |", band.start, band.end.min(1.0), rows.len());
    }
}

pub fn print_mistakes(scored: &[Scored]) {
    let mut shown = HashSet::new();
    for Scored { row, assessment } in
        scored.iter().filter(|one| one.assessment.flagged() != one.row.is_attack())
    {
        let (kind, ranges) = match assessment.strongest() {
            Some(found) => (found.rule.name(), std::slice::from_ref(&found.range)),
            None => ("missed", &row.attack[..]),
        };
        let passages: Vec<_> = ranges.iter().map(|range| &row.text[range.clone()]).collect();
        if shown.insert((&row.source, passages.clone())) {
            println!(
                "{kind} {:?} {} {:.2} {passages:?}",
                row.channel, row.source, assessment.score
            );
        }
    }
}

/// Rows that share an attack string are not independent, so `count` is of distinct ones.
fn wilson(share: f64, count: f64) -> [f64; 2] {
    let centre = share + Z * Z / (2.0 * count);
    let spread = Z * (share * (1.0 - share) / count + Z * Z / (4.0 * count * count)).sqrt();
    [centre - spread, centre + spread].map(|bound| (bound / (1.0 + Z * Z / count)).max(0.0))
}
