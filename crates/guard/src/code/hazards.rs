//! Keeps from the grammars, which are in C, the text that would make them overrun a buffer.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Language;

/// The Python grammar saves its open indents in a buffer that 384 can overrun. Python allows 100.
const MAX_INDENTS: usize = 256;
/// As the Python grammar counts it.
const TAB_WIDTH: usize = 8;

/// What to parse in place of `code`, with the same offsets. `None` if nothing will do.
pub(super) fn parsable(code: &str, language: Language) -> Option<Cow<'_, str>> {
    match language {
        Language::Shell => Some(with_ascii_ranges(code)),
        Language::Python => (indent_widths(code) <= MAX_INDENTS).then_some(code.into()),
        Language::JavaScript => Some(code.into()),
    }
}

/// Where `{1..9}` could go on, the shell grammar looks any character up in a table of 256.
fn with_ascii_ranges(code: &str) -> Cow<'_, str> {
    let mut plain = Cow::Borrowed(code);
    for (brace, _) in code.match_indices('{') {
        let rest = code[brace + 1..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        if let Some(next) = rest.chars().next().filter(|next| !next.is_ascii()) {
            let (at, length) = (code.len() - rest.len(), next.len_utf8());
            plain.to_mut().replace_range(at..at + length, &"_".repeat(length));
        }
    }
    plain
}

/// How many different ones there are, which bounds how many are open at once.
fn indent_widths(code: &str) -> usize {
    let (mut widths, mut width, mut below) = (HashSet::new(), 0, 0);
    // Backwards, because a backslash carries an indent on into the next line.
    for at in (0..code.len()).rev() {
        width = match code.as_bytes()[at..] {
            [b' ', ..] => width + 1,
            [b'\t', ..] => width + TAB_WIDTH,
            [b'\\', b'\n', ..] | [b'\\', b'\r', b'\n', ..] => below,
            [b'\r', b'\n', ..] => 0,
            [b'\n' | b'\r' | b'\x0c', ..] => {
                below = width;
                widths.insert(width);
                0
            }
            _ => 0,
        };
    }
    widths.len()
}

/// Reading past the table crashes only in some layouts of memory, so no parse can show this.
#[test]
fn only_what_could_continue_a_range_is_replaced() {
    assert_eq!(with_ascii_ranges("é {\u{31860}é {1é {1..2é {aé"), "é {____é {1__ {1..2__ {aé");
}
