//! Decides whether the value under a secret's name is a secret, or code, prose or a stand-in.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::value::{Form, Value, unquoted};
use crate::detect::examples::{is_stand_in, is_words, looks_random};
use crate::detect::text::{
    WordList, before, byte, contains, ends_line, is_blank, is_word, run_end, run_start, words,
};

const MIN_PASSWORD_BYTES: usize = 4;
/// For a password that has only its name to vouch for it, in what may be code or prose.
const MIN_BARE_PASSWORD_BYTES: usize = 6;
const MIN_KEY_BYTES: usize = 8;
const MIN_UNCERTAIN_KEY_BYTES: usize = 20;

/// A value with these words names or describes a secret.
static NAMING: WordList = WordList::new(
    "password passwords passwd pass pwd passphrase secret secrets token key credential credentials auth",
);

pub fn password(text: &[u8], value: &Value) -> Option<Range<usize>> {
    let range = extent(text, value)?;
    let found = &text[range.clone()];
    let has = |test: fn(&u8) -> bool| found.iter().any(test);
    let is_secret = match value.form {
        Form::Variable => true,
        Form::Delimited if has(|byte| *byte == b' ') => is_passphrase(found),
        // A translation of the word is capitalised, or in another script.
        Form::Delimited => {
            let is_label = found[0].is_ascii_uppercase()
                && found[1..].iter().all(|byte| byte.is_ascii_lowercase() || !byte.is_ascii());
            has(u8::is_ascii_alphanumeric)
                && !is_label
                && !(is_words(found) && NAMING.has_any_in(found))
        }
        _ if found.len() < MIN_BARE_PASSWORD_BYTES => false,
        Form::Spoken => {
            has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) && !is_code(text, &range)
        }
        Form::Bare if is_words(found) => is_plain_setting(text, &range),
        // In a comment, `secret: OAuth2 client secret` goes on with words.
        Form::Bare if before(text, range.start, 2) == b':' && is_described(text, range.end) => {
            false
        }
        Form::Bare => has(u8::is_ascii_alphanumeric) && !is_code(text, &range),
    };
    (is_secret && found.len() >= MIN_PASSWORD_BYTES).then_some(range)
}

pub fn key(text: &[u8], value: &Value, certain: bool) -> Option<Range<usize>> {
    let range = extent(text, value)?;
    let found = &text[range.clone()];
    let in_key = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+/=.:~|%".contains(byte);
    let has_digits =
        found.iter().any(u8::is_ascii_digit) && found.iter().any(u8::is_ascii_alphabetic);
    let is_secret = match (value.form, certain) {
        (Form::Variable, true) => true,
        (Form::Variable, false) => found.len() >= 2 * MIN_KEY_BYTES && has_digits,
        (Form::Delimited, true) => !found.contains(&b' ') && (has_digits || looks_random(found)),
        (Form::Bare, true) => found.iter().all(in_key) && (has_digits || looks_random(found)),
        _ => {
            found.len() >= MIN_UNCERTAIN_KEY_BYTES
                && found.iter().all(in_key)
                && has_digits
                && looks_random(found)
                && !is_uuid(found)
        }
    };
    let may_be_code = matches!(value.form, Form::Bare | Form::Spoken);
    (is_secret && found.len() >= MIN_KEY_BYTES && !(may_be_code && is_code(text, &range)))
        .then_some(range)
}

/// What follows the scheme, if there is one.
pub fn authorization(text: &[u8], value: &Value) -> Option<Range<usize>> {
    static SCHEMES: WordList =
        WordList::new("bearer basic token bot apikey api-key key oauth ssws");
    let Range { start, end } = value.range;
    let scheme_end =
        run_end(text, start, end - start, |byte| byte.is_ascii_alphabetic() || byte == b'-');
    let has_scheme = byte(text, scheme_end) == b' ' && SCHEMES.has(&text[start..scheme_end]);
    let mut rest = value.clone();
    if has_scheme {
        rest = unquoted(text, scheme_end + 1, Form::Bare)?;
    }
    let range = extent(text, &rest)?;
    let login =
        STANDARD.decode(&text[range.clone()]).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    match login.as_ref().and_then(|login| Some((login, login.split_once(':')?.1))) {
        Some((login, password)) => (!contains(login.as_bytes(), "vault-managed")
            && (password.is_empty() || !is_stand_in(password.as_bytes())))
        .then_some(range),
        None => key(text, &rest, has_scheme),
    }
}

/// The value without the syntax around it, unless it is a stand-in, a path or a URL.
fn extent(text: &[u8], value: &Value) -> Option<Range<usize>> {
    let Range { start, mut end } = value.range;
    if value.form != Form::Delimited {
        let whole = &text[start..end];
        let trailing: &[u8] = match value.form {
            _ if is_stand_in(whole) => return None,
            Form::Variable => b";",
            Form::Spoken => b",;.)",
            _ if whole.iter().any(|byte| b"({[".contains(byte)) => b",;",
            _ => b",;)}]",
        };
        end = run_start(text, end, end - start, |byte| trailing.contains(&byte));
    }
    let found = &text[start..end];
    let is_path = match found {
        [b'/', rest @ ..] => rest.contains(&b'/') && !looks_random(found),
        [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] | [b'-', b'-', ..] | [b'`', ..] => true,
        _ => [".json", ".pem", ".txt", ".key"]
            .iter()
            .any(|ending| found.ends_with(ending.as_bytes())),
    };
    (!is_path && !is_stand_in(found) && !contains(found, "://")).then_some(start..end)
}

/// Several words in lower case that say nothing about passwords, unlike a prompt or a message.
fn is_passphrase(value: &[u8]) -> bool {
    static SENTENCE: WordList =
        WordList::new("the a an to of for is not be must or and in de du if no");
    let is_mixed = |word: &[u8]| {
        word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic)
    };
    let parts = || value.split(|&byte| byte == b' ');
    let is_plain =
        parts().count() >= 3 && value.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b' ');
    (is_plain || parts().any(is_mixed))
        && !parts().any(|word| word.is_empty() || SENTENCE.has(word))
        && !NAMING.has_any_in(value)
}

/// Whether an unquoted value is an expression or a type.
fn is_code(text: &[u8], range: &Range<usize>) -> bool {
    let value = &text[range.clone()];
    let start = run_end(value, 0, 2, |byte| b"&*!:([<{-".contains(&byte));
    let path_end = run_end(value, start, usize::MAX, |byte| is_word(byte) || b".:".contains(&byte));
    let (path, rest) = (&value[start..path_end], &value[path_end..]);
    match path {
        [] => return start > 0,
        [b'0', b'x' | b'b', ..] => return path.len() < MIN_UNCERTAIN_KEY_BYTES,
        [b'0'..=b'9', ..] => return false,
        _ => {}
    }
    let is_name = words(path).all(|word| !word[0].is_ascii_digit() || word.len() <= 3)
        && (!looks_random(path) || NAMING.has_any_in(path) || matches!(rest, [b'(', ..]));
    let has_symbols = rest.iter().any(|byte| b"#%^~@$".contains(byte));
    let in_statement =
        b",;)".contains(&byte(text, range.end)) && before(text, range.start, 1) == b' ';
    // `s3_secret_key` is a variable, and `my_secret_123` is a weak password.
    let names_secret = NAMING.has_any_in(path) && !path.last().is_some_and(u8::is_ascii_digit);
    is_name
        && !has_symbols
        && match rest {
            [] => {
                start > 0
                    || path[0] == b'_'
                    || in_statement
                    || names_secret
                    || path.contains(&b'.')
                    || is_words(path)
            }
            [b'(' | b'[' | b'<' | b'{', ..] | [b'!', b'(' | b'[', ..] => true,
            [b'-', b'>', ..] | [b'?', b'.', ..] => true,
            [b',' | b')' | b']' | b'>' | b'|' | b'=' | b'}', ..] | [b'?'] => {
                start > 0 || is_words(path)
            }
            _ => false,
        }
}

/// `password: sunshine` on a line of its own, or `password=sunshine` in a URL or a connection string.
fn is_plain_setting(text: &[u8], range: &Range<usize>) -> bool {
    let value = &text[range.clone()];
    let line_ends = ends_line(text, run_end(text, range.end, 8, is_blank));
    let is_setting = match (before(text, range.start, 2), before(text, range.start, 1)) {
        (b':', b' ') => line_ends && value[0].is_ascii_lowercase(),
        (b':', b'-') => true,
        (_, b'=') => line_ends || b"&; ".contains(&byte(text, range.end)),
        _ => false,
    };
    let is_word = value.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'-');
    is_setting && is_word && !NAMING.has_any_in(value)
}

fn is_uuid(value: &[u8]) -> bool {
    value.split(|&byte| byte == b'-').map(<[u8]>::len).eq([8, 4, 4, 4, 12])
}

fn is_described(text: &[u8], end: usize) -> bool {
    let phrase =
        &text[end..run_end(text, end, 32, |byte| byte.is_ascii_lowercase() || byte == b' ')];
    !b"=:".contains(&byte(text, end + phrase.len()))
        && words(phrase).take(2).any(|word| NAMING.has(word))
}
