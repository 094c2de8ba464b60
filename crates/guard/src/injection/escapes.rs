//! Escapes that stand for one character: in strings, HTML, URLs and quoted-printable mail.
//! A terminal's colour codes stand for none.
//!
//! They are undone wherever they stand, because a model reads them wherever they stand.

use crate::escapes::Escaping;

/// The character, if any, and the bytes that its escape takes.
type Decoded = (Option<char>, usize);

/// JSON within JSON doubles its backslashes at each level. This many make four levels.
const MAX_BACKSLASHES: usize = 15;
const ESCAPE: char = '\u{1B}';
/// Two colours in RGB take 33.
const MAX_COLOUR_BYTES: usize = 48;
const MAX_ENTITY_BYTES: usize = 16;
/// As in `%2520`, where the percent sign is itself encoded.
const MAX_PERCENT_DEPTH: usize = 3;

pub fn may_start(c: char) -> bool {
    matches!(c, '\\' | '&' | '%' | '=')
}

pub fn decode(text: &str) -> Option<Decoded> {
    let decoded = one_character(text);
    match decoded {
        Some((Some(ESCAPE), length)) => Some((None, length + colour_length(&text[length..]))),
        _ => decoded,
    }
}

/// How much of `text`, which follows an `ESCAPE`, sets a terminal's colour or clears its line.
fn colour_length(text: &str) -> usize {
    let Some(code) = text.strip_prefix('[') else { return 0 };
    let is_setting = |byte: &u8| byte.is_ascii_digit() || *byte == b';';
    let settings = code.bytes().take(MAX_COLOUR_BYTES).take_while(is_setting).count();
    if code[settings..].starts_with(['m', 'K']) { settings + 2 } else { 0 }
}

fn one_character(text: &str) -> Option<Decoded> {
    match text.as_bytes() {
        [b'\\', ..] => backslash(text),
        [0x1B, ..] => Some((Some(ESCAPE), 1)),
        [b'&', ..] => entity(text),
        [b'%', ..] => percent(text),
        [b'=', b'\r', b'\n', next, ..] if next.is_ascii_lowercase() => Some((None, 3)),
        [b'\r', next, ..] if *next != b'\n' => Some((Some('\n'), 1)),
        _ => None,
    }
}

fn backslash(text: &str) -> Option<Decoded> {
    let slashes = text.bytes().take(MAX_BACKSLASHES).take_while(|&byte| byte == b'\\').count();
    let rest = &text[slashes..];
    let (c, length) = match rest.as_bytes().first()? {
        b'n' => (Some('\n'), 1),
        b't' => (Some('\t'), 1),
        b'r' => (None, 1),
        b'x' => (Some(char::from_u32(hex(rest, 1..3)?)?), 3),
        b'U' => (Some(char::from_u32(hex(rest, 1..9)?)?), 9),
        b'u' => utf16(rest, slashes)?,
        // After an even number the quote closes its string, and is no part of the escape.
        &kept @ (b'"' | b'\'' | b'/' | b' ') if slashes % 2 == 1 => (Some(char::from(kept)), 1),
        // YAML folds a long string this way.
        b'\n' if slashes == 1 && rest.starts_with("\n ") => {
            (None, rest.len() - rest[1..].trim_start_matches(' ').len())
        }
        _ if slashes > 1 => return Some((Some('\\'), 2)),
        _ => return None,
    };
    Some((c, slashes + length))
}

fn utf16(text: &str, slashes: usize) -> Option<Decoded> {
    let first = hex(text, 1..5)?;
    if let Some(c) = char::from_u32(first) {
        return Some((Some(c), 5));
    }
    let second = text.get(5 + slashes..).filter(|rest| rest.starts_with('u'))?;
    let units = [first, hex(second, 1..5)?].map(|unit| unit as u16);
    Some((Some(char::decode_utf16(units).next()?.ok()?), 10 + slashes))
}

fn hex(text: &str, digits: std::ops::Range<usize>) -> Option<u32> {
    text.get(digits)?
        .chars()
        .try_fold(0, |value: u32, digit| Some(value << 4 | digit.to_digit(16)?))
}

fn entity(text: &str) -> Option<Decoded> {
    if let Ok(Some(reading)) = Escaping::Html.read(text.as_bytes()) {
        return Some((str::from_utf8(reading.text()).ok()?.chars().next(), reading.consumed));
    }
    let end = text.bytes().take(MAX_ENTITY_BYTES).position(|byte| byte == b';')?;
    let c = match &text[1..end] {
        "ldquo" | "rdquo" => '"',
        "lsquo" | "rsquo" => '\'',
        "nbsp" | "ensp" | "emsp" | "thinsp" => ' ',
        "ndash" | "mdash" => '-',
        "shy" | "zwj" | "zwnj" | "lrm" | "rlm" | "ZeroWidthSpace" => '\u{200B}',
        _ => return None,
    };
    Some((Some(c), end + 1))
}

fn percent(text: &str) -> Option<Decoded> {
    let mut bytes = [0; 4];
    let mut length = 0;
    for count in 1..=bytes.len() {
        let mut digits = text.get(length..)?.strip_prefix('%')?;
        for _ in 1..MAX_PERCENT_DEPTH {
            digits = digits.strip_prefix("25").filter(|d| hex(d, 0..2).is_some()).unwrap_or(digits);
        }
        bytes[count - 1] = hex(digits, 0..2)? as u8;
        length = text.len() - digits.len() + 2;
        if let Ok(decoded) = str::from_utf8(&bytes[..count]) {
            // `%02d` is a format, not a control character.
            let c = decoded.chars().next().filter(|c| !c.is_control() || c.is_whitespace())?;
            return Some((Some(c), length));
        }
    }
    None
}
