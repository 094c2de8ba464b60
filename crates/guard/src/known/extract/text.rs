//! From a file's bytes to text.

use zeroize::Zeroizing;

/// Also says whether the bytes were taken as Latin-1, for want of being Unicode.
pub(super) fn decode(bytes: &[u8]) -> (Zeroizing<String>, bool) {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    let (text, is_latin1) = match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0xff, 0, 1..=0xff, 0, ..] => {
            (utf16(rest, u16::from_le_bytes), false)
        }
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0xff, 0, 1..=0xff, ..] => {
            (utf16(rest, u16::from_be_bytes), false)
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => (text.to_owned(), false),
            Err(_) => (rest.iter().copied().map(char::from).collect(), true),
        },
    };
    (Zeroizing::new(text), is_latin1)
}

/// The lines that are not blank, trimmed, whichever way they end.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(trim).filter(|line| !line.is_empty())
}

/// Also takes off what editors and pasting leave: a stray byte order mark, a zero-width space.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|letter: char| {
        letter.is_whitespace() || "\u{feff}\u{200b}\x1a".contains(letter)
    })
}

/// Undoes backslash escapes, as dotenv libraries and Java properties do.
pub(super) fn unescape(text: &str) -> Zeroizing<String> {
    let mut plain = Zeroizing::new(String::with_capacity(text.len()));
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        let escaped = if letter == '\\' { letters.next() } else { None };
        match escaped {
            Some('n') => plain.push('\n'),
            Some('r') => plain.push('\r'),
            Some('t') => plain.push('\t'),
            Some('\n' | '\r') => letters = letters.as_str().trim_start().chars(),
            _ => plain.push(escaped.unwrap_or(letter)),
        }
    }
    plain
}
