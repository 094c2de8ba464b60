//! How a task names text.

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

const REGEX_PREFIX: &str = "re:";

/// A substring, or a regular expression after `re:`. Case is ignored.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    source: String,
    regex: Option<Regex>,
}

impl Pattern {
    pub fn is_in(&self, text: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(text),
            None => text.to_lowercase().contains(&self.source.to_lowercase()),
        }
    }

    pub fn is_regex(text: &str) -> bool {
        text.starts_with(REGEX_PREFIX)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.is_empty() {
            return Err("an empty pattern would match everything".into());
        }
        let build = |regex| RegexBuilder::new(regex).case_insensitive(true).build();
        let regex = source.strip_prefix(REGEX_PREFIX).map(build).transpose();
        Ok(Self { regex: regex.map_err(|cause| cause.to_string())?, source })
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source.fmt(formatter)
    }
}
