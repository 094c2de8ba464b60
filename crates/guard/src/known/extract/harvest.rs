//! Judges names with values, and looks inside values for URLs, settings, JSON and base64.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::documents::{self, Syntax};
use super::files::Purpose;
use super::names::Meaning;
use super::{Extracted, private_keys, text, values};
use crate::MIN_VALUE_BYTES;
use crate::detect::{DataType, Detector, Settings, key_formats};
use crate::escapes::Escaping;
use crate::known::MAX_VALUES;

/// A password, in a URL, in JSON, in base64, in a Kubernetes secret.
const MAX_NESTING: usize = 4;
/// No provider's key is shorter.
const MIN_KEY_BYTES: usize = 16;

pub(super) struct Harvest<'a> {
    purpose: Purpose,
    /// The whole file.
    source: &'a str,
    detector: Detector,
    nesting: usize,
    found: Vec<Extracted>,
    /// Hashes, so that no more copies are made.
    hasher: RandomState,
    seen: HashSet<u64>,
    /// The values of user, database and host names. A password that repeats one is no secret.
    identifiers: HashSet<u64>,
}

impl<'a> Harvest<'a> {
    pub fn new(purpose: Purpose, source: &'a str) -> Self {
        Self {
            purpose,
            source,
            detector: Detector::new(Settings {
                types: vec![DataType::ApiKey],
                ..Settings::default()
            }),
            nesting: 0,
            found: Vec::new(),
            hasher: RandomState::new(),
            seen: HashSet::new(),
            identifiers: HashSet::new(),
        }
    }

    pub fn pair(&mut self, name: &str, value: &str) {
        if value.len() >= MIN_VALUE_BYTES {
            self.judge(name, Meaning::of(name), value);
        }
    }

    pub fn judge(&mut self, name: &str, meaning: Meaning, value: &str) {
        let value = text::trim(value);
        if value.len() < MIN_VALUE_BYTES || self.nesting == MAX_NESTING {
            return;
        }
        self.nesting += 1;
        if !self.is_container(name, meaning, value) {
            self.judge_plain(name, meaning, value);
        }
        self.nesting -= 1;
    }

    pub fn private_keys(&mut self, name: &str, text: &str) {
        for value in private_keys::values(text) {
            self.add(name, DataType::PrivateKey, &value);
        }
    }

    pub fn finish(self) -> Vec<Extracted> {
        let Self { mut found, identifiers, hasher, .. } = self;
        found.retain(|secret| !identifiers.contains(&hasher.hash_one(secret.value.as_slice())));
        found
    }

    /// Whether the value only holds other things, which have now been judged.
    fn is_container(&mut self, name: &str, meaning: Meaning, value: &str) -> bool {
        if value.starts_with(['{', '[']) && documents::parse(Syntax::Json, value, self).is_some() {
            return true;
        }
        if value.contains("-----BEGIN ") {
            self.private_keys(name, value);
            self.private_keys(name, &text::unescape(value));
            return true;
        }
        let mut words = value.split_whitespace().rev();
        if let (Some(token), Some(scheme)) = (words.next(), words.next())
            && ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
            && (meaning == Meaning::Token || words.any(|word| Meaning::of(word) == Meaning::Token))
        {
            self.judge(name, Meaning::Token, token);
            return true;
        }
        false
    }

    fn judge_plain(&mut self, name: &str, meaning: Meaning, value: &str) {
        self.url_passwords(name, value);
        if meaning == Meaning::Public {
            return;
        }
        if value.len() >= MIN_KEY_BYTES {
            for span in self.detector.find(value, None) {
                if key_formats().any(|(rule, _)| rule == span.rule) {
                    self.add(name, span.kind, &value[span.start..span.end]);
                }
            }
        }
        let is_secret = value != name && values::is_secret(value, meaning, self.purpose);
        let decoded = base64_text(value);
        if is_secret {
            let is_key = decoded.as_ref().is_some_and(|text| text.contains("PRIVATE KEY-----"));
            self.add(name, if is_key { DataType::PrivateKey } else { meaning.kind() }, value);
        } else if meaning == Meaning::Nothing {
            self.note_identifier(name, value);
        }
        match &decoded {
            // Docker's, npm's and HTTP's `user:password`.
            Some(login)
                if is_secret && login.contains(':') && !login.contains(['{', '/', '\n']) =>
            {
                let password = login.split_once(':').map_or("", |(_, password)| password);
                self.judge(name, Meaning::Password, password);
            }
            Some(decoded) => self.judge(name, meaning, decoded),
            None => self.settings(value, is_secret),
        }
    }

    /// Only the password: the model still needs the user, the host and the database.
    fn url_passwords(&mut self, name: &str, value: &str) {
        for (user, password) in value.split_whitespace().flat_map(logins) {
            if !["x-oauth-basic", user].contains(&password)
                && values::is_secret(password, Meaning::Password, Purpose::Credentials)
            {
                self.add(name, DataType::Credential, password);
                self.add(name, DataType::Credential, &percent_decoded(password));
            }
        }
    }

    /// A connection string, a URL's query, a command line or a whole file in one value.
    fn settings(&mut self, value: &str, is_secret: bool) {
        if is_secret && !value.contains([';', ' ', '\n']) {
            return;
        }
        let separators: &[char] =
            if value.contains("://") { &[';', ' ', '\n', '?', '&'] } else { &[';', ' ', '\n'] };
        for (name, value) in value.split(separators).filter_map(|part| part.split_once('=')) {
            self.pair(name.trim_start_matches('-'), value.trim_matches(['"', '\'']));
        }
    }

    fn note_identifier(&mut self, name: &str, value: &str) {
        let name = name.to_ascii_lowercase();
        let endings = ["user", "username", "db", "database", "db_name", "host"];
        // A token may serve as the user name.
        if endings.iter().any(|ending| name.ends_with(ending)) && value.len() < 2 * MIN_KEY_BYTES {
            self.identifiers.insert(self.hasher.hash_one(value.as_bytes()));
        }
    }

    fn add(&mut self, name: &str, kind: DataType, value: &str) {
        // One more than the index takes, so that it reports the excess.
        if value.len() < MIN_VALUE_BYTES
            || self.found.len() > MAX_VALUES
            || !self.seen.insert(self.hasher.hash_one(value))
        {
            return;
        }
        let extracted = |value: &str| Extracted {
            value: Zeroizing::new(value.into()),
            kind: kind.clone(),
            name: name.into(),
        };
        self.found.push(extracted(value));
        // YAML and CSV escape a quote by doubling it, which the matcher does not undo.
        for (quote, doubled) in [('\'', "''"), ('"', "\"\"")] {
            if value.contains(quote) && self.source.contains(doubled) {
                self.found.push(extracted(&Zeroizing::new(value.replace(quote, doubled))));
            }
        }
    }
}

/// The user and password of each URL in a word. Passwords often hold an unescaped `@`, `/` or `#`.
pub(super) fn logins(word: &str) -> impl Iterator<Item = (&str, &str)> {
    let driver = word.split_once("@tcp(").and_then(|(login, _)| login.split_once(':'));
    let urls = word.split("://").skip(1).filter_map(|rest| {
        let first_at = rest.find('@')?;
        let host_end =
            rest[first_at..].find(['/', '?', ',']).map_or(rest.len(), |end| first_at + end);
        let (login, _) = rest[..host_end].rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let after_port = password.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let is_port = after_port.len() < password.len() && after_port.starts_with(['/', '?']);
        (!user.contains(['/', '?', '[']) && !is_port).then_some((user, password))
    });
    urls.chain(driver)
}

fn percent_decoded(text: &str) -> Zeroizing<String> {
    let (mut plain, mut rest) = (Zeroizing::new(Vec::with_capacity(text.len())), text.as_bytes());
    while let Some(&byte) = rest.first() {
        let reading = Escaping::Percent.read(rest).ok().flatten();
        plain.push(reading.map_or(byte, |reading| reading.text()[0]));
        rest = &rest[reading.map_or(1, |reading| reading.consumed)..];
    }
    Zeroizing::new(String::from_utf8_lossy(&plain).into_owned())
}

fn base64_text(value: &str) -> Option<Zeroizing<String>> {
    let bytes = Zeroizing::new(STANDARD.decode(value).ok()?);
    let is_text = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    is_text.then(|| Zeroizing::new(String::from_utf8_lossy(&bytes).into_owned()))
}
