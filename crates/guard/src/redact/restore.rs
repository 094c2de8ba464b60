//! Puts values back in place of their placeholders.

use std::sync::Arc;

use super::{Redactor, placeholder};
use crate::body::Edit;
use crate::reply::{Editor, Settled};

pub(super) struct Restorer<F> {
    pub redactor: Arc<Redactor>,
    pub destination: String,
    pub is_withheld: F,
}

impl<F: Fn(&str) -> bool + Send> Editor for Restorer<F> {
    fn edit(&mut self, text: &str, is_end: bool) -> Settled {
        let edits = placeholder::find(text.as_bytes()).filter_map(|range| {
            let value = self.redactor.map().value(&text[range.clone()], &self.destination)?;
            (!(self.is_withheld)(&value)).then(|| Edit { range, text: value.to_string() })
        });
        let near_end = text.len().saturating_sub(placeholder::MAX_BYTES);
        let opening = memchr::memrchr(b'[', &text.as_bytes()[near_end..]).map(|at| near_end + at);
        let unfinished =
            opening.filter(|at| !is_end && self.redactor.map().starts_a_placeholder(&text[*at..]));
        Settled { length: unfinished.unwrap_or(text.len()), edits: edits.collect() }
    }

    fn saw_reasoning(&mut self, text: &str) {
        self.redactor.map().remember((&*self.destination, text));
    }
}
