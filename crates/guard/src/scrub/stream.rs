//! Scrubs a body that arrives in pieces.

use std::sync::Arc;

use bytes::Bytes;
use zeroize::Zeroizing;

use super::Scrubber;
use super::mask::Masker;
use super::search::Search;
use crate::escapes::End;

/// Masks what [`Scrubber::scrub`] would, wherever the input is split.
///
/// It holds back only a tail that is the start of a value or of an escape, so an event that ends in
/// a blank line passes at once. The tail is at most one wholly escaped form of the longest value.
///
/// Holding back is observable. A guest that can make an origin stream back bytes of its choice,
/// and pause after them, learns whether they are the start of a value.
pub struct ScrubStream {
    scrubber: Arc<Scrubber>,
    search: Search,
    masker: Masker,
    held: Zeroizing<Vec<u8>>,
}

impl ScrubStream {
    pub fn new(scrubber: Arc<Scrubber>) -> Self {
        Self {
            scrubber,
            search: Search::default(),
            masker: Masker::default(),
            held: Zeroizing::default(),
        }
    }

    /// Returns what is now safe to forward, which may be nothing. A clean chunk is not copied,
    /// unless a tail was held before it.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let Some(forms) = &self.scrubber.forms else { return chunk };
        if !self.held.is_empty() {
            self.hold(&chunk);
            return self.release_held(End::Open);
        }
        let offset = self.masker.released();
        self.search.advance(forms, &chunk, offset, End::Open, &mut self.masker);
        let settled = (self.search.settled() - offset) as usize;
        self.hold(&chunk[settled..]);
        self.masker.release(&chunk[..settled]).map_or_else(|| chunk.slice(..settled), Bytes::from)
    }

    /// Returns the held tail. The stream can then take another message; no match spans the two.
    pub fn finish(&mut self) -> Bytes {
        self.release_held(End::Final)
    }

    /// How many echoes were found. Overlapping ones count once.
    pub fn hits(&self) -> usize {
        self.masker.hits()
    }

    /// How many bytes are held back.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    fn hold(&mut self, bytes: &[u8]) {
        let needed = self.held.len() + bytes.len();
        if needed > self.held.capacity() {
            // Growing in place would free the old block without zeroing it.
            let mut larger = Vec::with_capacity(needed.next_power_of_two());
            larger.extend_from_slice(&self.held);
            self.held = Zeroizing::new(larger);
        }
        self.held.extend_from_slice(bytes);
    }

    fn release_held(&mut self, end: End) -> Bytes {
        let Some(forms) = &self.scrubber.forms else { return Bytes::new() };
        let offset = self.masker.released();
        self.search.advance(forms, &self.held, offset, end, &mut self.masker);
        let settled = (self.search.settled() - offset) as usize;
        let ready = &self.held[..settled];
        let output = self.masker.release(ready).unwrap_or_else(|| ready.to_vec());
        self.held.drain(..settled);
        output.into()
    }
}
