//! The keys of `[scope]`.

use super::draft::{ScopeDraft, UrlDraft};
use super::hours::Window;
use super::url_rule::UrlKind;
use super::{Rate, protections};
use crate::draft::Draft;
use crate::error::{Place, PolicyError};
use crate::keys::{add, add_entries, add_rules, set};
use crate::methods::{is_method, known_methods};
use crate::reader::Scalar::{Choice, Text};
use crate::reader::Shape::{Filled, List, One, Tables};
use crate::reader::{Key, Setting};

pub(crate) fn begin(draft: &mut Draft, place: &Place) {
    scope(draft).place = place.clone();
}

pub(crate) const SCOPE: &[Key] = &[
    Key {
        name: "target",
        about: "Hosts that may be tested. They are allowed too.",
        shape: List(Text, |draft, value| add_entries(&mut scope(draft).target, value)),
    },
    Key {
        name: "visit",
        about: "Hosts that may be read, never tested, and that get no credential.",
        shape: List(Text, |draft, value| add_entries(&mut scope(draft).visit, value)),
    },
    Key {
        name: "blocked",
        about: "Exceptions under a wildcard. They win over both tiers.",
        shape: List(Text, |draft, value| add_entries(&mut scope(draft).blocked, value)),
    },
    Key {
        name: "raw",
        about: "Targets, each HOST:PORT, that may get TCP other than HTTP.",
        shape: List(Text, |draft, value| add_entries(&mut scope(draft).raw, value)),
    },
    Key {
        name: "urls",
        about: "Parts of a target that are blocked, or that take only a login.",
        shape: Tables(
            |draft, place| {
                scope(draft).urls.push(UrlDraft { place: place.clone(), ..UrlDraft::default() });
            },
            URL,
        ),
    },
    Key {
        name: "protect",
        about: "Ready-made rules that block these kinds of endpoint on every target.",
        shape: List(Choice(protections::CHOICES), |draft, value| {
            let name = protections::CHOICES.iter().find(|name| **name == value.text);
            add(&mut scope(draft).protect, name.copied())
        }),
    },
    Key {
        name: "rate",
        about: "The most requests to each entry of the tiers, from all agents, such as 20/s.",
        shape: One(Text, |draft, value| set(&mut scope(draft).rate, value.parse(Rate::parse)?)),
    },
    Key {
        name: "hours",
        about: "When requests may be made, such as Mon-Fri 09:00-17:00. The default is always.",
        shape: Filled(Text, |draft, value| {
            add(&mut scope(draft).hours, [value.parse(Window::parse)?])
        }),
    },
    Key {
        name: "timezone",
        about: "The time zone of `hours`, such as Europe/Berlin. The default is UTC.",
        shape: One(Text, |draft, value| set(&mut scope(draft).timezone, value.trimmed()?)),
    },
    Key {
        name: "only",
        about: "This agent's part of the scope. It can only be narrower.",
        shape: Filled(Text, |draft, value| {
            add_rules(scope(draft).only.get_or_insert_default(), value)
        }),
    },
    Key {
        name: "agent_rate",
        about: "The most requests from this agent to all of the scope, such as 5/s.",
        shape: One(Text, |draft, value| {
            set(&mut scope(draft).agent_rate, value.parse(Rate::parse)?)
        }),
    },
];

const URL: &[Key] = &[
    Key {
        name: "match",
        about: "HOST/PATH, with an optional ?name=value. With no host, it is for every host.",
        shape: One(Text, |draft, value| {
            set(&mut url(draft).text, (value.trimmed()?.to_owned(), value.place.clone()))
        }),
    },
    Key {
        name: "kind",
        about: "How the path is matched. The default is glob if it has a `*`, and else prefix.",
        shape: One(Choice(&["exact", "prefix", "glob", "regex"]), |draft, value| {
            let kind = match value.text {
                "exact" => UrlKind::Exact,
                "prefix" => UrlKind::Prefix,
                "glob" => UrlKind::Glob,
                _ => UrlKind::Regex,
            };
            set(&mut url(draft).kind, kind)
        }),
    },
    Key {
        name: "access",
        about: "Whether nothing may go there, or only a login.",
        shape: One(Choice(&["blocked", "auth-only"]), |draft, value| {
            set(&mut url(draft).is_auth_only, value.text == "auth-only")
        }),
    },
    Key {
        name: "methods",
        about: "Those that are blocked (by default all), or that a login uses (by default POST).",
        shape: Filled(Text, |draft, value| add(&mut url(draft).methods, value.parse_each(method)?)),
    },
    Key {
        name: "accounts",
        about: "For auth-only: the accounts that may log in.",
        shape: List(Text, |draft, value| add_word(&mut url(draft).accounts, value)),
    },
    Key {
        name: "fields",
        about: "For auth-only: the fields of a login. The default is username and password.",
        shape: List(Text, |draft, value| add_word(&mut url(draft).fields, value)),
    },
    Key {
        name: "optional_fields",
        about: "For auth-only: further fields that a login may have.",
        shape: List(Text, |draft, value| add_word(&mut url(draft).optional_fields, value)),
    },
    Key {
        name: "account_field",
        about: "For auth-only: the field that names the account. The default is the first.",
        shape: One(Text, |draft, value| set(&mut url(draft).account_field, value.trimmed()?)),
    },
    Key {
        name: "rate",
        about: "For auth-only: the most logins, from all agents. The default is 5/m.",
        shape: One(Text, |draft, value| set(&mut url(draft).rate, value.parse(Rate::parse)?)),
    },
];

fn scope(draft: &mut Draft) -> &mut ScopeDraft {
    draft.scope.get_or_insert_default()
}

fn url(draft: &mut Draft) -> &mut UrlDraft {
    scope(draft).urls.last_mut().expect("a rule is begun before its keys")
}

fn add_word(list: &mut Vec<String>, value: &Setting) -> Result<(), PolicyError> {
    add(list, [value.trimmed()?.to_owned()])
}

/// A rule for a mistyped method would block nothing.
fn method(text: &str) -> Result<String, String> {
    let method = text.to_ascii_uppercase();
    match is_method(&method) {
        true => Ok(method),
        false => {
            let known = known_methods().collect::<Vec<_>>().join(" ");
            Err(format!("a method is one of {known}; leave `methods` out to mean all"))
        }
    }
}
