//! Columns that are known by their header: CSV, TSV, Markdown, and tables lined up with spaces.

use std::ops::Range;

use super::{Form, Meaning, Value, judge};
use crate::detect::Scan;
use crate::detect::text::{byte, ends_line, line_break, run_end, run_start, trim};

const MAX_HEADER_BYTES: usize = 2048;
const MAX_ROW_BYTES: usize = 8192;
/// A rule, an empty line or a ragged row does not end a table, but more in a row do.
const MAX_ODD_ROWS: usize = 3;

/// Reads the table whose header holds `name`, if there is one. Returns how far it has looked.
pub fn find(scan: &mut Scan, name: Range<usize>) -> usize {
    let text = scan.text;
    let in_header = |byte: u8| {
        byte.is_ascii_alphanumeric() || !byte.is_ascii() || b" \t,;|_-./#\"'()%?*".contains(&byte)
    };
    // Most names are in code, which this settles at once.
    if !b",;|\t\" \r\n\\".contains(&byte(text, name.end)) {
        return name.end;
    }
    let end = run_end(text, name.end, MAX_HEADER_BYTES, in_header);
    if line_break(text, end) == 0
        || b",;(".contains(&text[end - 1])
            && !text[..end].ends_with(b",,")
            && byte(text, end + line_break(text, end)) == b' '
    {
        return end;
    }
    let header = run_start(text, name.start, MAX_HEADER_BYTES, in_header)..end;
    let Some(layout) = Layout::of(text, &header) else { return end };
    let mut cells = Vec::new();
    layout.split(text, header.start, false, &mut cells);
    let is_label =
        |cell: &Range<usize>| text[cell.clone()].iter().filter(|&&byte| byte == b' ').count() < 6;
    if cells.len() < 2 || !cells[1..].iter().all(is_label) {
        return end;
    }
    let columns: Vec<_> = cells.iter().map(|cell| Meaning::of(&text[cell.clone()])).collect();
    if columns.iter().all(Option::is_none) {
        return end;
    }

    let (mut at, mut last_row_end, mut odd_rows) = (end, end, 0);
    while odd_rows <= MAX_ODD_ROWS && line_break(text, at) > 0 {
        at = layout.split(text, at + line_break(text, at), true, &mut cells);
        // A table printed with an index has no header over that.
        let extra = usize::from(layout.delimiter == b' ' && cells.len() == columns.len() + 1);
        if cells.len() != columns.len() + extra {
            odd_rows += 1;
            continue;
        }
        (last_row_end, odd_rows) = (at, 0);
        for (cell, meaning) in cells[extra..].iter().zip(&columns) {
            let is_rule = text[cell.clone()].iter().all(|byte| b"-:=+".contains(byte));
            if let Some(meaning) = meaning.filter(|_| !is_rule) {
                judge(scan, meaning, Value { range: cell.clone(), form: Form::Delimited });
            }
        }
    }
    last_row_end
}

struct Layout {
    /// A space stands for two or more.
    delimiter: u8,
    /// The table is inside a string literal, where a line break is `\n`.
    is_escaped: bool,
}

impl Layout {
    fn of(text: &[u8], header: &Range<usize>) -> Option<Self> {
        let line =
            text[skip_line_number(text, header.start).min(header.end)..header.end].trim_ascii();
        let count = |wanted: &u8| line.iter().filter(|byte| *byte == wanted).count();
        let delimiter = *b",;\t|".iter().max_by_key(|delimiter| count(delimiter))?;
        let is_aligned = || line.windows(2).any(|pair| pair == b"  ");
        let delimiter =
            if count(&delimiter) > 0 { delimiter } else { is_aligned().then_some(b' ')? };
        // A list of arguments or of imports is indented, or has brackets.
        let is_code = b",;".contains(&delimiter)
            && (line.last() == Some(&delimiter) && line.contains(&b' ')
                || count(&b'(') != count(&b')')
                || line.windows(2).any(|pair| pair[1] == b'(' && pair[0] != b' '));
        (!is_code).then_some(Self { delimiter, is_escaped: text[header.end] == b'\\' })
    }

    /// Puts the cells of the row at `start` in `cells`, and returns where the row ends.
    fn split(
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
            if quotes_hide && text[start..].starts_with(quote) {
                let inner = start + quote.len();
                let closes =
                    |&at: &usize| text[at..].starts_with(quote) && ends_cell(at + quote.len());
                let reach = limit.min(inner + super::MAX_VALUE_BYTES);
                // With no closing quote nearby, this is no table.
                let Some(close) = (inner..reach).find(closes) else {
                    cells.clear();
                    return limit.min(reach);
                };
                end = close;
            }
            while !ends_cell(end) {
                end += 1;
            }
            let mut cell = trim(text, start..end);
            let content = &text[cell.clone()];
            if content.len() >= 2 * quote.len()
                && content.starts_with(quote)
                && content.ends_with(quote)
            {
                cell = trim(text, cell.start + quote.len()..cell.end - quote.len());
            }
            if !cell.is_empty() || self.delimiter != b' ' {
                cells.push(cell);
            }
            if ends_row(end) {
                return end;
            }
            at = end + 1;
        }
    }
}

/// Agents' tools show a file with numbered lines, as `cat -n` does.
fn skip_line_number(text: &[u8], start: usize) -> usize {
    let digits = run_end(text, start, 8, |byte| byte == b' ');
    let end = run_end(text, digits, 7, |byte| byte.is_ascii_digit());
    match &text[end..] {
        [b'\t', ..] if end > digits && digits > start => end + 1,
        [0xE2, 0x86, 0x92, ..] if end > digits => end + 3,
        _ => start,
    }
}
