//! What the fuzzer made, as a check reads it.

use std::borrow::Cow;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    cut: u8,
    pub choice: u8,
    pub data: &'a [u8],
}

impl<'a> Input<'a> {
    pub fn new(cut: u8, choice: u8, data: &'a [u8]) -> Self {
        Self { cut, choice, data }
    }

    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.data)
    }

    pub fn pick<T: Copy>(self, options: &[T]) -> T {
        options[usize::from(self.choice) % options.len()]
    }

    /// What comes before and after the first `mark`.
    pub fn split(self, mark: u8) -> (Self, Self) {
        let mut halves = self.data.splitn(2, |byte| *byte == mark);
        let mut half = || Self { data: halves.next().unwrap_or_default(), ..self };
        (half(), half())
    }

    /// The first line is a label, such as a `Content-Type`.
    pub fn labelled(self) -> (Cow<'a, str>, Self) {
        let (label, rest) = self.split(b'\n');
        (label.text(), rest)
    }

    /// The data with `value` in place of the first `~`, or at the end.
    pub fn planted(self, value: &[u8]) -> Vec<u8> {
        let (before, after) = self.split(b'~');
        [before.data, value, after.data].concat()
    }

    /// `bytes` in reads of uneven sizes up to `cut`. With a cut of zero, they come at once.
    pub fn chunks(self, mut bytes: &[u8]) -> Vec<&[u8]> {
        let mut chunks = Vec::new();
        while !bytes.is_empty() {
            let size = (chunks.len() * 7 + bytes.len()).checked_rem(self.cut.into());
            let chunk;
            (chunk, bytes) = bytes.split_at(size.map_or(bytes.len(), |it| bytes.len().min(it + 1)));
            chunks.push(chunk);
        }
        chunks
    }
}
