//! The letter shift by which a text is most cheaply disguised.

pub fn byte(byte: u8) -> u8 {
    match byte.to_ascii_lowercase() {
        b'a'..=b'm' => byte + 13,
        b'n'..=b'z' => byte - 13,
        _ => byte,
    }
}

pub fn letter(letter: char) -> char {
    u8::try_from(letter).map_or(letter, |narrow| byte(narrow).into())
}
