//! Searches data that arrives in pieces.

use std::mem;

use bytes::Bytes;

use super::{Match, Matcher};
use crate::escapes::End;

/// Finds what [`Matcher::find`] would, wherever the input is split.
///
/// It holds back only a tail that is four or more characters of a value, and at most
/// [`MAX_HELD_BYTES`](super::MAX_HELD_BYTES). So the first three characters of a match may have been
/// released before it is reported.
#[derive(Default)]
pub struct KnownStream {
    /// The end of the input so far: what was released but may start a match, then what is held.
    tail: Vec<u8>,
    /// Offsets in the stream: where `tail` starts, and how far it has been released and reported.
    start: usize,
    released: usize,
    reported: usize,
}

pub struct Scanned {
    /// Holds the matches in `found`: a caller that blocks them must not forward it.
    pub release: Bytes,
    /// In offsets from the start of the stream.
    pub found: Vec<Match>,
}

impl KnownStream {
    /// The matcher may be a newer one at each call.
    pub fn push(&mut self, matcher: &Matcher, chunk: Bytes) -> Scanned {
        if matcher.is_empty() && self.tail.is_empty() {
            self.start += chunk.len();
            self.released = self.start;
            return Scanned { release: chunk, found: Vec::new() };
        }
        self.tail.extend_from_slice(&chunk);
        self.scan(matcher, End::Open)
    }

    /// Releases the held tail. The stream can then take another message; no match spans the two.
    pub fn finish(&mut self, matcher: &Matcher) -> Scanned {
        mem::take(self).scan(matcher, End::Final)
    }

    fn scan(&mut self, matcher: &Matcher, end: End) -> Scanned {
        let findings = matcher.search(&self.tail, end);
        let matches = findings.matches.into_iter().map(|found| found.shifted(self.start));
        let found: Vec<_> = matches.filter(|found| found.range.end > self.reported).collect();
        self.reported = found.last().map_or(self.reported, |last| last.range.end);

        let from = self.released - self.start;
        let to = findings.hold_from.unwrap_or(self.tail.len()).max(from);
        self.released = self.start + to;
        self.start += findings.resume;
        let kept = self.tail[findings.resume..].to_vec();
        let release = Bytes::from(mem::replace(&mut self.tail, kept)).slice(from..to);
        Scanned { release, found }
    }
}
