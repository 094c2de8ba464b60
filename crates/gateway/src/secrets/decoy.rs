//! Recognises decoys in header values. No I/O.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use stockade_policy::{DECLAW_DECOY, DECOY};
use zeroize::Zeroizing;

/// What the guest holds in place of a real value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoy {
    Secret,
    /// One that a refresh endpoint issued.
    Token(u64),
}

impl Decoy {
    pub fn parse(text: &str) -> Option<Self> {
        match DECOYS.iter().find_map(|decoy| text.strip_prefix(decoy))? {
            "" => Some(Self::Secret),
            rest => rest.strip_prefix(TOKEN_MARK)?.parse().ok().map(Self::Token),
        }
    }
}

impl fmt::Display for Decoy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret => formatter.write_str(DECOY),
            Self::Token(id) => write!(formatter, "{DECOY}{TOKEN_MARK}{id}"),
        }
    }
}

/// What the value of an auth header holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Credential {
    Nothing,
    Decoy(Decoy, Template),
    /// Basic auth with this user and no password.
    UserOnly(String),
    /// An AWS signature whose access key is the decoy.
    SignedWithDecoy,
    Other,
}

impl Credential {
    /// The decoy must be the whole credential. Beside other text it could be cover for someone else's key.
    pub fn read(value: &[u8]) -> Self {
        let Ok(value) = str::from_utf8(value.trim_ascii()) else { return Self::Other };
        let (scheme, rest) = match value.split_once(' ') {
            Some((scheme, rest)) if is_word(scheme) => (scheme, rest.trim_start()),
            _ => ("", value),
        };
        if value.is_empty()
            || ["bearer", "token", "basic"].iter().any(|word| value.eq_ignore_ascii_case(word))
        {
            return Self::Nothing;
        }
        if scheme.eq_ignore_ascii_case("basic") {
            return Self::read_basic(rest);
        }
        if scheme.starts_with("AWS4-") {
            let access_key =
                rest.strip_prefix("Credential=").and_then(|scope| scope.split('/').next());
            let is_ours = access_key.and_then(Decoy::parse) == Some(Decoy::Secret)
                && rest.matches("Credential=").count() == 1;
            return if is_ours { Self::SignedWithDecoy } else { Self::Other };
        }
        // As in `Token token="..."`.
        let labelled = rest
            .split_once('=')
            .filter(|(label, _)| is_word(label))
            .map_or(rest, |(_, inner)| inner);
        match (
            Decoy::parse(labelled.trim_matches('"')),
            value.split_once(labelled.trim_matches('"')),
        ) {
            (Some(decoy), Some((before, after))) => {
                Self::Decoy(decoy, Template::plain(before, after))
            }
            _ => Self::Other,
        }
    }

    fn read_basic(encoded: &str) -> Self {
        let Some(login) =
            ANY_PADDING.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok())
        else {
            return Self::Other;
        };
        // The decoy has a colon of its own, so `https://DECOY@host` arrives as a user and a password.
        let skip = DECOYS.iter().find(|decoy| login.starts_with(**decoy)).map_or(0, |it| it.len());
        let colon = login[skip..].find(':').map_or(login.len(), |at| skip + at);
        let (user, password) = (&login[..colon], login.get(colon + 1..).unwrap_or_default());
        match (Decoy::parse(user), Decoy::parse(password)) {
            _ if looks_like_key(user) || looks_like_key(password) => Self::Other,
            (_, Some(decoy)) => Self::Decoy(decoy, Template::basic_password(user)),
            (Some(decoy), None) => Self::Decoy(
                decoy,
                Template { before: String::new(), after: format!(":{password}"), is_basic: true },
            ),
            (None, None) if user.is_empty() && password.is_empty() => Self::Nothing,
            (None, None) if password.is_empty() => Self::UserOnly(user.to_owned()),
            (None, None) => Self::Other,
        }
    }
}

/// A header value with a gap for a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    before: String,
    after: String,
    /// The whole is then encoded as Basic auth.
    pub is_basic: bool,
}

impl Template {
    pub fn plain(before: &str, after: &str) -> Self {
        Self { before: before.to_owned(), after: after.to_owned(), is_basic: false }
    }

    pub fn basic_password(user: &str) -> Self {
        Self { before: format!("{user}:"), after: String::new(), is_basic: true }
    }

    pub fn fill(&self, value: &[u8]) -> Zeroizing<Vec<u8>> {
        let filled =
            Zeroizing::new([self.before.as_bytes(), value, self.after.as_bytes()].concat());
        if !self.is_basic {
            return filled;
        }
        let blob = Zeroizing::new(STANDARD.encode(&filled));
        Zeroizing::new([BASIC_PREFIX, blob.as_bytes()].concat())
    }
}

pub const DECOYS: [&str; 2] = [DECOY, DECLAW_DECOY];
pub const BASIC_PREFIX: &[u8] = b"Basic ";

/// Short enough for a scheme or a label, and too short for a key.
fn is_word(text: &str) -> bool {
    (1..=WORD_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Services take a key as either half of Basic auth, so the half beside the decoy must not be one.
fn looks_like_key(text: &str) -> bool {
    text.len() >= KEY_BYTES
        && text.bytes().any(|byte| byte.is_ascii_digit())
        && !text.contains('@')
        && Decoy::parse(text).is_none()
}

const TOKEN_MARK: &str = "-token-";
const WORD_BYTES: usize = 18;
const KEY_BYTES: usize = 24;
const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> String {
        text.replace('$', DECOY)
    }

    fn basic(login: &str) -> String {
        format!("Basic {}", STANDARD.encode(plain(login)))
    }

    #[test]
    fn a_decoy_is_replaced_where_it_stands() {
        let cases = [
            (plain("$"), plain("K")),
            (plain("Bearer $"), plain("Bearer K")),
            (plain("Token token=\"$\""), plain("Token token=\"K\"")),
            (plain("bearer $-token-7"), plain("bearer K")),
            (basic("me@example.test:$"), basic("me@example.test:K")),
            (basic("$:x-oauth-basic"), basic("K:x-oauth-basic")),
            (basic("$"), basic("K:")),
            (basic("me:$").trim_end_matches('=').to_owned(), basic("me:K")),
        ];
        for (sent, expected) in cases {
            let Credential::Decoy(_, template) = Credential::read(sent.as_bytes()) else {
                panic!("{sent}")
            };
            assert_eq!(*template.fill(b"K"), expected.as_bytes());
        }
    }

    #[test]
    fn a_decoy_is_no_cover_for_another_key() {
        let cases = [
            plain("Bearer canary"),
            plain("Bearer canary, $"),
            plain("Bearer $ canary"),
            plain("Bearer $canary"),
            plain("canary-0123456789abcdef0123 $"),
            plain("AWS4-HMAC-SHA256 Credential=CANARY/1/r/s/aws4_request"),
            plain("AWS4-HMAC-SHA256 Credential=$/1, Credential=CANARY/1"),
            plain("Basic ???"),
            basic("me:canary"),
            basic("canary-0123456789abcdef0123:$"),
            basic("$:canary-0123456789abcdef0123"),
        ];
        for sent in cases {
            assert_eq!(Credential::read(sent.as_bytes()), Credential::Other, "{sent}");
        }
    }

    #[test]
    fn the_remaining_forms_are_told_apart() {
        let read = |text: String| Credential::read(text.as_bytes());
        assert_eq!(read(plain("Bearer ")), Credential::Nothing);
        assert_eq!(read(basic("me:")), Credential::UserOnly("me".into()));
        assert_eq!(read(plain("AWS4-HMAC-SHA256 Credential=$/1/r/s")), Credential::SignedWithDecoy);
        assert_eq!(Decoy::parse(&Decoy::Token(7).to_string()), Some(Decoy::Token(7)));
    }
}
