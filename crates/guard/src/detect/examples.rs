//! Tells a value that could be a secret from one that only stands in for a secret.

use super::text::{WordList, contains, words};

/// Whether a value in a key's format is the kind that documentation shows.
pub fn is_example_key(value: &[u8]) -> bool {
    const MARKS: [&str; 7] = [
        "example",
        "xxxxxx",
        "placeholder",
        "redacted",
        "changeme",
        "yourapi",
        "000000000000000000",
    ];
    let mut parts = value.split(|byte| !byte.is_ascii_alphanumeric());
    MARKS.iter().any(|mark| contains(value, mark))
        || parts.any(|part| part == b"your" || part == b"YOUR")
}

/// Whether a value is a variable, a template, a mask or a word that means "fill this in".
pub fn is_stand_in(value: &[u8]) -> bool {
    static WORDS: WordList = WordList::new(
        "true false null none nil undefined empty unset yes required optional string str bytes text
         password passwd pass pwd passphrase secret token key apikey credential credentials value
         mypassword mypass mysecret yourpassword user username test testing todo tbd dummy fake
         sample hidden masked default foo bar baz foobar xxx xxxx xxxxx boolean number object
         include omit same-origin inherit bearer basic enabled disabled unknown invalid",
    );
    static PHRASE_WORDS: WordList = WordList::new("your my here insert replace enter change dummy");
    let is_variable = |name: &[u8]| {
        let in_one_case =
            !name.iter().any(u8::is_ascii_lowercase) || !name.iter().any(u8::is_ascii_digit);
        in_one_case && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.:".contains(byte))
    };
    let is_reference = match value {
        [] | [b'$', b'{' | b'(', ..] | [b'#' | b'%', b'{', ..] | [b'%', b'(', ..] => true,
        [b'{', .., b'}'] | [b'<', .., b'>'] | [b'[', .., b']'] | [b'%', .., b'%'] => true,
        [b'{', b'{' | b'%', ..] | [b'<', b'%', ..] | [b'%', _] | [b'_', b'_', .., b'_', b'_'] => {
            true
        }
        [b'$', name @ ..] => is_variable(name),
        _ => {
            value.starts_with(b"stockade:vault-managed")
                || value == b"vault-managed"
                || value.starts_with(b"os.environ/")
        }
    };
    is_reference
        || str::from_utf8(value)
            .is_ok_and(|text| text.chars().all(|mark| "*.xX#-_?\u{2022}\u{25CF}".contains(mark)))
        || ["...", "***", "$(", "${", "{{", "\u{2026}"].iter().any(|mark| contains(value, mark))
        || WORDS.has(value)
        || is_example_key(value)
        || (is_words(value) && PHRASE_WORDS.has_any_in(value))
}

/// Whether a value reads as words with no digits, like a name in a program.
pub fn is_words(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-. :/".contains(byte))
        && !looks_random(value)
}

/// Whether a value changes between cases and digits more often than any name does, or has no
/// breaks at all.
pub fn looks_random(value: &[u8]) -> bool {
    const LONGEST_WORD: usize = 18;
    const ENOUGH_TO_TELL: usize = 4;
    let (mut count, mut length, mut longest) = (0, 0, 0);
    for word in words(value) {
        (count, length, longest) = (count + 1, length + word.len(), longest.max(word.len()));
    }
    let separated = value.split(|byte| !byte.is_ascii_alphanumeric()).count();
    let changes = count - separated.min(count);
    longest > LONGEST_WORD || (changes >= ENOUGH_TO_TELL && length * 2 < count * 7)
}
