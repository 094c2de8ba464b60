//! The words in front of an entry that limit it to some kinds of request.

use std::collections::BTreeSet;
use std::fmt;

use crate::action::{Action, GitService, READ_METHODS};
use crate::error::nearest;

/// Never empty. It displays as words that mean the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Methods(BTreeSet<Verb>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    Http(String),
    WebSocket,
    Git(GitService),
}

impl Methods {
    /// Takes the leading words off an entry. What has a dot, colon or slash starts the host.
    pub fn split(text: &str) -> Result<(Option<Self>, &str), String> {
        let (mut verbs, mut rest) = (BTreeSet::new(), text);
        while let Some((word, after)) = rest.split_once(' ')
            && is_word(word)
        {
            verbs.extend(Verb::parse(word)?);
            rest = after.trim_start();
        }
        // As in "GET, POST example.com", where the comma would make a host of the method.
        if COMMON_METHODS.contains(&rest) || WORDS.contains(&rest) {
            return Err(format!(
                "{rest} needs a host after it, and several methods take spaces and no commas, as \
                 in \"GET POST example.com/v1\""
            ));
        }
        Ok((Self::from_verbs(verbs), rest))
    }

    pub fn from_verbs(verbs: impl IntoIterator<Item = Verb>) -> Option<Self> {
        let verbs = BTreeSet::from_iter(verbs);
        (!verbs.is_empty()).then_some(Self(verbs))
    }

    /// `None` if they have nothing in common.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        Self::from_verbs(self.0.intersection(&other.0).cloned())
    }

    /// Whether the request is of these kinds however an origin reads it. Git is judged by path.
    pub fn surely_include(&self, action: &Action) -> bool {
        if action.websocket {
            return self.0.contains(&Verb::WebSocket);
        }
        action.methods().all(|method| self.http().any(|own| own == method))
    }

    /// Whether an origin might take it for one of these. A WebSocket can carry any operation.
    pub fn may_include(&self, action: &Action) -> bool {
        if action.websocket {
            return self.0.iter().any(|verb| !matches!(verb, Verb::Git(_)));
        }
        action.methods().any(|method| self.http().any(|own| own.eq_ignore_ascii_case(method)))
    }

    pub fn git(&self) -> impl Iterator<Item = GitService> {
        self.0.iter().filter_map(|verb| match verb {
            Verb::Git(service) => Some(*service),
            _ => None,
        })
    }

    fn http(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|verb| match verb {
            Verb::Http(method) => Some(method.as_str()),
            _ => None,
        })
    }
}

impl Verb {
    pub fn reads() -> Vec<Self> {
        READ_METHODS.map(|method| Self::Http(method.into())).into()
    }

    /// What an entry needs to let `action` through. `None` if no entry can spell its method.
    pub fn needed_for(action: &Action) -> Option<Vec<Self>> {
        if action.websocket {
            return Some(vec![Self::WebSocket]);
        }
        let verbs = |method: &str| match READ_METHODS.contains(&method) {
            true => Some(Self::reads()),
            false => is_method(method).then(|| vec![Self::Http(method.into())]),
        };
        action.methods().map(verbs).collect::<Option<Vec<_>>>().map(|lists| lists.concat())
    }

    fn parse(word: &str) -> Result<Vec<Self>, String> {
        let upper = word.to_ascii_uppercase();
        Ok(match word.to_ascii_lowercase().replace('_', "-").as_str() {
            "read" => Self::reads(),
            "websocket" => vec![Self::WebSocket],
            "git-fetch" => vec![Self::Git(GitService::Fetch)],
            "git-push" => vec![Self::Git(GitService::Push)],
            _ if is_method(&upper) => vec![Self::Http(upper)],
            lower => {
                let methods = COMMON_METHODS.map(str::to_lowercase);
                let hint =
                    nearest(lower, WORDS.into_iter().chain(methods.iter().map(String::as_str)))
                        .map_or(String::new(), |near| format!(" (did you mean `{near}`?)"));
                return Err(format!(
                    "the word before the space is no method{hint}; write an HTTP method or one of \
                     {}, and put commas between hosts",
                    WORDS.join(", ")
                ));
            }
        })
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reads = READ_METHODS.iter().all(|method| self.http().any(|own| own == *method));
        let others = self.0.iter().filter_map(|verb| match verb {
            Verb::Http(method) if reads && READ_METHODS.contains(&method.as_str()) => None,
            Verb::Http(method) => Some(method.as_str()),
            Verb::WebSocket => Some("websocket"),
            Verb::Git(GitService::Fetch) => Some("git-fetch"),
            Verb::Git(GitService::Push) => Some("git-push"),
        });
        f.write_str(
            &reads.then_some("read").into_iter().chain(others).collect::<Vec<_>>().join(" "),
        )
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_|".contains(&byte))
}

/// The list is closed, since a mistyped method in `deny` would deny nothing.
pub(crate) fn is_method(word: &str) -> bool {
    known_methods().any(|method| method == word)
}

pub(crate) fn known_methods() -> impl Iterator<Item = &'static str> {
    COMMON_METHODS.into_iter().chain(OTHER_METHODS.split(' '))
}

const WORDS: [&str; 4] = ["read", "git-fetch", "git-push", "websocket"];
const COMMON_METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];
const OTHER_METHODS: &str = "TRACE QUERY PURGE LIST LINK UNLINK SEARCH REPORT PROPFIND PROPPATCH \
    MKCOL MKCALENDAR MKACTIVITY COPY MOVE LOCK UNLOCK ACL CHECKOUT MERGE";
