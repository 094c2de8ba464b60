//! Judges a body as it streams. Nothing in it can be replaced, so it is blocked or logged.

use std::collections::VecDeque;

use bytes::Bytes;
use memchr::memmem;
use stockade_policy::RedactAction::{Allow, Log};

use super::findings::{Find, Place};
use super::inspection::{Inspection, overlapping};
use crate::body::opaque_content;
use crate::detect::MAX_MATCH_BYTES;
use crate::known::{KnownStream, Scanned};
use crate::{DecodeError, Decoder};

/// Patterns hold nothing back, so they are sought in batches.
const PATTERN_BATCH_BYTES: usize = 256 << 10;
/// A compressed upload may decode to this much, and so many times its own size on top.
const FREE_DECODED_BYTES: u64 = 32 << 20;
const MAX_EXPANSION: u64 = 200;
/// Compressed bytes that wait for the decoder to make something of them.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Ends the headers of a multipart body's part.
const PART_START: &[u8] = b"\r\n\r\n";
/// Enough of a part to tell an archive.
const OPENING_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the body is more than {MAX_EXPANSION} times larger once decoded")]
    Expands,
}

pub struct UploadScan {
    pub inspection: Inspection,
    media_type: String,
    known: KnownStream,
    compressed: Option<Compressed>,
    /// Decoded bytes: those that have been seen, and those that may be sent.
    seen: u64,
    cleared: u64,
    /// What `cleared` was before the last push.
    cleared_before: u64,
    /// Some part of it has been reported as not inspected.
    has_opaque_part: bool,
    /// Waits to be searched for patterns. `None` if the content is opaque.
    text: Option<Vec<u8>>,
}

/// The origin gets the bytes as they came, each chunk once all that it decodes to is cleared.
struct Compressed {
    decoder: Decoder,
    received: u64,
    /// With the count of decoded bytes after each.
    waiting: VecDeque<(Bytes, u64)>,
    waiting_bytes: usize,
}

impl UploadScan {
    pub fn new(inspection: Inspection, media_type: String, decoder: Option<Decoder>) -> Self {
        let compressed = decoder.map(|decoder| Compressed {
            decoder,
            received: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
        });
        let (known, text) = (KnownStream::default(), Some(Vec::new()));
        Self {
            inspection,
            media_type,
            known,
            compressed,
            seen: 0,
            cleared: 0,
            cleared_before: 0,
            has_opaque_part: false,
            text,
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.compressed.is_some()
    }

    /// See [`Decoder::held_bytes`].
    pub fn decoder_bytes(&self) -> usize {
        self.compressed.as_ref().map_or(0, |compressed| compressed.decoder.held_bytes())
    }

    /// Returns what may be sent now, unless the inspection's report has a blocker.
    pub fn push(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, UploadError> {
        self.cleared_before = self.cleared;
        let Some(mut compressed) = self.compressed.take() else {
            let head = self.scan(chunk);
            let tail = if is_last { self.finish() } else { Bytes::new() };
            return Ok(if tail.is_empty() { head } else { [head, tail].concat().into() });
        };
        compressed.received += chunk.len() as u64;
        compressed.decoder.feed(chunk.clone());
        while let Some(decoded) = compressed.decoder.next_chunk()? {
            self.scan(decoded);
            if self.seen > FREE_DECODED_BYTES + MAX_EXPANSION * compressed.received {
                return Err(UploadError::Expands);
            }
        }
        if is_last {
            compressed.decoder.finish()?;
            self.finish();
        }
        let output =
            compressed.release(chunk, self.seen, if is_last { u64::MAX } else { self.cleared });
        if compressed.waiting_bytes > MAX_WAITING_BYTES {
            return Err(DecodeError::OnlyPadding.into());
        }
        self.compressed = Some(compressed);
        Ok(output)
    }

    /// The body stops short. Looks for patterns in what has left, which the last push may not have.
    pub fn abandon(&mut self, was_last_sent: bool) {
        if let Some(text) = self.text.as_mut().filter(|_| !was_last_sent) {
            text.truncate(text.len().saturating_sub((self.seen - self.cleared_before) as usize));
        }
        self.log_patterns(0);
    }

    fn scan(&mut self, data: Bytes) -> Bytes {
        if self.seen == 0
            && let Some(what) = opaque_content(&self.media_type, &data)
        {
            self.inspection.not_inspected(what);
            self.text = None;
        }
        self.seen += data.len() as u64;
        if let Some(text) = &mut self.text {
            let seam = text.len().saturating_sub(PART_START.len() + OPENING_BYTES);
            text.extend_from_slice(&data);
            if !self.has_opaque_part
                && let Some(what) = opaque_part(&self.media_type, &text[seam..])
            {
                self.inspection.not_inspected(what);
                self.has_opaque_part = true;
            }
            if text.len() >= PATTERN_BATCH_BYTES {
                self.log_patterns(MAX_MATCH_BYTES);
            }
        }
        let scanned = self.known.push(&self.inspection.known, data);
        self.judge(scanned)
    }

    fn finish(&mut self) -> Bytes {
        self.log_patterns(0);
        let scanned = self.known.finish(&self.inspection.known);
        self.judge(scanned)
    }

    fn judge(&mut self, Scanned { release, found }: Scanned) -> Bytes {
        found.iter().for_each(|found| self.inspection.irreplaceable(Place::Body, found));
        self.cleared += release.len() as u64;
        release
    }

    /// The last `kept` bytes are searched again with the next batch.
    fn log_patterns(&mut self, kept: usize) {
        let Some(text) = &mut self.text else { return };
        let done = text.len() - kept;
        let spans = self.inspection.spans(text);
        let known = if spans.is_empty() { Vec::new() } else { self.inspection.known.find(text) };
        for span in spans.iter().filter(|span| span.start < done) {
            let is_sought = self.inspection.action_for_pattern(&span.kind) != Allow;
            if is_sought && overlapping(&known, &span.range()).is_none() {
                let (kind, value) = (&span.kind, &text[span.range()]);
                self.inspection.add(Find {
                    action: Log,
                    place: Place::Body,
                    kind,
                    known: None,
                    value,
                });
            }
        }
        text.drain(..done);
    }
}

/// What cannot be read in `stretch`, which lies anywhere in a body.
fn opaque_part(media_type: &str, stretch: &[u8]) -> Option<&'static str> {
    let parts = if media_type.starts_with("multipart/") { stretch } else { &[] };
    let starts = memmem::find_iter(parts, PART_START).map(|at| at + PART_START.len());
    let openings = starts.map(|at| &stretch[at..stretch.len().min(at + OPENING_BYTES)]);
    let binary = memchr::memchr(0, stretch).map(|at| &stretch[at..]);
    openings.chain(binary).find_map(|start| opaque_content("", start))
}

impl Compressed {
    /// A decoder may keep input back, so a chunk also waits until output that came after it is cleared.
    fn release(&mut self, chunk: Bytes, seen: u64, cleared: u64) -> Bytes {
        self.waiting_bytes += chunk.len();
        self.waiting.push_back((chunk, seen));
        let mut output = Vec::new();
        while let Some((chunk, _)) = self.waiting.pop_front_if(|(_, end)| *end < cleared) {
            output.extend_from_slice(&chunk);
        }
        self.waiting_bytes -= output.len();
        output.into()
    }
}
