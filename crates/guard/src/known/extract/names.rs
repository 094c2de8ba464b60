//! What the name of a variable or key says of its value.

use crate::detect::DataType;
use crate::detect::text::{WordList, words};

/// Longer than any real name. The line reader may offer a whole line of base64.
const MAX_NAME_BYTES: usize = 256;

static PASSWORDS: WordList = WordList::new("pass pw pwd psk requirepass masterauth");
static PASSWORD_ENDINGS: [&str; 3] = ["password", "passwd", "passphrase"];
static TOKEN_ENDINGS: [&str; 5] = ["token", "apikey", "accesskey", "secretkey", "privatekey"];
/// These often name something else.
static DOUBTFUL: WordList =
    WordList::new("key keys tokens secrets credential credentials creds salt pepper pat cookie");
/// Before `key`, these remove the doubt.
static KEY_QUALIFIERS: WordList = WordList::new(
    "api secret private access master encryption signing license licence client account app auth
     admin service shared storage subscription session jwt hmac deploy",
);
/// Before `key`, these settle it the other way.
static OTHER_KEYS: WordList =
    WordList::new("cache site primary foreign partition sort idempotency object routing host gpg");
/// After the secret word, these make the value a fact about a secret: `TOKEN_URL`, `keyId`.
static FACTS: WordList = WordList::new(
    "url uri endpoint host hostname domain port file filename path dir directory location name names
     id ids arn ref reference type kind format length size limit count max min header field param
     parameter prefix suffix label title text message hint description placeholder prompt error
     expiry expires expiration ttl timeout lifetime age time date at version algorithm alg method
     mode policy provider backend store manager engine class pattern regex scope scopes issuer
     audience user username email alias env var variable command cmd helper source region project
     fingerprint checksum digest sha address",
);
static NOT_SECRET: WordList = WordList::new("public publishable anon existing example sample");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Password,
    Secret,
    Token,
    /// Only a value that looks random is believed.
    Doubtful,
    /// Not even a value in a provider's format is a secret: it is an id, or meant to be public.
    Public,
    Nothing,
}

impl Meaning {
    pub fn of(name: &str) -> Self {
        if name.len() > MAX_NAME_BYTES {
            return Self::Nothing;
        }
        let (mut meaning, mut previous) = (Self::Nothing, &b""[..]);
        let mut is_public = false;
        for word in words(name.as_bytes()) {
            is_public |= NOT_SECRET.has(word);
            meaning = match Self::of_word(word, previous) {
                Self::Nothing if FACTS.has(word) => Self::Nothing,
                Self::Nothing => meaning,
                Self::Doubtful if meaning != Self::Nothing => meaning,
                Self::Doubtful if OTHER_KEYS.has(previous) => Self::Nothing,
                named => named,
            };
            previous = word;
        }
        let is = |word: &str| previous.eq_ignore_ascii_case(word.as_bytes());
        match meaning {
            // A front end's prefix does not make a password public; people misuse it.
            Self::Password | Self::Secret if !name.starts_with("existing") => meaning,
            _ if is_public || is("id") => Self::Public,
            Self::Nothing if is("auth") || is("authorization") || is("oauth") => Self::Token,
            _ => meaning,
        }
    }

    pub fn kind(self) -> DataType {
        match self {
            Self::Password | Self::Secret => DataType::Credential,
            _ => DataType::ApiKey,
        }
    }

    fn of_word(word: &[u8], previous: &[u8]) -> Self {
        let ends_with = |ending: &&str| {
            let start = word.len().checked_sub(ending.len());
            start.is_some_and(|start| word[start..].eq_ignore_ascii_case(ending.as_bytes()))
        };
        if PASSWORDS.has(word) || PASSWORD_ENDINGS.iter().any(ends_with) {
            Self::Password
        } else if ends_with(&"secret") {
            Self::Secret
        } else if TOKEN_ENDINGS.iter().any(ends_with)
            || (word.eq_ignore_ascii_case(b"key") && KEY_QUALIFIERS.has(previous))
        {
            Self::Token
        } else if DOUBTFUL.has(word) {
            Self::Doubtful
        } else {
            Self::Nothing
        }
    }
}
