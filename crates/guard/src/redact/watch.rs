//! Notes the reasoning in a reply that is not restored, so that it may go back to its provider.

use std::sync::Arc;

use bytes::Bytes;

use super::Redactor;
use crate::Decoder;
use crate::reply::{Editor, Framing, ReplyStream, Settled};

/// Decoded. Reasoning further into a reply is not noted.
const MAX_WATCHED_BYTES: usize = 64 << 20;

pub(super) struct Listener {
    pub redactor: Arc<Redactor>,
    pub destination: String,
}

impl Editor for Listener {
    fn edit(&mut self, text: &str, _is_end: bool) -> Settled {
        Settled { length: text.len(), edits: Vec::new() }
    }

    fn edits_structure(&self) -> bool {
        false
    }

    fn saw_reasoning(&mut self, text: &str) {
        self.redactor.map().remember((&*self.destination, text));
    }
}

/// Reads a copy of a reply's bytes, as they came.
pub struct ReplyWatch {
    stream: ReplyStream,
    decoder: Option<Decoder>,
    room: usize,
}

impl ReplyWatch {
    pub fn new(framing: Framing, decoder: Option<Decoder>, listener: Box<dyn Editor>) -> Self {
        Self { stream: ReplyStream::new(framing, listener), decoder, room: MAX_WATCHED_BYTES }
    }

    /// About how many bytes a push of `chunk` reads.
    pub fn effort(&self, chunk: &[u8]) -> usize {
        if self.decoder.is_some() { usize::MAX } else { self.stream.pending_bytes() + chunk.len() }
    }

    /// About how much memory its decoder's windows take by now.
    pub fn window_bytes(&self) -> usize {
        self.decoder.as_ref().map_or(0, Decoder::held_bytes)
    }

    /// `None` if the rest of the reply cannot be read.
    pub fn push(mut self, chunk: Bytes) -> Option<Self> {
        let mut read = |decoded: &[u8]| {
            self.room = self.room.checked_sub(decoded.len())?;
            self.stream.push(decoded).ok().map(drop)
        };
        match &mut self.decoder {
            None => read(&chunk)?,
            Some(decoder) => {
                decoder.feed(chunk);
                while let Some(decoded) = decoder.next_chunk().ok()? {
                    read(&decoded)?;
                }
            }
        }
        Some(self)
    }

    pub fn finish(mut self) {
        self.stream.finish();
    }
}
