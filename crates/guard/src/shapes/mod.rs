//! The messages of model APIs: OpenAI chat and responses, Anthropic, Gemini, and their imitators.
//!
//! Requests and replies are read into [`Piece`]s, each one JSON string. To replace a passage, make
//! an [`Edit`] of the piece's text, [`Piece::lift`] it, and [`apply`](crate::body::apply) it.

mod api;
mod mcp;
mod pieces;
mod provider_tools;
mod reply;
mod request;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub use api::Api;
pub use reply::{Channel, Ends, ModelReply};
pub use request::ModelRequest;

use crate::body::{Edit, Escaping};

/// One string of a request or a reply that is content, and not a part of the API's structure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub role: Role,
    /// Counts messages from 1. Top-level system text and tool descriptions are in turn 0.
    pub turn: usize,
    /// The tool that is called, answers or is described, where that can be told.
    pub tool: Option<Arc<str>>,
    /// In the body, between the string's quotes.
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    System,
    User,
    Assistant,
    ToolCall,
    ToolResult,
    ToolDescription,
    /// Thinking. In a reply its signature may be yet to come, so it must not be changed there.
    Reasoning,
    /// Signed thinking, a signature or encrypted state: the provider refuses it if it changes.
    Signed,
    /// An inline image, sound or file, in base64.
    Media,
}

impl Role {
    /// Whether a change would corrupt it.
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Signed | Self::Media)
    }
}

impl Piece {
    /// Decoded from `body`, the bytes that it was read from.
    pub fn text<'a>(&self, body: &'a [u8]) -> Cow<'a, str> {
        match Escaping::Json.decode(&body[self.range.clone()]) {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8(bytes).unwrap_or_default().into(),
        }
    }

    /// Turns edits of [`text`](Self::text), which are in order, into edits of `body`.
    pub fn lift(&self, body: &[u8], edits: Vec<Edit>) -> impl Iterator<Item = Edit> + use<> {
        let start = self.range.start;
        let lifted = Escaping::Json.lift(&body[self.range.clone()], edits);
        lifted.into_iter().map(move |edit| edit.shifted(start))
    }
}

/// The piece that holds the byte at `offset`. `pieces` are in order.
fn piece_at(pieces: &[Piece], offset: usize) -> Option<&Piece> {
    let piece = pieces.get(pieces.partition_point(|piece| piece.range.end <= offset))?;
    piece.range.contains(&offset).then_some(piece)
}
