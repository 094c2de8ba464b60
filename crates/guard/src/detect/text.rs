//! Small questions about bytes, which all the rules ask.

use std::ops::Range;

/// The byte at `at`, or NUL outside the text.
pub fn byte(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

/// The byte `distance` places before `at`, or NUL outside the text.
pub fn before(text: &[u8], at: usize, distance: usize) -> u8 {
    byte(text, at.wrapping_sub(distance))
}

/// The end of the run from `start` whose bytes pass `test`, cut at `limit` bytes.
pub fn run_end(text: &[u8], start: usize, limit: usize, test: impl Fn(u8) -> bool) -> usize {
    let rest = text.get(start..).unwrap_or_default();
    start + rest.iter().take(limit).take_while(|&&byte| test(byte)).count()
}

/// The start of the run up to `end` whose bytes pass `test`, cut at `limit` bytes.
pub fn run_start(text: &[u8], end: usize, limit: usize, test: impl Fn(u8) -> bool) -> usize {
    end - text[..end].iter().rev().take(limit).take_while(|&&byte| test(byte)).count()
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// In the standard alphabet, or its padding.
pub fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

/// Whether no letter or digit comes just before, other than the end of an escape such as `\n`.
pub fn starts_word(text: &[u8], at: usize) -> bool {
    let back = |distance| before(text, at, distance);
    let is_colour_code = || {
        let start = run_start(text, at - 1, 12, |byte| byte.is_ascii_digit() || byte == b';');
        before(text, start, 1) == b'['
    };
    !back(1).is_ascii_alphanumeric()
        || (back(2) == b'\\' && matches!(back(1), b'n' | b'r' | b't'))
        || (back(3) == b'%' && back(2).is_ascii_digit() && back(1).is_ascii_hexdigit())
        || (back(6) == b'\\' && back(5) == b'u')
        || (back(1) == b'm' && is_colour_code())
}

/// Leaves out the tail of an escape such as `\n` that a backward search has run into.
pub fn after_escape(text: &[u8], start: usize) -> usize {
    match (before(text, start, 1), byte(text, start)) {
        (b'\\', b'n' | b'r' | b't') => start + 1,
        (b'\\', b'u')
            if run_end(text, start + 1, 4, |byte| byte.is_ascii_hexdigit()) == start + 5 =>
        {
            start + 5
        }
        _ => start,
    }
}

pub fn trim(text: &[u8], range: Range<usize>) -> Range<usize> {
    let start = run_end(text, range.start, range.len(), |byte| byte.is_ascii_whitespace());
    start..run_start(text, range.end, range.end - start, |byte| byte.is_ascii_whitespace())
}

/// `word` is in lower case.
pub fn contains(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

/// The words of a name or a phrase: `awsAPIKey_2` has `aws`, `API`, `Key` and `2`.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start =
            run_end(text, at, usize::MAX, |byte| !is_letter(byte) && !byte.is_ascii_digit());
        let capitals = run_end(text, start, usize::MAX, |byte| byte.is_ascii_uppercase());
        at = if text.get(start)?.is_ascii_digit() {
            run_end(text, start, usize::MAX, |byte| byte.is_ascii_digit())
        } else if capitals > start + 1 && byte(text, capitals).is_ascii_lowercase() {
            capitals - 1
        } else {
            run_end(text, capitals, usize::MAX, |byte| {
                is_letter(byte) && !byte.is_ascii_uppercase()
            })
        };
        Some(&text[start..at])
    })
}

/// Words in lower case with white space between them, looked up whatever the ASCII case.
pub struct WordList {
    source: &'static str,
    sorted: std::sync::OnceLock<Vec<&'static [u8]>>,
}

impl WordList {
    pub const fn new(source: &'static str) -> Self {
        Self { source, sorted: std::sync::OnceLock::new() }
    }

    pub fn has(&self, word: impl AsRef<[u8]>) -> bool {
        let word = word.as_ref();
        let sorted = self.sorted.get_or_init(|| {
            let mut all: Vec<_> = self.source.split_whitespace().map(str::as_bytes).collect();
            all.sort_unstable_by_key(|word| (word.len(), *word));
            all
        });
        let lower = || word.iter().map(u8::to_ascii_lowercase);
        let compare = |known: &&[u8]| {
            known.len().cmp(&word.len()).then_with(|| known.iter().copied().cmp(lower()))
        };
        sorted.binary_search_by(compare).is_ok()
    }

    pub fn has_any_in(&self, text: &[u8]) -> bool {
        words(text).any(|word| self.has(word))
    }
}

/// Calls `with` on a short word in lower case, for a `match`. A longer word is passed as empty.
pub fn in_lower_case<T>(word: &[u8], with: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = [0; 20];
    let lower = buffer.get_mut(..word.len()).unwrap_or_default();
    lower.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
    with(lower)
}

/// The length of the line break at `at`, written out or escaped, or else 0.
pub fn line_break(text: &[u8], at: usize) -> usize {
    match text.get(at..).unwrap_or_default() {
        [b'\\', b'r', b'\\', b'n', ..] => 4,
        [b'\r', b'\n', ..] | [b'\\', b'n', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

pub fn ends_line(text: &[u8], at: usize) -> bool {
    at >= text.len() || line_break(text, at) > 0
}

/// For the patterns that are written in this module's source.
pub fn compile(pattern: &str, unicode: bool) -> regex::bytes::Regex {
    let built = regex::bytes::RegexBuilder::new(pattern).unicode(unicode).build();
    built.expect("the tests compile every built-in pattern")
}
