//! International bank account numbers, by their country's length and their check digits.

use crate::detect::text::{byte, starts_word};
use crate::detect::{DataType, Scan};

/// The countries of each length.
const LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];
const SHORTEST: usize = LENGTHS[0].0;
const LONGEST: usize = LENGTHS[LENGTHS.len() - 1].0;

/// Two letters and two digits are at `start`.
pub fn iban(scan: &mut Scan, start: usize) {
    if let Some(end) = end(scan.text, start) {
        scan.add(start..end, DataType::Iban, "iban");
    }
}

fn end(text: &[u8], start: usize) -> Option<usize> {
    let head = text.get(start..start + SHORTEST)?;
    let is_gap = |byte: u8| byte == b' ' || byte == b'-';
    if !head.iter().all(|&byte| byte.is_ascii_alphanumeric() || is_gap(byte))
        || !starts_word(text, start)
    {
        return None;
    }
    let country = [head[0].to_ascii_uppercase(), head[1].to_ascii_uppercase()];
    let has_country = |codes: &str| codes.as_bytes().chunks(3).any(|code| code[..2] == country);
    let (length, _) = LENGTHS.iter().find(|(_, codes)| has_country(codes))?;

    let (mut values, mut at) = ([0; LONGEST], start);
    for value in &mut values[..*length] {
        at += usize::from(is_gap(byte(text, at)));
        *value = char::from(byte(text, at)).to_digit(36)?;
        at += 1;
    }
    values[..*length].rotate_left(4);
    let shift = |value: u32| if value < 10 { 10 } else { 100 };
    let remainder =
        values[..*length].iter().fold(0, |rest, &value| (rest * shift(value) + value) % 97);
    // A hash in lower case can start like one, and one in 97 of those would pass.
    let is_hash = text[start + 4..at].iter().any(u8::is_ascii_lowercase)
        && text[start..at].iter().all(u8::is_ascii_hexdigit);
    (remainder == 1 && !byte(text, at).is_ascii_alphanumeric() && !is_hash).then_some(at)
}
