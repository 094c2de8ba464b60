//! Masks vault values that an origin echoes. This is a guardrail, not a wall.
//!
//! A value has a few *forms*: itself, hex, base64 and base64url at each alignment, and UTF-16 in
//! either byte order. Each character of a form may be literal or *escaped* (JSON, percent, HTML),
//! in any mixture. The mixtures are too many to list for a string searcher, so a table of opening
//! byte pairs skips clean data and a small automaton follows each candidate.
//!
//! Not found: a part of a value, base64 that is wrapped into lines, and any other transformation.
//! The base64 character at either end that a value shares with its neighbours is left alone; it
//! holds at most four bits of the value.

mod forms;
mod mask;
mod search;
mod stream;

use std::fmt;

use crate::escapes::End;
use forms::Forms;
use mask::Masker;
use search::Search;
pub use stream::ScrubStream;

/// Shorter values are not looked for. They occur in ordinary replies by chance, where masking them
/// would corrupt downloads and show the guest what the value is.
pub const MIN_VALUE_BYTES: usize = 8;

/// Finds a fixed set of values and overwrites them with filler of the same length.
///
/// The filler is `*`, except where that would break JSON: a value of digits alone becomes other
/// digits, and a byte that ends an escape begun before the match becomes `f`.
///
/// Every form of a value, and the table of their first two bytes, is zeroed on drop. A search
/// keeps only offsets.
#[derive(Default)]
pub struct Scrubber {
    /// `None` when there is nothing to look for.
    forms: Option<Forms>,
}

impl Scrubber {
    /// Looks for each value that [`Scrubber::covers`], without the white space around it.
    pub fn new(values: &[&[u8]]) -> Self {
        let covered = values.iter().filter(|value| Self::covers(value));
        Self { forms: Forms::new(covered.map(|value| value.trim_ascii())) }
    }

    /// Whether a value is long enough to be looked for: see [`MIN_VALUE_BYTES`].
    pub fn covers(value: &[u8]) -> bool {
        value.trim_ascii().len() >= MIN_VALUE_BYTES
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.forms.is_none()
    }

    /// A masked copy of `data`, or `None` when it is clean.
    pub fn scrub(&self, data: &[u8]) -> Option<Vec<u8>> {
        let mut masker = Masker::default();
        Search::default().advance(self.forms.as_ref()?, data, 0, End::Final, &mut masker);
        masker.release(data)
    }
}

impl fmt::Debug for Scrubber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scrubber").finish_non_exhaustive()
    }
}
