//! How placeholders are spelled: `[API_KEY_REDACTED_1]`. No layer of a body escapes one but a form.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;

const MARK: &str = "_REDACTED_";
const MAX_LABEL_BYTES: usize = 40;
const MAX_DIGITS: usize = 10;
pub(super) const MAX_BYTES: usize = MAX_LABEL_BYTES + MARK.len() + MAX_DIGITS + "[]".len();

pub(super) fn numbered(label: &str, number: u32) -> String {
    format!("[{label}{MARK}{number}]")
}

/// For a value that is not kept, and so cannot be restored.
pub(super) fn unnumbered(label: &str) -> String {
    format!("[{label}_REDACTED]")
}

/// Everything in `text` that is spelled like a numbered placeholder.
pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static FINDER: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new(MARK));
    FINDER.find_iter(text).filter_map(|at| {
        let in_label = |byte: &&u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        let label = text[..at].iter().rev().take(MAX_LABEL_BYTES).take_while(in_label).count();
        let after = &text[at + MARK.len()..];
        let digits = after.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        let start = (at - label).checked_sub(1)?;
        (label > 0 && digits > 0 && text[start] == b'[' && after.get(digits) == Some(&b']'))
            .then_some(start..at + MARK.len() + digits + 1)
    })
}

/// The `API_KEY` of a placeholder that [`find`] found.
pub(super) fn label(placeholder: &str) -> &str {
    placeholder.rsplit_once(MARK).map_or(placeholder, |(start, _)| start).trim_start_matches('[')
}
