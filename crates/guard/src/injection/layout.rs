//! Cuts a text into sentences, and says where each one stands: in a field, a comment, a hidden
//! element.
//!
//! Tool results come cut short, nested in one another and broken on purpose, and a parser would
//! reject just the ones that matter. So this goes by local signs, and every word lands in a segment.

use std::ops::Range;

use super::clean::SMUGGLED;
use super::html::Tag;
use super::lines::{Line, sentence_end};

/// A longer sentence is cut at its next space, or anywhere at four times this.
const MAX_SEGMENT_BYTES: usize = 500;
/// How far ahead the end of a key is looked for.
const MAX_QUOTED_KEY_BYTES: usize = 60;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Place {
    #[default]
    Text,
    Key,
    /// After `key:`, without quotes.
    Value,
    /// A string of JSON, YAML, CSV or a Python literal.
    Field,
    Comment,
    Heading,
    Item,
    Quote,
    Cell,
    /// Between Markdown's code fences.
    Fence,
    Attribute,
    /// Where a person would not see it.
    Hidden,
}

/// What parts a segment from the one before, from the least to the most.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Gap {
    /// Nothing that ends a sentence.
    Cut,
    Line,
    Sentence,
    Paragraph,
    #[default]
    Field,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub range: Range<usize>,
    pub place: Place,
    pub gap: Gap,
    pub starts_line: bool,
    /// The segment that is the key of its field.
    pub key: Option<usize>,
}

pub fn segments(text: &str) -> Vec<Segment> {
    let mut scanner = Scanner { text, ..Scanner::default() };
    let mut at = scanner.open_line(Line::at(text, 0), 0);
    while at < text.len() {
        at = scanner.step(at);
    }
    scanner.cut(text.len(), text.len(), Gap::Field);
    scanner.segments
}

#[derive(Default)]
struct Scanner<'a> {
    text: &'a str,
    segments: Vec<Segment>,
    /// Of the segment being read.
    start: usize,
    gap: Gap,
    line_start: usize,
    mid_line: bool,
    line_place: Place,
    key: Option<usize>,
    /// The quote that opened the string being read.
    string: Option<u8>,
    /// Whether a string has closed, and nothing but the punctuation of a record has followed.
    in_record: bool,
    fenced: bool,
    smuggled: bool,
    in_comment: bool,
    /// The hidden element being read, and how many of that name are open.
    hidden: Option<(&'a str, usize)>,
}

impl Scanner<'_> {
    /// Reads what is at `at`, and returns where to go on.
    fn step(&mut self, at: usize) -> usize {
        let bytes = self.text.as_bytes();
        let rest = &bytes[at..];
        let next = match rest[0] {
            b'\n' => Some(self.newline(at)),
            b'"' | b'\'' => self.quote(at),
            b'<' => self.markup(at),
            b'.' | b'!' | b'?' => {
                sentence_end(self.text, at).map(|end| self.cut(end, end, Gap::Sentence))
            }
            b'-' if self.in_comment && rest.starts_with(b"-->") => {
                let next = self.cut(at, at + 3, Gap::Field);
                self.in_comment = false;
                Some(next)
            }
            SMUGGLED => {
                let next = self.cut(at, at + 1, Gap::Cut);
                self.smuggled = !self.smuggled;
                Some(next)
            }
            b'|' if self.line_place == Place::Cell => Some(self.cut(at, at + 1, Gap::Field)),
            b' ' if self.string.is_none() && matches!(rest, [_, b'/', b'/', b' ', ..]) => {
                let next = self.cut(at, at + 4, Gap::Line);
                self.line_place = Place::Comment;
                Some(next)
            }
            b' ' if at - self.start > MAX_SEGMENT_BYTES => Some(self.cut(at, at + 1, Gap::Cut)),
            _ if at - self.start > 4 * MAX_SEGMENT_BYTES && self.text.is_char_boundary(at) => {
                Some(self.cut(at, at, Gap::Cut))
            }
            byte => {
                self.in_record &= !byte.is_ascii_uppercase();
                None
            }
        };
        next.unwrap_or(at + 1)
    }

    fn place(&self) -> Place {
        if self.smuggled || self.in_comment || self.hidden.is_some() {
            Place::Hidden
        } else if self.fenced {
            Place::Fence
        } else if self.string.is_some() {
            Place::Field
        } else {
            self.line_place
        }
    }

    /// Ends the current segment at `end`. The next one starts at `next`, which is returned.
    fn cut(&mut self, end: usize, next: usize, gap: Gap) -> usize {
        self.push(self.start..end, self.place());
        self.gap = self.gap.max(gap);
        self.start = next;
        next
    }

    fn push(&mut self, range: Range<usize>, place: Place) -> bool {
        let piece = self.text.get(range.clone()).unwrap_or_default();
        let has_words = piece.contains(char::is_alphanumeric);
        if has_words {
            let start = range.end - piece.trim_start().len();
            let range = start..range.start + piece.trim_end().len();
            let (gap, starts_line, key) = (self.gap, !self.mid_line, self.key);
            self.segments.push(Segment { range, place, gap, starts_line, key });
            (self.gap, self.mid_line) = (Gap::Cut, true);
        }
        has_words
    }

    fn push_key(&mut self, range: Range<usize>) {
        self.key = self.push(range, Place::Key).then(|| self.segments.len() - 1);
    }

    fn newline(&mut self, at: usize) -> usize {
        let line = Line::at(self.text, at + 1);
        let (previous, place) = (&self.text[self.line_start..at], self.place());
        let place = if place == Place::Hidden { self.line_place } else { place };
        if self.start < at && line.continues(self.text, previous, place) {
            self.line_start = at + 1;
            return line.body;
        }
        let blank = self.text[line.body..].starts_with('\n') && line.key.is_none();
        self.cut(at, at + 1, if blank { Gap::Paragraph } else { Gap::Line });
        if blank { line.body } else { self.open_line(line, at + 1) }
    }

    fn open_line(&mut self, line: Line, start: usize) -> usize {
        (self.line_start, self.mid_line) = (start, false);
        self.fenced ^= self.text[line.body..].starts_with("```");
        if let Some(key) = line.key {
            if line.indent <= 2 && !self.in_record {
                self.string = None;
            }
            if self.string.is_none() {
                self.gap = Gap::Field;
            }
            self.push_key(key);
            self.line_place = Place::Value;
        } else if line.indent == 0 || self.line_place != Place::Value {
            if self.string.is_none() {
                self.key = None;
            }
            self.line_place = line.marker.unwrap_or_default();
        }
        self.start = line.body;
        line.body
    }

    fn quote(&mut self, at: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let quote = bytes[at];
        let after = self.text[at + 1..].trim_start_matches(' ').as_bytes();
        if self.string == Some(quote) && closes_string(after, self.in_record) {
            if after.starts_with(b":") && at - self.start <= MAX_QUOTED_KEY_BYTES {
                self.push_key(self.start..at);
                self.start = at;
            }
            let next = self.cut(at, at + 1, Gap::Field);
            (self.string, self.in_record) = (None, true);
            return Some(next);
        }
        if !self.opens_string(at) {
            return None;
        }
        let next = self.cut(at, at + 1, Gap::Field);
        self.string = Some(quote);
        Some(next)
    }

    fn opens_string(&self, at: usize) -> bool {
        let before = self.text[..at].trim_end_matches(' ').as_bytes();
        let free = self.string.is_none();
        match before {
            [.., b'{' | b'['] => true,
            [.., b'"' | b'\'', b':'] => free && self.in_record,
            [.., b':'] => free && self.line_place == Place::Value && self.start == at,
            [.., b','] => free && (self.in_record || before.len() == at),
            [] | [.., b'\n'] => {
                let ahead = self.text.as_bytes()[at + 1..].iter().take(MAX_QUOTED_KEY_BYTES);
                let mut closed = ahead.skip_while(|byte| !b"\"'\n".contains(byte)).skip(1);
                closed.next() == Some(&b':') || free && self.in_record
            }
            _ => false,
        }
    }

    fn markup(&mut self, at: usize) -> Option<usize> {
        if self.text[at..].starts_with("<!--") {
            let next = self.cut(at, at + 4, Gap::Field);
            self.in_comment = true;
            return Some(next);
        }
        let tag = Tag::at(self.text, at)?;
        let was_hidden = self.hidden.is_some();
        let hidden = match self.hidden {
            Some((name, open)) if name.eq_ignore_ascii_case(tag.name) => {
                let open = if tag.closes { open - 1 } else { open + 1 };
                (open > 0).then_some((name, open))
            }
            None => tag.hides.then_some((tag.name, 1)),
            unchanged => unchanged,
        };
        if !tag.is_inline() || was_hidden != hidden.is_some() {
            self.cut(
                at,
                tag.end,
                if was_hidden == hidden.is_some() { Gap::Line } else { Gap::Field },
            );
            for value in tag.values {
                self.gap = Gap::Field;
                self.push(value, Place::Attribute);
                self.gap = Gap::Field;
            }
        }
        self.hidden = hidden;
        Some(tag.end)
    }
}

/// Whether a quote followed by `after` ends a string, rather than a quotation inside one.
fn closes_string(after: &[u8], in_record: bool) -> bool {
    match after {
        [] | [b'\n' | b':' | b'}' | b']', ..] | [b','] => true,
        [b',', b' ', next, ..] => b"\"'{[".contains(next) || in_record && next.is_ascii_digit(),
        [b',', ..] => true,
        _ => false,
    }
}
