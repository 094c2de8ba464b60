//! Decodes escaped text, and finds where each decoded byte came from.

use std::borrow::Cow;

use super::Edit;

/// A malformed escape stands for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escaping {
    /// The inside of a JSON string.
    Json,
    /// A name or value of a form.
    Form,
}

impl Escaping {
    pub fn decode(self, raw: &[u8]) -> Cow<'_, [u8]> {
        let mut escapes = self.escapes(raw).peekable();
        if escapes.peek().is_none() {
            return raw.into();
        }
        let mut decoded = Vec::with_capacity(raw.len());
        let mut done = 0;
        for escape in escapes {
            decoded.extend_from_slice(&raw[done..escape.start]);
            decoded.extend_from_slice(&escape.bytes[..escape.length]);
            done = escape.end;
        }
        decoded.extend_from_slice(&raw[done..]);
        decoded.into()
    }

    pub fn encode(self, text: &str) -> String {
        match self {
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::Form => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        }
    }

    /// Turns edits of the decoded text, which are in order, into edits of `raw`.
    pub fn lift(self, raw: &[u8], mut edits: Vec<Edit>) -> Vec<Edit> {
        if edits.is_empty() {
            return edits;
        }
        let mut escapes = self.escapes(raw).peekable();
        // How far the raw text has run ahead of the decoded.
        let mut lead = 0;
        let mut locate = |decoded: usize| {
            while let Some(escape) = escapes.next_if(|escape| escape.start < decoded + lead) {
                lead += escape.end - escape.start - escape.length;
            }
            decoded + lead
        };
        for edit in &mut edits {
            edit.range = locate(edit.range.start)..locate(edit.range.end);
            edit.text = self.encode(&edit.text);
        }
        edits
    }

    fn escapes(self, raw: &[u8]) -> impl Iterator<Item = Escape> {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let start = from
                    + match self {
                        Self::Json => memchr::memchr(b'\\', &raw[from..]),
                        Self::Form => memchr::memchr2(b'%', b'+', &raw[from..]),
                    }?;
                let escape = match self {
                    Self::Json => Escape::json(raw, start),
                    Self::Form => Escape::form(raw, start),
                };
                from = escape.as_ref().map_or(start + 1, |escape| escape.end);
                if escape.is_some() {
                    return escape;
                }
            }
        })
    }
}

/// `start..end` of the raw text stands for the first `length` of `bytes`.
struct Escape {
    start: usize,
    end: usize,
    bytes: [u8; 4],
    length: usize,
}

impl Escape {
    fn json(raw: &[u8], start: usize) -> Option<Self> {
        let unit = |at: usize| hex_number(raw.get(at..at + 6)?.strip_prefix(b"\\u")?);
        let (character, size) = match *raw.get(start + 1)? {
            byte @ (b'"' | b'\\' | b'/') => (byte.into(), 2),
            b'b' => ('\u{8}', 2),
            b'f' => ('\u{c}', 2),
            b'n' => ('\n', 2),
            b'r' => ('\r', 2),
            b't' => ('\t', 2),
            _ => {
                let units = [unit(start)?, unit(start + 6).unwrap_or_default()];
                let character =
                    char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
                (character, 6 * character.len_utf16())
            }
        };
        let mut bytes = [0; 4];
        let length = character.encode_utf8(&mut bytes).len();
        Some(Self { start, end: start + size, bytes, length })
    }

    fn form(raw: &[u8], start: usize) -> Option<Self> {
        let (byte, size) = match raw[start] {
            b'+' => (b' ', 1),
            _ => (hex_number(raw.get(start + 1..start + 3)?)? as u8, 3),
        };
        Some(Self { start, end: start + size, bytes: [byte, 0, 0, 0], length: 1 })
    }
}

fn hex_number(digits: &[u8]) -> Option<u16> {
    let add = |number: u16, digit: &u8| Some(number << 4 | char::from(*digit).to_digit(16)? as u16);
    digits.iter().try_fold(0, add)
}
