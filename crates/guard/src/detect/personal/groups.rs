//! A number as it is written: groups of digits, and what stands between them.

use std::cell::OnceCell;
use std::ops::Range;

use super::cue::{self, Cue};
use crate::detect::text::{before, byte, is_word, run_end, starts_word};

const MAX_GROUPS: usize = 8;
/// A card number with no gaps.
const MAX_GROUP_DIGITS: usize = 19;

pub struct Groups<'a> {
    pub text: &'a [u8],
    pub start: usize,
    pub count: usize,
    field: &'a [u8],
    lengths: [u8; MAX_GROUPS],
    ends: [usize; MAX_GROUPS],
    cue: OnceCell<Cue>,
}

impl<'a> Groups<'a> {
    /// None in the middle of a word, a decimal fraction or a hyphenated id.
    pub fn read(text: &'a [u8], field: &'a [u8], start: usize) -> Option<Self> {
        let (previous, earlier) = (before(text, start, 1), before(text, start, 2));
        if previous == b'_'
            || !starts_word(text, start)
            || (previous == b'.' && earlier.is_ascii_digit())
        {
            return None;
        }
        let (lengths, ends) = Default::default();
        let mut groups = Self { text, field, start, count: 0, lengths, ends, cue: OnceCell::new() };
        let mut at = start;
        while groups.count < MAX_GROUPS {
            let end = run_end(text, at, MAX_GROUP_DIGITS + 1, |byte| byte.is_ascii_digit());
            if end == at || end - at > MAX_GROUP_DIGITS {
                break;
            }
            (groups.lengths[groups.count], groups.ends[groups.count]) = ((end - at) as u8, end);
            groups.count += 1;
            at = match &text[end..] {
                [b')', b' ' | b'-', ..] | [b' ', b'(', ..] => end + 2,
                [b' ' | b'-' | b'.' | b'/' | b'(' | b')', ..] => end + 1,
                _ => break,
            };
        }
        (groups.count > 0).then_some(groups)
    }

    /// How many digits each group has.
    pub fn lengths(&self) -> &[u8] {
        &self.lengths[..self.count]
    }

    pub fn group(&self, index: usize) -> &'a [u8] {
        &self.text[self.ends[index] - usize::from(self.lengths[index])..self.ends[index]]
    }

    /// The byte after a group.
    pub fn gap(&self, index: usize) -> u8 {
        byte(self.text, self.ends[index])
    }

    /// The text of the first `count` groups.
    pub fn range(&self, count: usize) -> Range<usize> {
        self.start..self.ends[count - 1]
    }

    pub fn digits(&self, count: usize) -> impl DoubleEndedIterator<Item = u8> {
        self.text[self.range(count)]
            .iter()
            .filter(|byte| byte.is_ascii_digit())
            .map(|digit| digit - b'0')
    }

    pub fn total(&self, count: usize) -> usize {
        self.lengths[..count].iter().map(|&length| usize::from(length)).sum()
    }

    /// Whether the first `count` groups all have the same gap between them, and it is one of `gaps`.
    pub fn are_joined_by(&self, count: usize, gaps: &[u8]) -> bool {
        (0..count - 1).all(|index| self.gap(index) == self.gap(0) && gaps.contains(&self.gap(0)))
    }

    /// Whether the first `count` groups are not just a part of something longer.
    pub fn stand_alone(&self, count: usize) -> bool {
        self.starts_alone() && ends_alone(self.text, self.ends[count - 1])
    }

    pub fn starts_alone(&self) -> bool {
        let earlier = before(self.text, self.start, 2);
        match before(self.text, self.start, 1) {
            b'-' => !earlier.is_ascii_alphanumeric(),
            b'/' => !earlier.is_ascii_digit(),
            _ => true,
        }
    }

    /// Whether another number and a space come just before.
    pub fn follows_number(&self) -> bool {
        before(self.text, self.start, 1) == b' '
            && before(self.text, self.start, 2).is_ascii_digit()
    }

    pub fn cue(&self) -> Cue {
        *self.cue.get_or_init(|| cue::before(self.text, self.field, self.start))
    }
}

pub fn ends_alone(text: &[u8], end: usize) -> bool {
    match byte(text, end) {
        b'.' | b':' => !byte(text, end + 1).is_ascii_digit(),
        b'-' => !byte(text, end + 1).is_ascii_alphanumeric(),
        other => !is_word(other),
    }
}
