//! Undoes one layer of escapes or line breaks, and traces positions back through it.

use std::ops::Range;

use crate::escapes::{End, Escaping, Incomplete, Reading};

/// The data is searched after each, so a value that holds something like an escape is found before
/// a later step spoils it. The order covers JSON in JSON, a URL in either, JSON in a form, a URL in
/// a URL, and wrapped lines in any of them.
pub(super) const STEPS: [Step; 7] = [
    Step::Unescape(Escaping::Json),
    Step::Unescape(Escaping::Json),
    Step::Unescape(Escaping::Percent),
    Step::Unescape(Escaping::Json),
    Step::Unescape(Escaping::Percent),
    Step::Unescape(Escaping::Html),
    Step::Unwrap,
];

/// A line break and the next line's indentation. A longer gap is not a wrapped line.
const MAX_GAP_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Unescape(Escaping),
    Unwrap,
}

/// Some input that does not stand for itself.
struct Edit {
    input: Range<usize>,
    /// `None` if it is dropped.
    reading: Option<Reading>,
}

impl Edit {
    fn output(&self) -> &[u8] {
        self.reading.as_ref().map_or(&[], Reading::text)
    }
}

impl Step {
    /// `None` if nothing changes. An escape that is cut off by an open end is left out.
    pub fn apply(self, input: &[u8], end: End) -> Option<Vec<u8>> {
        let mut next = Some(self.next_edit(input, 0, end)?);
        let mut output = Vec::with_capacity(input.len());
        let mut copied = 0;
        while let Some(edit) = next {
            output.extend_from_slice(&input[copied..edit.input.start]);
            output.extend_from_slice(edit.output());
            copied = edit.input.end;
            next = self.next_edit(input, copied, end);
        }
        output.extend_from_slice(&input[copied..]);
        Some(output)
    }

    /// Works out positions only when asked, since most data has no match.
    pub fn tracer(self, input: &[u8], end: End) -> Tracer<'_> {
        Tracer { step: self, input, end, read: 0, written: 0, next: self.next_edit(input, 0, end) }
    }

    fn next_edit(self, input: &[u8], mut from: usize, end: End) -> Option<Edit> {
        loop {
            match self {
                Self::Unescape(escaping) => {
                    let start = from + memchr::memchr(escaping.lead(), &input[from..])?;
                    match escaping.read(&input[start..]) {
                        Ok(reading @ Some(Reading { consumed, .. })) => {
                            return Some(Edit { input: start..start + consumed, reading });
                        }
                        Err(Incomplete) if end == End::Open => {
                            return Some(Edit { input: start..input.len(), reading: None });
                        }
                        _ => from = start + 1,
                    }
                }
                Self::Unwrap => {
                    let start = from + memchr::memchr2(b'\n', b'\r', &input[from..])?;
                    from = input.len() - input[start..].trim_ascii_start().len();
                    if from - start <= MAX_GAP_BYTES {
                        return Some(Edit { input: start..from, reading: None });
                    }
                }
            }
        }
    }
}

pub(super) struct Tracer<'a> {
    step: Step,
    input: &'a [u8],
    end: End,
    /// The input up to `read` gave the output up to `written`.
    read: usize,
    written: usize,
    next: Option<Edit>,
}

impl Tracer<'_> {
    /// The input behind one byte of the output. Ask in rising order.
    pub fn source_of(&mut self, index: usize) -> Range<usize> {
        while let Some(edit) = &self.next {
            let start = self.written + (edit.input.start - self.read);
            if index < start {
                break;
            }
            let after = start + edit.output().len();
            if index < after {
                return edit.input.clone();
            }
            (self.read, self.written) = (edit.input.end, after);
            self.next = self.step.next_edit(self.input, self.read, self.end);
        }
        let position = self.read + (index - self.written);
        position..position + 1
    }
}
