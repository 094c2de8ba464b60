//! A find, and what happens where finds overlap.

use std::cmp::Reverse;
use std::ops::Range;

use super::{DataType, Provider};

/// Sensitive bytes of a text. In UTF-8, a built-in rule never splits a character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub kind: DataType,
    /// Such as `github-token` or `url-password`. It is `custom` for a user's pattern.
    pub rule: &'static str,
    /// Who issued it, where the span is exactly one key in a provider's own format.
    pub provider: Option<&'static Provider>,
}

impl Span {
    pub fn new(range: Range<usize>, kind: DataType, rule: &'static str) -> Self {
        Self { start: range.start, end: range.end, kind, rule, provider: None }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Lower is stronger.
    fn rank(&self) -> impl Ord {
        let length = Reverse(self.range().len());
        (!self.kind.is_secret(), self.provider.is_none(), length, &self.kind)
    }
}

/// Sorts, and joins overlapping spans under the stronger one's type, so that no part of either is lost.
pub(crate) fn join_overlaps(spans: &mut Vec<Span>) {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        if next.start >= kept.end {
            return false;
        }
        let whole = kept.start..kept.end.max(next.end);
        if next.rank() < kept.rank() {
            std::mem::swap(next, kept);
        }
        if kept.range() != whole {
            (kept.start, kept.end, kept.provider) = (whole.start, whole.end, None);
        }
        true
    });
}
