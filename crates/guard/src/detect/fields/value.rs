//! Where a value ends.

use std::ops::Range;

use crate::detect::text::{byte, ends_line, is_quote, is_word, run_end};

/// Keys with a format of their own can be longer.
pub const MAX_VALUE_BYTES: usize = 2048;
/// Each could start a value of its own, so this bounds how often a byte is read.
const MAX_INNER_SIGNS: usize = 8;

/// A value, and how it was written.
#[derive(Clone)]
pub struct Value {
    pub range: Range<usize>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// In quotes, an element, a cell or a field: its extent is certain, and it is not code.
    Delimited,
    /// `NAME=value`, as in a shell or an env file.
    Variable,
    /// `name: value` or `name=value` with no quotes, which may be code.
    Bare,
    /// After a word, as in `the password is ...`.
    Spoken,
}

/// The quote at `at`, with the backslashes that escape it in a nested string.
pub fn opening_quote(text: &[u8], at: usize) -> Option<Range<usize>> {
    let start = run_end(text, at, 1, |byte| b"bru@".contains(&byte));
    let quote = run_end(text, start, 3, |byte| byte == b'\\');
    is_quote(byte(text, quote)).then_some(start..quote + 1)
}

pub fn quoted(text: &[u8], at: usize) -> Option<Value> {
    let opening = opening_quote(text, at)?;
    let (start, quote) = (opening.end, &text[opening]);
    let mut end = start;
    while !text.get(end..)?.starts_with(quote) {
        match byte(text, end) {
            _ if end - start > MAX_VALUE_BYTES => return None,
            b'\n' | b'\r' | 0 => return None,
            b'\\' => end += 2,
            _ => end += 1,
        }
    }
    // In `"password: " + value + "\n"` the quote closes a string.
    let is_closing = is_word(byte(text, end + quote.len()))
        || byte(text, end + quote.len()) == b'\\' && byte(text, start) == b' ';
    (!is_closing).then_some(Value { range: start..end, form: Form::Delimited })
}

/// An element's text, or else the first word of the value. A rule that wants more reads on.
pub fn unquoted(text: &[u8], start: usize, form: Form) -> Option<Value> {
    if form == Form::Delimited {
        let end = run_end(text, start, MAX_VALUE_BYTES, |byte| byte >= b' ' && byte != b'<');
        return text[end..].starts_with(b"</").then_some(Value { range: start..end, form });
    }
    let (mut end, mut signs) = (start, 0);
    while !ends_word(text, end, form) {
        signs += usize::from(b"=:".contains(&text[end]));
        end += 1;
        if end - start > MAX_VALUE_BYTES || (signs > MAX_INNER_SIGNS && form != Form::Variable) {
            return None;
        }
    }
    (end > start && !is_quote(text[start])).then_some(Value { range: start..end, form })
}

fn ends_word(text: &[u8], at: usize, form: Form) -> bool {
    let next = byte(text, at + 1);
    match byte(text, at) {
        // The next pair of a query, a connection string or compact JSON.
        b'&' | b';' | b',' if form != Form::Variable => {
            let name_end =
                run_end(text, at + 1, 32, |byte| is_word(byte) || b"-. ".contains(&byte));
            (name_end > at + 1 && byte(text, name_end) == b'=') || is_quote(next)
        }
        b'"' | b'\'' | b'`' => !next.is_ascii_alphanumeric(),
        b'\\' => is_quote(next) || ends_line(text, at),
        b'<' => next == b'/',
        other => other <= b' ',
    }
}
