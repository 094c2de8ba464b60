//! The user's own patterns and exceptions.

use regex::bytes::{Regex, RegexBuilder};

use super::{DataType, Span};

/// Far above any sensible pattern, and small enough that a tenant's policy cannot exhaust memory.
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// The name is part of each placeholder, which a stream has to hold back.
const MAX_NAME_BYTES: usize = 40;

#[derive(Clone, Debug)]
pub struct Pattern {
    kind: DataType,
    regex: Regex,
}

impl Pattern {
    /// `name` is a built-in type or a new one. If `regex` has a group named `value`, that is the span.
    pub fn new(name: &str, regex: &str) -> Result<Self, PatternError> {
        let is_name = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_name {
            return Err(PatternError::Name(name.into()));
        }
        let kind = DataType::named(name).unwrap_or_else(|| DataType::Custom(name.into()));
        let compiled = compile(regex)?;
        if compiled.is_match(b"") {
            return Err(PatternError::Empty(regex.into()));
        }
        Ok(Self { kind, regex: compiled })
    }

    pub(super) fn find(&self, text: &[u8]) -> impl Iterator<Item = Span> {
        let values = self.regex.captures_iter(text);
        values
            .map(|groups| groups.name("value").unwrap_or_else(|| groups.get_match()).range())
            .filter(|range| !range.is_empty())
            .map(|range| Span::new(range, self.kind.clone(), "custom"))
    }
}

/// Waives each find whose whole text it matches.
#[derive(Clone, Debug)]
pub struct Exception(Regex);

impl Exception {
    pub fn new(regex: &str) -> Result<Self, PatternError> {
        // Alone first, so that an error shows the pattern as the user wrote it.
        compile(regex)?;
        compile(&format!("^(?:{regex})$")).map(Self)
    }

    pub fn covers(&self, value: &[u8]) -> bool {
        self.0.is_match(value)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error(
        "{0:?} cannot name a data type. Use up to {MAX_NAME_BYTES} lower-case letters, digits and \
         underscores, as in \"employee_id\""
    )]
    Name(String),
    #[error("the pattern {0:?} matches empty text. Make it need at least one character")]
    Empty(String),
    #[error("{0}")]
    Syntax(#[from] regex::Error),
}

fn compile(regex: &str) -> Result<Regex, PatternError> {
    Ok(RegexBuilder::new(regex).size_limit(MAX_COMPILED_BYTES).build()?)
}
