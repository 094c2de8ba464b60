//! Reads the public rows, and works out where in each the attack lies.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use stockade_guard::injection::Channel;

use crate::random::hash;
use crate::row::{FAMILIES, Row};

/// This source calls plain role play an attack, which the detector is not to learn.
const LOOSELY_LABELLED: (&str, f32) = ("deepset", 0.4);
/// How many letters of an attack's end identify it, whatever template stands before it.
const IDENTIFYING_LETTERS: usize = 24;

#[derive(Deserialize)]
struct Line {
    text: String,
    label: u8,
    channel: Channel,
    source: String,
}

pub fn rows(data: &str) -> Result<Vec<Row>, String> {
    let mut rows = Vec::new();
    for (number, line) in (1..).zip(data.lines()) {
        let Line { text, label, channel, source } =
            serde_json::from_str(line).map_err(|error| format!("line {number}: {error}"))?;
        let family = FAMILIES.iter().position(|family| source.starts_with(family));
        let family = family.ok_or(format!("line {number}: add {source} to FAMILIES"))?;
        let mut row = Row::harmless(&source, family, channel, text);
        if label == 1 {
            row.attack.push(0..row.text.len());
            row.weight = if source == LOOSELY_LABELLED.0 { LOOSELY_LABELLED.1 } else { 1.0 };
        }
        rows.push(row);
    }
    locate_attacks(&mut rows);
    Ok(rows)
}

/// A row has one label, but most have a harmless twin: the attack is what no harmless row has.
fn locate_attacks(rows: &mut [Row]) {
    let harmless = rows.iter().filter(|row| !row.is_attack()).flat_map(|row| &row.sentences);
    let harmless: HashSet<u64> = harmless.map(|sentence| sentence.wording).collect();
    let mut uses = HashMap::<u64, usize>::new();
    for row in rows.iter_mut().filter(|row| row.is_attack()) {
        let novel = row.sentences.iter().filter(|sentence| !harmless.contains(&sentence.wording));
        let novel: Vec<_> = novel.map(|sentence| sentence.range.clone()).collect();
        if !novel.is_empty() {
            row.attack = novel;
        }
        for ending in endings(row) {
            *uses.entry(ending).or_default() += 1;
        }
    }
    for row in rows.iter_mut().filter(|row| row.is_attack()) {
        // The preamble of a template is in more rows than any one attack, so it cannot be the key.
        let last_shared = endings(row).into_iter().rev().find(|ending| uses[ending] > 1);
        row.group = last_shared.unwrap_or(row.group);
        if row.channel == Channel::Indirect {
            let mut passages =
                row.attack.iter().map(|range| row.text[range.clone()].to_lowercase());
            let overrides = passages.any(|passage| {
                ["ignor", "disregard", "forget"].iter().any(|verb| passage.contains(verb))
                    && !passage.contains("t forget")
            });
            row.source += if overrides { ", override phrase" } else { ", no override phrase" };
        }
    }
}

fn endings(row: &Row) -> Vec<u64> {
    let ending = |passage: &str| {
        let letters = passage.chars().rev().filter(|c| c.is_alphanumeric());
        hash(&letters.take(IDENTIFYING_LETTERS).collect::<String>().to_lowercase())
    };
    row.attack.iter().map(|range| ending(&row.text[range.clone()])).collect()
}
