//! One text of a reply, and the events that its unsettled end came in.

use std::collections::VecDeque;

use super::{Editor, Settled};
use crate::body::{Edit, Escaping, Nesting};

/// A text in an event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub event: u64,
    pub start: usize,
    pub end: usize,
}

#[derive(Default)]
pub(super) struct Lane {
    unsettled: String,
    /// Together they cover `unsettled`.
    parts: VecDeque<Part>,
    nesting: Nesting,
}

struct Part {
    slot: Slot,
    /// Where it starts in the slot's decoded text.
    offset: usize,
    length: usize,
}

impl Lane {
    pub fn push(&mut self, slot: Slot, text: &str) {
        if !text.is_empty() {
            self.unsettled.push_str(text);
            self.parts.push_back(Part { slot, offset: 0, length: text.len() });
        }
    }

    /// The first event that may yet change.
    pub fn first_held(&self) -> Option<u64> {
        self.parts.front().map(|part| part.slot.event)
    }

    /// Hands `sink` edits of the slots' decoded texts. A replacement goes where its match began.
    pub fn settle(
        &mut self,
        editor: &mut dyn Editor,
        is_end: bool,
        sink: &mut dyn FnMut(Slot, Edit),
    ) {
        if self.unsettled.is_empty() {
            return;
        }
        let Settled { length, edits } = editor.edit(&self.unsettled, is_end);
        let mut done = 0;
        for Edit { mut range, mut text } in edits {
            self.nesting.feed(&self.unsettled[done..range.start]);
            self.advance(range.start - done, |_, _| {});
            let depth = self.nesting.depth();
            if depth > 0 {
                range.end = range.start + before_quote(&self.unsettled[range.clone()]);
            }
            (0..depth).for_each(|_| text = Escaping::Json.encode(&text));
            self.nesting.feed(&self.unsettled[range.clone()]);
            self.advance(range.len(), |slot, range| {
                sink(slot, Edit { range, text: std::mem::take(&mut text) });
            });
            done = range.end;
        }
        self.nesting.feed(&self.unsettled[done..length]);
        self.advance(length - done, |_, _| {});
        self.unsettled.drain(..length);
    }

    fn advance(&mut self, mut length: usize, mut each: impl FnMut(Slot, std::ops::Range<usize>)) {
        while let Some(part) = self.parts.front_mut().filter(|_| length > 0) {
            let taken = length.min(part.length);
            each(part.slot, part.offset..part.offset + taken);
            (part.offset, part.length) = (part.offset + taken, part.length - taken);
            length -= taken;
            self.parts.pop_front_if(|part| part.length == 0);
        }
    }
}

/// An edit inside a JSON string stops short of its end, so that tool arguments still parse.
fn before_quote(text: &str) -> usize {
    text.split_once('"').map_or(text, |(before, _)| before.trim_end_matches('\\')).len()
}
