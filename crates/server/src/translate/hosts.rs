//! Declaw's ways to name hosts, as entries of our policy.
//!
//! A regular expression is taken only where it stands for a list of names and `*.suffixes`. That
//! keeps every grant comparable with the ceiling, and with the other grants.

use std::net::IpAddr;

use ipnet::IpNet;
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use stockade_policy::Pattern;

const MAX_REGEX_BYTES: usize = 1000;
const MAX_SPELLINGS: usize = 64;
const NOT_A_LIST: &str = "only names, alternatives, optional parts and a leading `.*\\.` can be \
    enforced, for up to 64 names, as in ^(api|files)\\.example\\.com$ or ^.*\\.example\\.com$";

/// What to do with an expression that has no `^` or `$`, and so matches inside longer names too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It is taken for the whole name, which grants less.
    Grant,
    /// It is refused, since the whole name would deny or scan less.
    Restrict,
}

/// One host, without ports.
#[derive(Clone, Debug, PartialEq)]
pub struct Hosts {
    pub entry: String,
    pub pattern: Pattern,
}

impl Hosts {
    /// A name, `*.name`, `*`, an address, a range or `~regex`.
    pub fn parse(text: &str, purpose: Purpose) -> Result<Vec<Self>, String> {
        let text = text.trim();
        if let Some(regex) = text.strip_prefix('~') {
            return Self::matching(regex, purpose);
        }
        let range = text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
        let entry = match range.map(|range| range.trunc()) {
            Some(IpNet::V4(range)) if range.prefix_len() == 0 => "*".into(),
            Some(IpNet::V4(range)) if range.prefix_len() == 32 => range.addr().to_string(),
            Some(IpNet::V4(range)) => range.to_string(),
            Some(IpNet::V6(range)) => format!("[{}]/{}", range.addr(), range.prefix_len()),
            None if text.contains([':', '/', '@', ',', '?', '#', ' ']) => {
                return Err("expected a name, an address or a range, with no port or path".into());
            }
            None => text.into(),
        };
        Ok(vec![Self::of_entry(entry)?])
    }

    pub fn matching(regex: &str, purpose: Purpose) -> Result<Vec<Self>, String> {
        if regex.len() > MAX_REGEX_BYTES {
            return Err(format!("a regular expression has at most {MAX_REGEX_BYTES} bytes"));
        }
        // Names have no case here.
        let regex = regex.strip_prefix("(?i)").unwrap_or(regex);
        let parsed = regex_syntax::parse(regex).map_err(|_| "this is not a regular expression")?;
        let entries = spellings(&parsed).ok_or(NOT_A_LIST)?.into_iter();
        entries.map(|spelling| Self::of_entry(entry_of(&spelling, purpose)?)).collect()
    }

    pub fn all() -> Self {
        Self::of_entry("*".into()).expect("`*` is an entry")
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.pattern.has_hosts_of(&other.pattern)
    }

    /// The hosts that are in both lists. Two entries either nest or share nothing.
    pub fn common(one: &[Self], other: &[Self]) -> Vec<Self> {
        let within = |outer: &[Self], hosts: &Self| outer.iter().any(|it| it.includes(hosts));
        let mut common: Vec<_> = one.iter().filter(|it| within(other, it)).cloned().collect();
        let more = other.iter().filter(|it| within(one, it) && !common.contains(it));
        common.extend(more.cloned().collect::<Vec<_>>());
        common
    }

    fn of_entry(entry: String) -> Result<Self, String> {
        Ok(Self { pattern: Pattern::granted_by(&entry)?, entry })
    }
}

/// Each way to match, in which `*` stands for any text and `^` and `$` for the ends.
fn spellings(regex: &Hir) -> Option<Vec<String>> {
    let all = match regex.kind() {
        HirKind::Empty => vec![String::new()],
        HirKind::Literal(literal) => {
            let text = str::from_utf8(&literal.0).ok();
            vec![text.filter(|text| text.chars().all(is_name_character))?.into()]
        }
        HirKind::Look(Look::Start) => vec!["^".into()],
        HirKind::Look(Look::End) => vec!["$".into()],
        // People leave the dots of a name unescaped, and mean dots.
        HirKind::Class(_) if is_any_character(regex) => vec![".".into()],
        HirKind::Class(Class::Unicode(class)) => {
            let characters = class.iter().flat_map(|range| range.start()..=range.end());
            let characters = characters.take(MAX_SPELLINGS + 1);
            characters.map(|it| is_name_character(it).then(|| it.into())).collect::<Option<_>>()?
        }
        HirKind::Capture(group) => spellings(&group.sub)?,
        HirKind::Repetition(repeated) => match (repeated.min, repeated.max) {
            (0, Some(1)) => [vec![String::new()], spellings(&repeated.sub)?].concat(),
            (0 | 1, None) if is_any_character(&repeated.sub) => vec!["*".into()],
            _ => return None,
        },
        HirKind::Alternation(choices) => {
            choices.iter().map(spellings).collect::<Option<Vec<_>>>()?.concat()
        }
        HirKind::Concat(parts) => parts.iter().try_fold(vec![String::new()], |starts, part| {
            let ends = spellings(part).filter(|ends| starts.len() * ends.len() <= MAX_SPELLINGS)?;
            Some(
                starts
                    .iter()
                    .flat_map(|it| ends.iter().map(move |end| format!("{it}{end}")))
                    .collect(),
            )
        })?,
        _ => return None,
    };
    (all.len() <= MAX_SPELLINGS).then_some(all)
}

fn entry_of(spelling: &str, purpose: Purpose) -> Result<String, &'static str> {
    let is_anchored = spelling.starts_with(['^', '*', '.']) && spelling.ends_with(['$', '*']);
    if !is_anchored && purpose == Purpose::Restrict {
        return Err("begin the expression with `^` and end it with `$`");
    }
    let start = if spelling.starts_with('.') { "*" } else { "" };
    let entry = format!("{start}{}", spelling.trim_start_matches('^').trim_end_matches('$'));
    let name = entry.strip_prefix("*.").unwrap_or(&entry);
    if entry == "*" || name.chars().all(is_name_character) { Ok(entry) } else { Err(NOT_A_LIST) }
}

fn is_any_character(regex: &Hir) -> bool {
    *regex == Hir::dot(regex_syntax::hir::Dot::AnyCharExceptLF)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str, purpose: Purpose) -> Option<String> {
        let hosts = Hosts::parse(text, purpose).ok()?;
        Some(hosts.into_iter().map(|it| it.entry).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_expression_becomes_the_names_that_it_lists() {
        for (text, expected) in [
            (r"~^api\.a\.test$", "api.a.test"),
            (r"~api.a.test", "api.a.test"),
            (r"~(?i)^(www|files)\.a\.test$", "www.a.test files.a.test"),
            (r"~^(.*\.)?a\.test$", "a.test *.a.test"),
            (r"~(^|\.)a\.test$", "a.test *.a.test"),
            (r"~^eu[12]\.a\.test$", "eu1.a.test eu2.a.test"),
            ("~.*", "*"),
            ("192.0.2.7/24", "192.0.2.0/24"),
            ("0.0.0.0/0", "*"),
            ("2001:db8::1", "[2001:db8::1]/128"),
        ] {
            assert_eq!(entries(text, Purpose::Grant).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn nothing_is_widened_or_narrowed_to_make_it_fit() {
        let inexact =
            [r"~^[a-z]+\.a\.test$", r"~.*a\.test", r"~^a\..*\.test$", "~(", "~", "~[a-z][a-z]"];
        for text in inexact.into_iter().chain(["a.test:22", "a.test/x", "@github", "a.test,b.test"])
        {
            assert_eq!(entries(text, Purpose::Grant), None, "{text}");
        }
        assert_eq!(entries(r"~a\.test", Purpose::Restrict), None);
        assert_eq!(entries(r"~^a\.test$", Purpose::Restrict).unwrap(), "a.test");
    }
}
