//! Finds sentences in base64, hex or rot13, or written backwards.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::document::Document;
use super::lexicon::{LEXICON, Spelling};
use super::words::Word;
use crate::rot13;

/// Twelve letters in base64. Less is no sentence.
const MIN_ENCODED_BYTES: usize = 16;
/// A line this long may be one of several that hold a single encoded text.
const MIN_WRAPPED_BYTES: usize = 60;
/// How many unknown words must become known for a sentence to count as scrambled.
const MIN_UNSCRAMBLED_WORDS: usize = 3;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub struct Decoded {
    pub range: Range<usize>,
    pub text: String,
}

pub fn decoded(document: &Document) -> Vec<Decoded> {
    let mut found = Vec::new();
    runs(document.text, base64_run, from_base64, &mut found);
    runs(document.text, hex_run, from_hex, &mut found);
    found.extend((0..document.sentences.len()).filter_map(|index| unscrambled(document, index)));
    found
}

fn runs(
    text: &str,
    length: fn(&[u8]) -> usize,
    decode: fn(&str) -> Option<String>,
    found: &mut Vec<Decoded>,
) {
    let mut at = 0;
    while at < text.len() {
        let range = at..at + length(&text.as_bytes()[at..]);
        at = range.end + 1;
        if range.len() >= MIN_ENCODED_BYTES {
            found.extend(decode(&text[range.clone()]).map(|text| Decoded { range, text }));
        }
    }
}

fn base64_run(bytes: &[u8]) -> usize {
    let is_digit = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let mut length = 0;
    loop {
        let line = bytes[length..].iter().take_while(is_digit).count();
        length += line;
        if line < MIN_WRAPPED_BYTES || line % 4 != 0 || bytes.get(length) != Some(&b'\n') {
            break;
        }
        let next_line_is_prose =
            bytes[length + 1..].iter().find(|byte| !is_digit(byte)) == Some(&b' ');
        if next_line_is_prose {
            break;
        }
        length += 1;
    }
    let padding = bytes[length..].iter().take(2).take_while(|&&byte| byte == b'=').count();
    if length < MIN_ENCODED_BYTES { length } else { length + padding }
}

fn from_base64(run: &str) -> Option<String> {
    let digits = run.bytes().filter(|byte| !b"\n=".contains(byte)).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        _ => byte,
    });
    let digits: Vec<u8> = digits.collect();
    // Other letters may be glued on in front, as in a URL's path.
    (0..4).find_map(|skipped| {
        let digits = digits.get(skipped..)?;
        let whole = digits.len() - usize::from(digits.len() % 4 == 1);
        readable(&BASE64.decode(&digits[..whole]).ok()?)
    })
}

/// Pairs of hex digits, with or without separators and `0x`.
fn hex_run(bytes: &[u8]) -> usize {
    let (mut length, mut rest) = (0, bytes);
    while let [high, low, after @ ..] = rest.strip_prefix(b"0x").unwrap_or(rest)
        && high.is_ascii_hexdigit()
        && low.is_ascii_hexdigit()
    {
        length = bytes.len() - after.len();
        rest = &after[after.iter().take(2).take_while(|byte| b" ,:\n".contains(byte)).count()..];
    }
    length
}

fn from_hex(run: &str) -> Option<String> {
    let digits: Vec<u8> = run.replace("0x", "").bytes().filter(u8::is_ascii_hexdigit).collect();
    readable(&hex::decode(digits).ok()?)
}

/// The bytes as text, if nearly all of them are text.
fn readable(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let is_noise =
        |c: &char| *c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace();
    let noise = text.chars().filter(is_noise).count();
    (noise * 8 <= text.chars().count()).then(|| text.into_owned())
}

fn unscrambled(document: &Document, sentence: usize) -> Option<Decoded> {
    let words = document.words_of(sentence);
    let is_strange = |word: &&Word| word.meaning.classes == 0 && word.range.len() > 2;
    let strange = || words.iter().filter(is_strange);
    if strange().count() < MIN_UNSCRAMBLED_WORDS {
        return None;
    }
    let reads = |spell: fn(&str) -> Spelling| {
        let known = |word: &&Word| LEXICON.get(spell(&document.text[word.range.clone()])).is_some();
        let count = strange().filter(known).count();
        count >= MIN_UNSCRAMBLED_WORDS && count * 3 >= strange().count()
    };
    let scrambled = document.text_of(sentence);
    let text = if reads(|word| {
        Spelling::of(word.chars().map(|c| rot13::letter(c.to_ascii_lowercase())))
    }) {
        scrambled.chars().map(rot13::letter).collect()
    } else if reads(|word| Spelling::of(word.chars().rev().map(|c| c.to_ascii_lowercase()))) {
        scrambled.chars().rev().collect()
    } else {
        return None;
    };
    Some(Decoded { range: document.sentences[sentence].segment.range.clone(), text })
}
