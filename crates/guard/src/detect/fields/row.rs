//! Cuts a table's row into cells, keeping their places in the text.

use std::ops::Range;

use crate::detect::text::{byte, ends_line, run_end, trim};

const MAX_ROW_BYTES: usize = 8192;

pub struct Layout {
    /// A space stands for two or more.
    pub delimiter: u8,
    /// The table is inside a string literal, where a line break is `\n`.
    pub is_escaped: bool,
}

impl Layout {
    /// Puts the cells of the row at `start` in `cells`, and returns where the row ends.
    /// A header's quotes hide nothing, since the first may be that of a string around the table.
    pub fn split(
        &self,
        text: &[u8],
        start: usize,
        quotes_hide: bool,
        cells: &mut Vec<Range<usize>>,
    ) -> usize {
        let quote: &[u8] = if self.is_escaped { b"\\\"" } else { b"\"" };
        let limit = text.len().min(start + MAX_ROW_BYTES);
        let ends_row = |at: usize| {
            at >= limit
                || match text[at] {
                    b'\\' => self.is_escaped && ends_line(text, at),
                    b'"' => self.is_escaped && quotes_hide && text[at - 1] != b'\\',
                    other => other == b'\n' || other == b'\r',
                }
        };
        let ends_cell = |at: usize| {
            ends_row(at)
                || (text[at] == self.delimiter
                    && (self.delimiter != b' ' || byte(text, at + 1) == b' '))
        };
        cells.clear();
        let mut at = skip_line_number(text, start).min(limit);
        loop {
            let start = run_end(text, at, limit - at, |byte| byte == b' ');
            let mut end = start;
            if quotes_hide && text[start..limit].starts_with(quote) {
                end = closing_quote(&text[..limit], start + quote.len(), quote).unwrap_or(start);
            }
            while !ends_cell(end) {
                end += 1;
            }
            let mut cell = trim(text, start..end);
            let inner =
                text[cell.clone()].strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
            if inner.is_some() {
                cell = trim(text, cell.start + quote.len()..cell.end - quote.len());
            }
            if !cell.is_empty() || self.delimiter != b' ' {
                cells.push(cell);
            }
            if ends_row(end) {
                // A cell that the limit has cut could end inside a character.
                if end == limit && limit < text.len() {
                    cells.clear();
                }
                return end;
            }
            at = end + 1;
        }
    }
}

/// Agents' tools show a file with numbered lines, as `cat -n` does.
pub fn skip_line_number(text: &[u8], start: usize) -> usize {
    let digits = run_end(text, start, 8, |byte| byte == b' ');
    let end = run_end(text, digits, 7, |byte| byte.is_ascii_digit());
    match &text[end..] {
        [b'\t', ..] if end > digits && digits > start => end + 1,
        [0xE2, 0x86, 0x92, ..] if end > digits => end + 3,
        _ => start,
    }
}

/// A doubled quote stands for itself.
fn closing_quote(text: &[u8], mut at: usize, quote: &[u8]) -> Option<usize> {
    loop {
        at += memchr::memmem::find(&text[at..], quote)?;
        if !text[at + quote.len()..].starts_with(quote) {
            return Some(at);
        }
        at += 2 * quote.len();
    }
}
