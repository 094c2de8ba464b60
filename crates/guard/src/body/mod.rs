//! Finds the texts in a body, and changes them in place. Every other byte is kept.
//!
//! A text may lie under several layers, such as a JSON string that holds JSON. A [`Visitor`] sees
//! it decoded and answers with edits, which are carried back out through each layer.

mod escaping;
mod json;
mod nesting;
mod opaque;
mod walk;

use std::ops::Range;

pub use escaping::Escaping;
pub use json::{Json, Outline, Value};
pub(crate) use nesting::Nesting;
pub use opaque::opaque_content;
pub use walk::{Document, Text, Visitor};

/// Puts `text` in place of `range`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub range: Range<usize>,
    pub text: String,
}

impl Edit {
    pub fn shifted(self, offset: usize) -> Self {
        Self { range: self.range.start + offset..self.range.end + offset, ..self }
    }
}

/// `edits` are in order and do not overlap.
pub fn apply(bytes: &[u8], edits: &[Edit]) -> Vec<u8> {
    let length =
        edits.iter().fold(bytes.len(), |length, edit| length + edit.text.len() - edit.range.len());
    let mut output = Vec::with_capacity(length);
    let mut done = 0;
    for Edit { range, text } in edits {
        output.extend_from_slice(&bytes[done..range.start]);
        output.extend_from_slice(text.as_bytes());
        done = range.end;
    }
    output.extend_from_slice(&bytes[done..]);
    output
}

/// A `Content-Type` without its parameters, in lower case.
pub fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
