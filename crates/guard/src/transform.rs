//! The user's own replacements, by regular expression.

use std::ops::Range;
use std::sync::Arc;

pub use regex::Error as BadExpression;
use regex::Regex;

use crate::body::{Document, Edit, Text, Visitor};
use crate::reply::{Editor, Settled};
use crate::shapes::ModelRequest;

/// In one request.
pub const MAX_REPLACEMENTS: usize = 100_000;
/// A streamed text is matched a line at a time. A longer line is cut here.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Transformation {
    regex: Regex,
    replacement: Arc<str>,
}

#[derive(Debug, thiserror::Error)]
#[error("a transformation matches more than {MAX_REPLACEMENTS} times")]
pub struct TooManyMatches;

impl Transformation {
    /// `replacement` may name groups, as `$1` or `${name}`.
    pub fn new(regex: &str, replacement: &str) -> Result<Self, BadExpression> {
        Ok(Self { regex: Regex::new(regex)?, replacement: replacement.into() })
    }

    /// In a model request, only what somebody says is changed.
    pub fn request(
        &self,
        document: &Document,
        shape: Option<&ModelRequest>,
    ) -> Result<Vec<Edit>, TooManyMatches> {
        let mut visitor = InRequest { rule: self, shape, room: MAX_REPLACEMENTS + 1 };
        let edits = document.walk(&mut visitor);
        if visitor.room == 0 { Err(TooManyMatches) } else { Ok(edits) }
    }

    /// For a reply.
    pub fn editor(&self, on_first_match: impl FnOnce() + Send + 'static) -> Box<dyn Editor> {
        Box::new(InReply { rule: self.clone(), on_first_match: Some(on_first_match) })
    }

    fn edits(&self, text: &str) -> impl Iterator<Item = Edit> {
        self.regex.captures_iter(text).filter_map(|groups| {
            let range = groups.get(0).filter(|whole| !whole.is_empty())?.range();
            let mut text = String::new();
            groups.expand(&self.replacement, &mut text);
            Some(Edit { range, text })
        })
    }
}

struct InRequest<'a> {
    rule: &'a Transformation,
    shape: Option<&'a ModelRequest>,
    room: usize,
}

impl Visitor for InRequest<'_> {
    fn enter(&mut self, range: Range<usize>, _: Option<&str>) -> bool {
        let piece = self.shape.map(|shape| shape.piece_at(range.start));
        piece.is_none_or(|piece| piece.is_some_and(|piece| !piece.role.is_fixed()))
    }

    fn visit(&mut self, Text { text, is_number, .. }: Text) -> Vec<Edit> {
        let edits: Vec<_> =
            self.rule.edits(text).take(if is_number { 0 } else { self.room }).collect();
        self.room -= edits.len();
        edits
    }
}

struct InReply<F> {
    rule: Transformation,
    on_first_match: Option<F>,
}

impl<F: FnOnce() + Send> Editor for InReply<F> {
    fn edit(&mut self, text: &str, is_end: bool) -> Settled {
        let length = match text.rfind('\n') {
            _ if is_end || text.len() > MAX_LINE_BYTES => text.len(),
            last => last.map_or(0, |at| at + 1),
        };
        let mut edits = Vec::new();
        let mut start = 0;
        for line in text[..length].split_inclusive('\n') {
            let content = line.trim_end_matches(['\r', '\n']);
            edits.extend(self.rule.edits(content).map(|edit| edit.shifted(start)));
            start += line.len();
        }
        if let Some(tell) = self.on_first_match.take_if(|_| !edits.is_empty()) {
            tell();
        }
        Settled { length, edits }
    }

    fn edits_structure(&self) -> bool {
        false
    }
}
