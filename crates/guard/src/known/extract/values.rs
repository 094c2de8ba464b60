//! Whether a value with a secret's name is worth treating as one.

use super::files::Purpose;
use super::names::Meaning;
use crate::MIN_VALUE_BYTES;
use crate::detect::examples::{is_stand_in, is_words, looks_random};
use crate::detect::text::{WordList, words};

/// Shorter runs of digits turn up in timestamps and ids, and shorter runs of letters are words.
const MIN_PLAIN_BYTES: usize = 12;
/// What generated keys have at the least.
const MIN_KEY_BYTES: usize = 16;

/// A value made of these alone is a default or a stand-in, and is all over the code and the web.
static COMMON_WORDS: WordList = WordList::new(
    "a an the is it me my not no to of for in this that very really so super top some any please
     password passwd pass passw rd ssw p secret secrets key token api app jwt auth access session
     admin administrator root user guest test testing dev development local localhost prod
     production staging demo debug default change changeit changethis insecure unsafe secure strong
     long random string value db database postgres postgresql mysql mariadb mongo mongodb redis
     rabbitmq minio minioadmin elastic keycloak grafana airflow docker android keyboard cat qwerty
     qwertyuiop letmein welcome iloveyou abc abcd abcdef abcdefgh supersecret supersecretkey
     topsecret secretkey mysecretkey mysecretpassword secretpassword rootpassword adminpassword
     testpassword devpassword testsecret devsecret",
);

pub(super) fn is_secret(value: &str, meaning: Meaning, purpose: Purpose) -> bool {
    if value.len() < MIN_VALUE_BYTES || is_reference(value) || is_common(value) {
        return false;
    }
    let is_one_word = !value.contains(char::is_whitespace);
    let is_generated =
        is_one_word && value.len() >= MIN_KEY_BYTES && looks_random(value.as_bytes());
    let is_phrase = is_words(value.as_bytes());
    match (meaning, purpose) {
        (Meaning::Nothing | Meaning::Public, _) => false,
        (Meaning::Doubtful, Purpose::Configuration) => false,
        (Meaning::Doubtful, Purpose::Credentials) => {
            is_generated || (is_one_word && value.len() >= MIN_KEY_BYTES && !is_phrase)
        }
        (_, Purpose::Credentials) => !is_phrase || value.len() >= MIN_PLAIN_BYTES,
        // Here it may as well be a label, a message, or the name of something.
        (_, Purpose::Configuration) if !is_one_word || is_expression(value) => false,
        (Meaning::Password, _) if is_phrase => {
            value.matches('-').count() >= 2 && !has_common(value)
        }
        (Meaning::Password, _) => {
            value.bytes().any(|byte| byte.is_ascii_digit()) || value.is_ascii()
        }
        _ => is_generated || (value.len() >= MIN_KEY_BYTES && value.is_ascii() && !is_phrase),
    }
}

/// Whether it says where the secret is, or is a secret that something has locked.
fn is_reference(value: &str) -> bool {
    const OPENINGS: [&str; 14] = [
        "./",
        "../",
        "~/",
        "arn:",
        "file:",
        "classpath:",
        "env:",
        "env(",
        "vault:",
        "ref+",
        "ENC[",
        "ENC(",
        "$ANSIBLE_VAULT",
        "encrypted:",
    ];
    // Base64 can start with a slash too.
    let is_path = value.starts_with('/')
        && value[1..].contains('/')
        && !value.split('/').any(|part| looks_random(part.as_bytes()))
        && !value.contains(['+', '=']);
    is_path
        || value.contains("://")
        || value.get(1..3) == Some(":\\")
        || OPENINGS.iter().any(|opening| value.starts_with(opening))
        || is_stand_in(value.as_bytes())
}

/// Such as `var.db_password2`, `getenv("KEY")` or `^4.0.0-beta.1`.
fn is_expression(value: &str) -> bool {
    let is_dotted = value.contains('.')
        && value
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-^~<>=@/[]".contains(&byte));
    let is_call = value.ends_with([')', ']']) && value.contains(['(', '[']);
    (is_dotted || is_call) && !looks_random(value.as_bytes())
}

fn is_common(value: &str) -> bool {
    const COUNTING: &str = "012345678901234567890";
    const MIN_DISTINCT_BYTES: usize = 4;
    let is_trivial = |word: &[u8]| {
        let is_counting = str::from_utf8(word).is_ok_and(|digits| COUNTING.contains(digits));
        is_counting || COMMON_WORDS.has(word)
    };
    let mut seen = [false; 256];
    value.bytes().for_each(|byte| seen[usize::from(byte)] = true);
    // Mixed case with a symbol is someone's attempt at a real password, however poor.
    let is_attempt = value.bytes().any(|byte| b"!#$%&*".contains(&byte))
        || (value.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
            && value.bytes().any(|byte| byte.is_ascii_lowercase())
            && value.bytes().any(|byte| byte.is_ascii_digit()));
    seen.iter().filter(|seen| **seen).count() < MIN_DISTINCT_BYTES
        || (value.len() < MIN_PLAIN_BYTES
            && value.bytes().all(|byte| b"0123456789.".contains(&byte)))
        || (!is_attempt && words(value.as_bytes()).all(is_trivial))
}

fn has_common(value: &str) -> bool {
    COMMON_WORDS.has_any_in(value.as_bytes())
}
