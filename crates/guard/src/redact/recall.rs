//! Finds values that have been redacted before, with none of the context that gave them away.

use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::value::Value;
use crate::detect::examples::looks_random;
use crate::detect::{DataType, Span, join_overlaps};

/// A value is looked for without its context only if it is unlikely to be an ordinary word.
const MIN_RECALLED_BYTES: usize = 6;
const MIN_RECALLED_WORD_BYTES: usize = 12;
const MIN_RECALLED_NAME_BYTES: usize = 3;

/// The values of one moment. Its searcher is built on first use, with the map unlocked.
pub(super) struct Recall {
    values: Vec<(Value, DataType)>,
    searcher: OnceLock<Option<AhoCorasick>>,
}

impl Recall {
    pub fn new(values: Vec<(Value, DataType)>) -> Self {
        Self { values, searcher: OnceLock::new() }
    }

    /// A map only gains values, so their number tells its moments apart.
    pub fn edition(&self) -> usize {
        self.values.len()
    }

    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, &'a DataType)> {
        let searcher = self.searcher.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            builder
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::ContiguousNFA));
            let values = self.values.iter().map(|(value, _)| value.as_bytes());
            builder.build(values).ok().filter(|_| !self.values.is_empty())
        });
        let splits_a_word = |at: usize| {
            text[..at].ends_with(char::is_alphanumeric)
                && text[at..].starts_with(char::is_alphanumeric)
        };
        let matches = searcher.iter().flat_map(move |searcher| searcher.find_iter(text));
        matches.filter_map(move |found| {
            let kind = &self.values[found.pattern().as_usize()].1;
            let is_whole = (kind.is_secret() && found.len() >= MIN_RECALLED_WORD_BYTES)
                || !(splits_a_word(found.start()) || splits_a_word(found.end()));
            is_whole.then(|| (found.range(), kind))
        })
    }

    /// Joins the values in `bytes` that are `wanted` to what a detector found there.
    pub fn add_to(&self, spans: &mut Vec<Span>, bytes: &[u8], wanted: impl Fn(&str) -> bool) {
        let mut base = 0;
        for chunk in bytes.utf8_chunks() {
            let text = chunk.valid();
            for (range, kind) in self.find(text).filter(|(at, _)| wanted(&text[at.clone()])) {
                spans.push(Span::new(base + range.start..base + range.end, kind.clone(), "recall"));
            }
            base += text.len() + chunk.invalid().len();
        }
        join_overlaps(spans);
    }
}

/// Whether an API could have it as the name of a key, a tool or a model.
pub(super) fn could_be_identifier(value: &str) -> bool {
    value.starts_with(char::is_alphabetic)
        && value.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && !looks_random(value.as_bytes())
}

pub(super) fn is_distinctive(value: &str, kind: &DataType) -> bool {
    let is_word = value.chars().all(|c| c.is_alphabetic() || c == '_' || c == '-');
    value.len()
        >= match kind {
            DataType::PersonName if value.starts_with(|c: char| !c.is_lowercase()) => {
                MIN_RECALLED_NAME_BYTES
            }
            _ if is_word => MIN_RECALLED_WORD_BYTES,
            _ => MIN_RECALLED_BYTES,
        }
}
