//! What a request asks an origin to do, by every means that origins offer for saying so.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::path::CanonicalPath;

/// A request's method, and whatever in its head could make an origin treat it as another.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action {
    pub method: String,
    /// Other methods that a header or the query asks for, in upper case.
    pub overrides: BTreeSet<String>,
    pub websocket: bool,
    /// A header asks the origin to serve another path than the request's own.
    pub rewrites_path: bool,
    /// The service that the query names, as git's first request does.
    pub git: Option<GitService>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitService {
    Fetch,
    Push,
}

impl Action {
    pub fn plain(method: &str) -> Self {
        Self { method: method.to_owned(), ..Self::default() }
    }

    /// `headers` are those that will be forwarded, with their names in lower case.
    pub fn of<'a>(
        method: &str,
        path: &CanonicalPath,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Self {
        let mut action = Self::plain(method);
        for (name, value) in headers {
            if name == "upgrade" {
                action.websocket = true;
            } else if is_one_of(name, &METHOD_HEADERS) {
                action.add_overrides(&String::from_utf8_lossy(value));
            } else if is_one_of(name, &PATH_HEADERS) {
                action.rewrites_path = true;
            }
        }
        let query = path.as_str().split_once('?').map_or("", |(_, query)| query);
        for (name, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
            let name = decoded(name);
            if is_one_of(&name, &METHOD_PARAMETERS) || is_one_of(&name, &METHOD_HEADERS) {
                action.add_overrides(&decoded(value));
            } else if name == "service" {
                // Of two, the one that grants more counts.
                action.git = action.git.max(GitService::named(&decoded(value)));
            }
        }
        action
    }

    /// Every method that an origin might act on.
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.method.as_str()).chain(self.overrides.iter().map(String::as_str))
    }

    /// Whether it changes nothing at an origin that keeps to HTTP's rules.
    pub fn is_read(&self) -> bool {
        !self.websocket && self.methods().all(|method| READ_METHODS.contains(&method))
    }

    fn add_overrides(&mut self, list: &str) {
        let methods = list.split(',').map(|method| method.trim().to_ascii_uppercase());
        self.overrides.extend(methods.filter(|other| !other.is_empty() && *other != self.method));
    }
}

impl GitService {
    /// Its name in git's protocol.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Fetch, Self::Push].into_iter().find(|service| service.as_str() == name)
    }
}

/// CGI and its heirs do not tell `_` from `-`, and PHP reads `.` as `_`.
fn is_one_of(name: &str, names: &[&str]) -> bool {
    let fold = |byte: u8| if b"_.".contains(&byte) { b'-' } else { byte.to_ascii_lowercase() };
    names.iter().any(|own| own.len() == name.len() && own.bytes().eq(name.bytes().map(fold)))
}

pub(crate) const READ_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// `_method`, `_HttpMethod` and `$httpMethod`, as `is_one_of` folds them.
const METHOD_PARAMETERS: [&str; 3] = ["-method", "-httpmethod", "$httpmethod"];
const PATH_HEADERS: [&str; 2] = ["x-original-url", "x-rewrite-url"];
