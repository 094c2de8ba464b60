//! Edits the text of a reply as it streams, wherever its bytes and its deltas are cut.
//!
//! An event whose text may be the start of something to edit is held, with those behind it, until
//! later deltas or the end of its block settle that. No event is added, dropped or reordered.

mod framing;
mod lane;
mod queue;

pub use framing::{EventEnds, Framing, ReplyStream, TooLong};
pub use queue::EventQueue;

use crate::body::Edit;

pub trait Editor: Send {
    /// `text` is what is unsettled of one text. Unless `is_end`, more of it may follow.
    fn edit(&mut self, text: &str, is_end: bool) -> Settled;

    /// Whether it is also shown keys, ids and the other strings that clients steer by.
    fn edits_structure(&self) -> bool {
        true
    }

    /// Is shown each whole text of the model's reasoning, which is never edited.
    fn saw_reasoning(&mut self, _text: &str) {}
}

pub struct Settled {
    /// How much of the text is done with. The rest is shown again, with what follows it.
    pub length: usize,
    /// In order, within `length`, and none of an empty range. They are escaped to suit their place.
    pub edits: Vec<Edit>,
}
