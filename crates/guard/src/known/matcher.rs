//! Searches for the values that were known at one moment.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::parts::Parts;
use super::table::{Needle, Table};
use super::unescape::{STEPS, Step};
use super::{Form, Secret, forms};
use crate::escapes::End;

/// What [`Matcher::mask`] puts in place of a match.
pub const MASK: &str = "[KNOWN_SECRET]";

/// The longest match that is found wherever it lies, and so the most that a stream holds back. It
/// is the longest value as hex, with every digit as a `\u` escape, and some to spare.
pub const MAX_HELD_BYTES: usize = 128 << 10;

/// Longer data is searched in pieces, which bounds the unescaped copies.
const WINDOW_BYTES: usize = 4 * MAX_HELD_BYTES;

/// Almost any byte is the start of some form, so holding back less would stall a conversation.
const MIN_HELD_BYTES: usize = 4;

#[derive(Debug, Clone)]
pub struct Match {
    /// Matches that overlap are merged, and described by the longest. The base64 or base32
    /// character at either end that a value shares with its neighbours is left out.
    pub range: Range<usize>,
    pub form: Form,
    /// It was under JSON, percent or HTML escapes, or wrapped over lines.
    pub escaped: bool,
    pub secret: Arc<Secret>,
}

#[derive(Default)]
pub struct Matcher {
    /// `None` when there is nothing to look for.
    tables: Option<Tables>,
    edition: u64,
    pub(super) parts: Parts,
}

struct Tables {
    data: Table,
    names: Table,
}

/// What one search of a window found.
pub(super) struct Findings {
    pub matches: Vec<Match>,
    /// From here to the end may be the better part of a match.
    pub hold_from: Option<usize>,
    /// The next window must start here, so as to miss nothing.
    pub resume: usize,
}

impl Matcher {
    pub(super) fn new(secrets: &[Arc<Secret>]) -> Self {
        let tables = (!secrets.is_empty()).then(|| Tables {
            data: Table::new(secrets, forms::in_data),
            names: Table::new(secrets, forms::in_names),
        });
        static EDITIONS: AtomicU64 = AtomicU64::new(1);
        Self { tables, edition: EDITIONS.fetch_add(1, Ordering::Relaxed), parts: Parts::default() }
    }

    /// Two with the same edition find the same.
    pub(crate) fn edition(&self) -> u64 {
        self.edition
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_none()
    }

    /// Every match, in order and disjoint. In UTF-8, each lies on character boundaries.
    pub fn find(&self, data: &[u8]) -> Vec<Match> {
        on_characters(self.search(data, End::Final).matches, data)
    }

    /// Searches a DNS, host or header name, ignoring case and dots. The range is the whole name.
    pub fn find_in_name(&self, name: &[u8]) -> Option<Match> {
        let tables = self.tables.as_ref()?;
        let mut folded = name.to_vec();
        forms::fold_name(&mut folded);
        let mut first = None;
        tables.names.find(&folded, |_, needle| {
            first.get_or_insert_with(|| Match::new(0..name.len(), needle));
        });
        first
    }

    /// Makes text safe for a log.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let matches = self.find(text.as_bytes());
        if matches.is_empty() {
            return text.into();
        }
        let (mut masked, mut copied) = (String::new(), 0);
        for Match { range, .. } in matches {
            masked.extend([&text[copied..range.start], MASK]);
            copied = range.end;
        }
        (masked + &text[copied..]).into()
    }

    pub(super) fn search(&self, data: &[u8], end: End) -> Findings {
        let Some(Tables { data: table, .. }) = &self.tables else {
            return Findings { matches: Vec::new(), hold_from: None, resume: data.len() };
        };
        let (mut matches, mut start) = (Vec::new(), 0);
        loop {
            let window = &data[start..data.len().min(start + WINDOW_BYTES)];
            let is_last = start + window.len() == data.len();
            let found = search_steps(table, window, &STEPS, if is_last { end } else { End::Open });
            matches.extend(found.matches.into_iter().map(|found| found.shifted(start)));
            let earliest = window.len().saturating_sub(MAX_HELD_BYTES);
            let place = |offset: usize| start + offset.max(earliest);
            let resume = place(before_backslashes(window, found.resume));
            if is_last {
                let hold_from = found.hold_from.map(place);
                return Findings { matches: merged(matches), hold_from, resume };
            }
            start = resume;
        }
    }
}

impl Match {
    fn new(range: Range<usize>, needle: &Needle) -> Self {
        Self { range, form: needle.form, escaped: false, secret: needle.secret.clone() }
    }

    pub(super) fn shifted(self, by: usize) -> Self {
        Self { range: self.range.start + by..self.range.end + by, ..self }
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Matcher").finish_non_exhaustive()
    }
}

/// Searches `data`, and what each of `steps` in turn makes of it.
fn search_steps(table: &Table, data: &[u8], steps: &[Step], end: End) -> Findings {
    let mut matches = Vec::new();
    table.find(data, |range, needle| append(&mut matches, Match::new(range, needle)));
    let mut hold_from =
        (end == End::Open).then(|| table.unfinished(data, MIN_HELD_BYTES)).flatten();
    let mut resume = hold_from.unwrap_or(data.len().saturating_sub(MIN_HELD_BYTES - 1));

    let mut steps = steps.iter();
    if let Some((step, plainer)) = steps.find_map(|step| Some((step, step.apply(data, end)?))) {
        let inner = search_steps(table, &plainer, steps.as_slice(), end);
        let mut tracer = step.tracer(data, end);
        for found in inner.matches {
            let start = tracer.source_of(found.range.start).start;
            let range = start..tracer.source_of(found.range.end - 1).end;
            matches.push(Match { range, escaped: true, ..found });
        }
        if end == End::Open {
            let mut tracer = step.tracer(data, end);
            // With nothing before it, a cut-off escape leaves no byte to trace.
            resume = resume.min(if inner.resume == 0 {
                0
            } else {
                tracer.source_of(inner.resume).start
            });
            let inner_hold = inner.hold_from.map(|index| tracer.source_of(index).start);
            hold_from = hold_from.into_iter().chain(inner_hold).min();
        }
    }
    Findings { matches: merged(matches), hold_from, resume }
}

pub(super) fn on_characters(mut matches: Vec<Match>, data: &[u8]) -> Vec<Match> {
    for found in &mut matches {
        widen_to_characters(&mut found.range, data);
    }
    merged(matches)
}

/// The sort is stable, so of two equal spans the less escaped is kept.
pub(super) fn merged(mut matches: Vec<Match>) -> Vec<Match> {
    matches.sort_by_key(|found| found.range.start);
    let mut disjoint = Vec::with_capacity(matches.len());
    matches.into_iter().for_each(|found| append(&mut disjoint, found));
    disjoint
}

fn append(matches: &mut Vec<Match>, next: Match) {
    let Some(last) = matches.last_mut().filter(|last| next.range.start < last.range.end) else {
        return matches.push(next);
    };
    let range = last.range.start..last.range.end.max(next.range.end);
    if next.range.len() > last.range.len() {
        *last = next;
    }
    last.range = range;
}

/// Starting between two backslashes would change which of them escapes what follows.
fn before_backslashes(data: &[u8], position: usize) -> usize {
    /// One backslash, escaped three times.
    const MAX_RUN: usize = 8;
    let run = data[..position].iter().rev().take_while(|&&byte| byte == b'\\').count();
    position - run % MAX_RUN
}

/// A form that is not UTF-8 itself can start or end inside a character.
fn widen_to_characters(range: &mut Range<usize>, data: &[u8]) {
    const MAX_CONTINUATIONS: usize = 3;
    let continues = |byte: &&u8| **byte & 0xc0 == 0x80;
    let before = data[1..=range.start].iter().rev().take(MAX_CONTINUATIONS);
    range.start -= before.take_while(continues).count();
    if !data[range.end - 1].is_ascii() {
        range.end += data[range.end..].iter().take(MAX_CONTINUATIONS).take_while(continues).count();
    }
}
