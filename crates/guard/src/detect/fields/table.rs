//! Columns that are known by their header: CSV, TSV, Markdown, and tables lined up with spaces.

use std::ops::Range;

use super::row::{Layout, skip_line_number};
use super::{Form, Meaning, Value, judge};
use crate::detect::Scan;
use crate::detect::text::{before, byte, line_break, run_end, run_start};

const MAX_HEADER_BYTES: usize = 2048;
const MAX_LABEL_WORDS: usize = 6;
/// A rule, an empty line or a ragged row does not end a table, but more in a row do.
const MAX_ODD_ROWS: usize = 3;
/// How lines of code that have commas begin.
const STATEMENTS: [&str; 5] = ["/", "# ", "from ", "import ", "use "];

/// Reads the table whose header holds `name`, if there is one. Returns how far it has looked.
pub fn find(scan: &mut Scan, name: Range<usize>) -> usize {
    let text = scan.text;
    // Most names are in code, which this settles at once.
    if !b",;|\t\" \r\n\\".contains(&byte(text, name.end)) {
        return name.end;
    }
    let end = run_end(text, name.end, MAX_HEADER_BYTES, in_header);
    let Some((layout, columns)) = header(text, name.start, end) else { return end };

    let mut cells = Vec::new();
    let (mut at, mut last_row_end, mut odd_rows) = (end, end, 0);
    while odd_rows <= MAX_ODD_ROWS && line_break(text, at) > 0 {
        at = layout.split(text, at + line_break(text, at), true, &mut cells);
        let is_rule =
            |cell: &Range<usize>| text[cell.clone()].iter().all(|byte| b"-:=+ ".contains(byte));
        // A table printed with an index has no header over that.
        let extra = usize::from(layout.delimiter == b' ' && cells.len() == columns.len() + 1);
        if cells.len() != columns.len() + extra {
            // Prose has commas too, so the first row has to fit.
            if last_row_end == end && !cells.iter().all(is_rule) {
                break;
            }
            odd_rows += 1;
            continue;
        }
        (last_row_end, odd_rows) = (at, 0);
        for (cell, meaning) in cells[extra..].iter().zip(&columns) {
            if let Some(meaning) = meaning.filter(|_| !is_rule(cell)) {
                judge(scan, meaning, Value { range: cell.clone(), form: Form::Delimited });
            }
        }
    }
    last_row_end
}

/// The layout, and each column's meaning, if the line from around `name` to `end` is a header.
fn header(text: &[u8], name: usize, end: usize) -> Option<(Layout, Vec<Option<Meaning>>)> {
    // The endings of statements and sentences are the cheapest to rule out.
    let is_continued =
        matches!(text[..end], [.., b')' | b'"' | b'\'', b',' | b';'] | [.., b'(' | b'.']);
    (line_break(text, end) > 0 && !is_continued).then_some(())?;
    let start = run_start(text, name, MAX_HEADER_BYTES, in_header);
    let line = &text[skip_line_number(text, start).min(end)..end];
    let layout =
        Layout { delimiter: delimiter(line.trim_ascii())?, is_escaped: text[end] == b'\\' };
    // A list of arguments or of imports ends in its delimiter, or is indented and spaced.
    let is_list = match line.trim_ascii() {
        [.., b','] if layout.delimiter != b',' => true,
        _ if !b",;".contains(&layout.delimiter) => false,
        trimmed if trimmed.last() == Some(&layout.delimiter) => {
            line[0] == b' ' || line[0] == b'\t' || is_spaced(line)
        }
        _ => is_spaced(line) && (line[0] == b' ' || !b"\n\r\0".contains(&before(text, start, 1))),
    };
    if is_list {
        return None;
    }
    let mut cells = Vec::new();
    layout.split(text, start, false, &mut cells);
    // The first cell may begin with the end of a sentence, or with the quote of a string.
    let first = cells.first_mut()?;
    first.start = run_start(text, first.end, first.len(), |byte| byte != b'"' && byte != b'\'');
    let labels = || cells.iter().map(|cell| &text[cell.clone()]);
    if labels().filter(|label| label.iter().any(u8::is_ascii_alphabetic)).count() < 2
        || !labels().skip(1).all(is_label)
    {
        return None;
    }
    let is_code = labels()
        .next()
        .is_some_and(|first| STATEMENTS.iter().any(|word| first.starts_with(word.as_bytes())));
    let columns: Vec<_> =
        labels().map(|label| Meaning::of(label).filter(|_| is_label(label))).collect();
    (!is_code && columns.iter().any(Option::is_some)).then_some((layout, columns))
}

fn in_header(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || !byte.is_ascii()
        || matches!(byte, b' ' | b'\t' | b'"'..=b'%' | b'\''..=b'*' | b','..=b'/' | b';' | b'?' | b'_' | b'|')
}

fn delimiter(line: &[u8]) -> Option<u8> {
    let count = |wanted: u8| memchr::memchr_iter(wanted, line).count();
    match b",;\t|".map(|delimiter| (count(delimiter), delimiter)).into_iter().max()? {
        (0, _) => line.windows(2).any(|pair| pair == b"  ").then_some(b' '),
        (_, delimiter) => Some(delimiter),
    }
}

fn is_spaced(line: &[u8]) -> bool {
    line.windows(2).any(|pair| pair == b", " || pair == b"; ")
}

/// A few words, perhaps with a unit in brackets after a space.
fn is_label(cell: &[u8]) -> bool {
    let has_unit = cell.windows(2).any(|pair| pair == b" (") && cell.ends_with(b")");
    cell.split(|&byte| byte == b' ').count() <= MAX_LABEL_WORDS
        && (has_unit || !cell.iter().any(|byte| b"()".contains(byte)))
        && !matches!(cell, [b'\'' | b'/', ..] | [.., b'\''] | [b'#', b' ', ..])
}
