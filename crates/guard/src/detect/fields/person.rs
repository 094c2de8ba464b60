//! Decides whether the value under a name such as `customer` or `address` is a person's.

use std::ops::Range;

use super::meaning::NamePart;
use super::value::{Form, Value};
use crate::detect::examples::is_stand_in;
use crate::detect::personal::has_street_word;
use crate::detect::text::{WordList, byte, contains, ends_line, is_quote, is_word, run_end, trim};

const MAX_NAME_BYTES: usize = 80;
const MAX_NAME_WORDS: usize = 6;
const MAX_ADDRESS_BYTES: usize = 200;

static PARTICLES: WordList = WordList::new(
    "de del della di da das do dos du la las le los van von der den ten ter bin ibn al el y zu",
);
/// Never a name, whatever the field.
static NOBODY: WordList = WordList::new(
    "string str text none null nil unknown anonymous name first last full optional required true false
     any test user admin default self value varchar field the n/a na",
);
/// Common in the names of things, teams and steps, and rare in people's.
static THINGS: WordList = WordList::new(include_str!("things.txt"));

pub fn name(text: &[u8], value: &Value, part: NamePart) -> Option<Range<usize>> {
    let start = value.range.start;
    let is_delimited = value.form == Form::Delimited;
    let limit = if is_delimited { value.range.end } else { text.len() }.min(start + MAX_NAME_BYTES);
    let line = text[start..limit].utf8_chunks().next()?.valid();
    let is_certain = is_delimited && part != NamePart::Possible;

    let (mut length, mut at, mut count) = (0, 0, 0);
    while count < MAX_NAME_WORDS {
        let in_word = |letter: char| letter.is_alphabetic() || "-'\u{2019}".contains(letter);
        let word =
            line[at..].split(|letter| !in_word(letter)).next()?.trim_end_matches(['\'', '-']);
        let mut end = at + word.len();
        if word.is_empty() || (count > 0 && line[end..].starts_with(['=', ':'])) {
            break;
        }
        if count == 0 || !PARTICLES.has(word) || word.starts_with(char::is_uppercase) {
            if !is_name_word(word, is_certain) {
                break;
            }
            if NOBODY.has(word) || (part != NamePart::Single && names_a_thing(word, part)) {
                return None;
            }
            count += 1;
            // An initial or a title.
            let is_short = word.chars().count() <= 2 || ["Mrs", "Prof"].contains(&word);
            end += usize::from(is_short && line[end..].starts_with('.'));
            length = end;
        }
        let gaps = [" ", if is_delimited && count == 1 { ", " } else { " " }];
        let Some(gap) = gaps.iter().find(|gap| line[end..].starts_with(*gap)) else { break };
        at = end + gap.len();
    }

    let end = start + length;
    let rest = &text[end..];
    let next_pair = run_end(rest, 1, 32, |byte| is_word(byte) || byte == b'.');
    let is_whole = (is_delimited && end == value.range.end)
        || rest.starts_with(b" <")
        || rest.starts_with(b" (")
        || !is_delimited
            && (ends_line(text, end)
                || (b",;|)]}&\t".contains(&rest[0]) || is_quote(rest[0]))
                || (b" .".contains(&rest[0])
                    && (count > 1 && part != NamePart::Possible || !is_word(byte(rest, 1))))
                || (rest[0] == b' ' && b"=:".contains(&byte(rest, next_pair))));
    let is_enough = count >= 2
        || part == NamePart::Single
        || (is_certain && !line.starts_with(char::is_lowercase));
    (count > 0 && length > 1 && is_whole && is_enough && value.form != Form::Spoken)
        .then_some(start..end)
}

/// Capitalised, as in `Anne-Marie`, `O'Neil` and `McKay`. Where the field leaves no doubt, any case.
fn is_name_word(word: &str, is_certain: bool) -> bool {
    let is_capitalised = |piece: &str| {
        let prefixes = ["Mc", "Mac", "De", "Di", "La", "Le", "Van"].iter();
        let mut stems = prefixes.filter_map(|prefix| piece.strip_prefix(prefix)).chain([piece]);
        stems.any(|stem| {
            let mut letters = stem.chars();
            letters.next().is_some_and(char::is_uppercase) && !letters.any(char::is_uppercase)
        })
    };
    let in_one_case =
        !word.chars().any(char::is_uppercase) || !word.chars().any(char::is_lowercase);
    word.split(['-', '\'', '\u{2019}']).all(|piece| is_capitalised(piece) || piece == "d")
        || (is_certain && in_one_case && word.starts_with(char::is_alphabetic))
}

fn names_a_thing(word: &str, part: NamePart) -> bool {
    const ENDINGS: [&str; 10] =
        ["ities", "tion", "tions", "sion", "ment", "ments", "ware", "less", "ability", "ology"];
    let singular = word.strip_suffix('s').unwrap_or(word);
    THINGS.has(word)
        || THINGS.has(singular)
        || (part == NamePart::Possible
            && word.len() > 7
            && ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

pub fn address(text: &[u8], value: &Value) -> Option<Range<usize>> {
    let Range { start, mut end } = value.range;
    if value.form != Form::Delimited {
        let starts_pair = |at: usize| {
            let name_end = run_end(text, at + 1, 32, is_word);
            b" &".contains(&text[at]) && name_end > at + 1 && b"=:".contains(&byte(text, name_end))
        };
        let stops =
            |&at: &usize| ends_line(text, at) || b"\"|;\t}".contains(&text[at]) || starts_pair(at);
        end = (start..start + MAX_ADDRESS_BYTES).find(stops)?;
        end -= usize::from(end > start && b",.\\".contains(&text[end - 1]));
    }
    let range = trim(text, start..end);
    let found = &text[range.clone()];
    let parts = || found.split(|byte| b" ,\n".contains(byte));
    let is_number = |part: &[u8]| part.first().is_some_and(u8::is_ascii_digit) && part.len() <= 7;
    let is_capitalised =
        |part: &[u8]| part.len() > 1 && (part[0].is_ascii_uppercase() || !part[0].is_ascii());
    let is_place = if value.form == Form::Delimited {
        has_street_word(found) || (parts().any(is_number) && parts().any(is_capitalised))
    } else {
        parts().any(is_number)
            && parts().next().is_some_and(|first| is_number(first) || is_capitalised(first))
            && parts().filter(|part| is_capitalised(part)).count() * 3 >= parts().count()
    };
    let is_technical = found.iter().any(|byte| b"@=_<>{}[]*$%".contains(byte))
        || contains(found, "::")
        || contains(found, "://");
    (is_place
        && found.contains(&b' ')
        && found.len() <= MAX_ADDRESS_BYTES
        && !is_technical
        && !is_stand_in(found)
        && value.form != Form::Spoken)
        .then_some(range)
}
