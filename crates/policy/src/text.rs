//! Undoes what editors and clipboards do to text.

/// Decodes a file saved as UTF-8 or UTF-16, with or without a byte order mark.
///
/// Bytes of another encoding become U+FFFD. That is harmless in a comment; in a value, the reader
/// reports it with its line.
pub fn decode_text(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units = pairs.iter().copied().map(unit).chain(rest.iter().map(|_| 0xfffd));
        char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes {
        // With no mark, the zero half of the first ASCII character gives the order away.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Drops the byte order mark and DOS end-of-file mark, and ends every line with LF.
pub(crate) fn normalise(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Drops the spaces, invisible characters and quotes that come along with a pasted value.
pub(crate) fn trim_pasted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c) || is_quote(c))
}

/// The ASCII character that a full-width one stands for. Others are kept.
pub(crate) fn narrow(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(character as u32 - 0xfee0).unwrap_or(character),
        _ => character,
    }
}

/// Names the look-alike character that is the likely cause of a syntax error on this line.
pub(crate) fn look_alike(line: &str) -> Option<String> {
    let code = line.split('#').next().unwrap_or(line);
    code.chars().find_map(|character| {
        let (what, fix) = match character {
            _ if character.is_ascii() => return None,
            char::REPLACEMENT_CHARACTER => return Some(NOT_UNICODE.into()),
            _ if is_quote(character) => {
                ("a typographic (smart) quote", "type a straight \" instead")
            }
            _ if character.is_whitespace() => {
                ("a non-breaking space", "type a plain space instead")
            }
            _ if is_invisible(character) => ("an invisible character", "delete it"),
            _ => return None,
        };
        Some(format!("this line has {what}, U+{:04X}; {fix}", u32::from(character)))
    })
}

fn is_quote(character: char) -> bool {
    matches!(character, '"' | '\'' | '`' | '\u{2018}'..='\u{201f}' | '«' | '»')
}

fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

pub(crate) const NOT_UNICODE: &str =
    "this line has bytes that are neither UTF-8 nor UTF-16; save the file as UTF-8";
