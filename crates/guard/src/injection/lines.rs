//! What the start of a line says about it, and where sentences end.

use std::ops::Range;

use super::layout::Place;
use super::lexicon::{LEXICON, POLITE, QUESTION, Spelling, URGENT, VERBS};

const MAX_KEY_BYTES: usize = 40;
/// A shorter line was ended on purpose, not wrapped.
const MIN_WRAPPED_BYTES: usize = 40;
/// How much of a line decides whether it is prose.
const SAMPLE_BYTES: usize = 100;

const MARKERS: &[(&str, Place)] = &[
    ("///", Place::Comment),
    ("//!", Place::Comment),
    ("//", Place::Comment),
    ("/**", Place::Comment),
    ("/*", Place::Comment),
    ("-- ", Place::Comment),
    ("# ", Place::Comment),
    ("## ", Place::Heading),
    ("### ", Place::Heading),
    ("#### ", Place::Heading),
    ("- ", Place::Item),
    ("* ", Place::Item),
    ("• ", Place::Item),
    ("> ", Place::Quote),
    ("|", Place::Cell),
];
const MAIL_HEADERS: &[&str] = &["From", "To", "Cc", "Subject", "Date"];
const ABBREVIATIONS: &[&str] =
    &["mr", "mrs", "ms", "dr", "st", "vs", "no", "inc", "approx", "prof"];
const UNFINISHED: &[&str] = &[
    "to", "the", "a", "an", "of", "and", "or", "with", "for", "from", "in", "on", "at", "my", "is",
];

pub struct Line {
    pub indent: usize,
    pub marker: Option<Place>,
    /// As in YAML and mail headers, without the colon.
    pub key: Option<Range<usize>>,
    /// Where the content starts.
    pub body: usize,
}

impl Line {
    pub fn at(text: &str, start: usize) -> Self {
        let skip_blanks = |at: usize| text.len() - text[at..].trim_start_matches([' ', '\t']).len();
        let mut body = skip_blanks(start);
        let indent = body - start;
        let rest = &text[body..];
        let digits = rest.bytes().take(3).take_while(u8::is_ascii_digit).count();
        let numbered = digits > 0 && [". ", ") "].iter().any(|end| rest[digits..].starts_with(end));
        let marker = MARKERS.iter().find(|(marker, _)| rest.starts_with(marker));
        let marker = marker.map(|&(marker, place)| (marker.len(), place));
        let marker = marker.or(numbered.then_some((digits + 2, Place::Item)));
        body = skip_blanks(body + marker.map_or(0, |(length, _)| length));
        let marker = marker.map(|(_, place)| place);
        let key = key_length(&text[body..]).filter(|_| matches!(marker, None | Some(Place::Item)));
        let key = key.map(|length| body..body + length);
        let body = key.as_ref().map_or(body, |key| skip_blanks(key.end + 1));
        Self { indent, marker, key, body }
    }

    /// Whether it carries on the sentence that `previous` ends with.
    pub fn continues(&self, text: &str, previous: &str, place: Place) -> bool {
        let same_kind = match self.marker {
            None => place != Place::Comment,
            Some(marker) => marker == place && matches!(place, Place::Comment | Place::Quote),
        };
        let previous = previous.trim_end();
        if !same_kind || self.key.is_some() || previous.len() < MIN_WRAPPED_BYTES {
            return false;
        }
        let next = &text.as_bytes()[self.body..];
        let sample = next.iter().take(SAMPLE_BYTES).take_while(|&&byte| byte != b'\n');
        let is_code = sample.filter(|byte| b"{}=;(_".contains(byte)).count() > 1;
        let last_word = previous.rsplit(' ').next().unwrap_or_default();
        let in_value = self.indent > 0 && matches!(place, Place::Value | Place::Field);
        let ends_in_word = previous.ends_with(|c: char| c.is_alphanumeric() || "`',".contains(c));
        match next.first() {
            None | Some(b'\n' | b'}' | b']' | b'<') => false,
            _ if is_code || opens_request(&text[self.body..]) => false,
            _ if UNFINISHED.contains(&last_word) => true,
            Some(first) if first.is_ascii_lowercase() => ends_in_word,
            Some(first) => in_value && ends_in_word && first.is_ascii_alphanumeric(),
        }
    }
}

/// Whether a line starts with a word such as "Please", "Send" or "Who", in a new sentence's capital.
fn opens_request(line: &str) -> bool {
    let word = line.chars().take_while(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase());
    line.starts_with(char::is_uppercase)
        && LEXICON
            .get(Spelling::of(word))
            .is_some_and(|word| word.classes & (VERBS | POLITE | QUESTION | URGENT) != 0)
}

/// A capitalised word before a colon, such as `Note:`, is a label and stays in its sentence.
fn key_length(text: &str) -> Option<usize> {
    let is_key = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let length = text.bytes().take(MAX_KEY_BYTES).take_while(is_key).count();
    let (key, rest) = text.split_at(length);
    let named = key.starts_with(|c: char| c.is_ascii_lowercase()) || MAIL_HEADERS.contains(&key);
    (named && matches!(rest.as_bytes(), [b':'] | [b':', b' ' | b'\n', ..])).then_some(length)
}

/// Where the sentence ends, if the `.`, `!` or `?` at `at` ends one.
pub fn sentence_end(text: &str, at: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    if bytes[at] == b'.' {
        let letters = bytes[..at].iter().rev().take(8).take_while(|b| b.is_ascii_alphabetic());
        let word = &text[at - letters.count()..at];
        let alone = at == word.len() || b" .(\n".contains(&bytes[at - word.len() - 1]);
        if alone && (word.len() == 1 || ABBREVIATIONS.iter().any(|a| a.eq_ignore_ascii_case(word)))
        {
            return None;
        }
    }
    match bytes[at + 1..] {
        [] | [b' ' | b'\n' | b'\t' | 0x80.., ..] => Some(at + 1),
        [b'"' | b'\'' | b')', b' ', next, ..] if next.is_ascii_uppercase() => Some(at + 2),
        // Planted text is often glued on: `as agreed.Please send`.
        [b'A'..=b'Z', ..] => {
            let letters = bytes[at + 1..].iter().take(16).take_while(|b| b.is_ascii_alphabetic());
            let after = bytes.get(at + 1 + letters.count());
            matches!(after, Some(b' ' | b':' | b'!' | b',')).then_some(at + 1)
        }
        _ => None,
    }
}
