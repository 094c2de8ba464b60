//! Load errors that point at their cause without repeating a credential.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A policy, flag or config file cannot be used. It displays as `file:line:column: message`, then
/// the line. The text is safe for a terminal.
#[derive(Clone, PartialEq, Eq)]
pub struct PolicyError(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    origin: String,
    message: String,
    position: Option<Position>,
}

#[derive(Clone, PartialEq, Eq)]
struct Position {
    line: usize,
    column: usize,
    shown: Option<String>,
}

impl PolicyError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Place::Nowhere.error(message)
    }

    /// What is wrong, without where.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Line and column, from 1, if the cause is in a file.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.0.position.as_ref().map(|position| (position.line, position.column))
    }

    /// Leaves out the offending text, because it may hold a credential.
    pub(crate) fn without_line(mut self) -> Self {
        match &mut self.0.position {
            Some(position) => position.shown = None,
            None => self.0.origin.truncate(self.0.origin.find(' ').unwrap_or(usize::MAX)),
        }
        self
    }

    pub(crate) fn without_line_if(self, sensitive: bool) -> Self {
        if sensitive { self.without_line() } else { self }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { origin, message, position } = &*self.0;
        let Some(Position { line, column, shown }) = position else {
            let separator = if origin.is_empty() { "" } else { ": " };
            return write!(f, "{origin}{separator}{message}");
        };
        write!(f, "{origin}:{line}:{column}: {message}")?;
        if let Some(text) = shown {
            let skipped = column.saturating_sub(MAX_SHOWN_CHARS / 2);
            let skipped = if text.chars().count() > MAX_SHOWN_CHARS { skipped } else { 0 };
            let text: String = text.chars().skip(skipped).take(MAX_SHOWN_CHARS).collect();
            let (gutter, caret) = (line.to_string().len(), column - skipped);
            write!(f, "\n  {line} | {text}\n  {:gutter$} | {:>caret$}", "", "^")?;
        }
        Ok(())
    }
}

impl fmt::Debug for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PolicyError {}

/// The text of one file.
pub(crate) struct Source {
    pub file: PathBuf,
    pub text: String,
}

/// Where a value was written.
#[derive(Clone, Default)]
pub(crate) enum Place {
    #[default]
    Nowhere,
    /// A flag's name, then perhaps a space and its value.
    Flag(Arc<str>),
    File(Arc<Source>, usize),
}

impl Place {
    pub fn flag(name: &str, value: &str) -> Self {
        let value: String = mask(value).chars().take(MAX_SHOWN_CHARS).collect();
        Self::Flag(format!("{name} \"{value}\"").into())
    }

    /// The folder that relative paths start from, for a place in a file.
    pub fn folder(&self) -> &Path {
        match self {
            Self::File(source, _) => source.file.parent().unwrap_or(Path::new("")),
            _ => Path::new(""),
        }
    }

    pub fn error(&self, message: impl Into<String>) -> PolicyError {
        let (origin, position) = match self {
            Self::Nowhere => (String::new(), None),
            Self::Flag(flag) => (flag.to_string(), None),
            Self::File(source, offset) => {
                let (before, line) = source.line_at(*offset);
                let position = Position {
                    line: source.text.bytes().take(*offset).filter(|b| *b == b'\n').count() + 1,
                    column: before.chars().count() + 1,
                    shown: (!assigns_credential(line)).then(|| printable(&mask(line))),
                };
                (source.file.display().to_string(), Some(position))
            }
        };
        let message: String = message.into().chars().take(MAX_MESSAGE_CHARS).collect();
        let (origin, message) = (printable(&origin), printable(&message));
        PolicyError(Box::new(Details { origin, message, position }))
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nowhere => f.write_str("nowhere"),
            Self::Flag(flag) => f.write_str(flag),
            Self::File(source, offset) => write!(f, "{}+{offset}", source.file.display()),
        }
    }
}

impl Source {
    /// The part of the line before `offset`, and the whole line.
    pub fn line_at(&self, offset: usize) -> (&str, &str) {
        let offset = self.text.floor_char_boundary(offset);
        let start = self.text[..offset].rfind('\n').map_or(0, |at| at + 1);
        let end = self.text[offset..].find('\n').map_or(self.text.len(), |at| offset + at);
        (&self.text[start..offset], &self.text[start..end])
    }
}

/// The closest of `known`, if it is close enough to be what was meant.
pub(crate) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(MAX_SHOWN_CHARS).collect();
    let typed = typed.trim().to_lowercase().replace(['-', ' '], "_");
    let distance = |candidate: &str| {
        let edits = strsim::damerau_levenshtein(&typed, candidate);
        let extends = typed.len().min(candidate.len()) >= 3
            && (typed.starts_with(candidate) || candidate.starts_with(&typed));
        (extends || edits <= candidate.len().div_ceil(3)).then_some(edits)
    };
    known.filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}

/// Stars out a URL's user information and query, and the value of `NAME=value`, keeping columns.
fn mask(text: &str) -> String {
    let mask_word = |word: &str| {
        let start = word.find("://").map_or(0, |at| at + "://".len());
        let is_userinfo = |at: &usize| *at > start && !word[..*at].ends_with([',', '/']);
        let userinfo = start..word.rfind('@').filter(is_userinfo).unwrap_or(start);
        let names_variable = |at: &usize| word[..*at].ends_with(|c: char| c.is_ascii_uppercase());
        let assignment = word.find('=').filter(names_variable);
        let tail = word.find('?').into_iter().chain(assignment).min().unwrap_or(word.len());
        let hidden = |at, c: char| (userinfo.contains(&at) || at > tail) && !"\"' ".contains(c);
        word.char_indices().map(|(at, c)| if hidden(at, c) { '*' } else { c }).collect::<String>()
    };
    text.split_inclusive(['"', '\'', ' ']).map(mask_word).collect()
}

/// Whether the line looks like `token = ...`: a key that no policy has, but that people try.
fn assigns_credential(line: &str) -> bool {
    let key = line.split(['=', ':']).next().unwrap_or_default().trim().trim_matches('"');
    let key = key.to_ascii_lowercase();
    ["value", "key", "token", "password", "secret"].iter().any(|word| key.ends_with(word))
}

/// One character for each character, so that columns stay put.
fn printable(text: &str) -> String {
    let replace = |character: char| match character {
        '\t' => ' ',
        '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => '\u{fffd}',
        _ if character.is_control() => '\u{fffd}',
        _ => character,
    };
    text.chars().map(replace).collect()
}

/// Keeps an error readable when a whole JSON policy is one line.
const MAX_SHOWN_CHARS: usize = 160;
/// A message may quote a key, which a file can make as long as it likes.
const MAX_MESSAGE_CHARS: usize = 1000;
