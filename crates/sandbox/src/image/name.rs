//! The names that images go by.

use std::fmt::{self, Display};

use crate::digest::is_hex;
use crate::error::{Result, SandboxError};

const MAX_NAME_BYTES: usize = 400;
/// Ids are shown at this length, and a shorter prefix is not taken for one.
pub const SHORT_ID_DIGITS: usize = 12;

/// In its shortest form: `docker.io/library/debian:latest` and `debian` are one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageName(String);

impl ImageName {
    pub fn parse(text: &str) -> Result<Self> {
        let name = shortest_form(text);
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let fault = if name.is_empty() || name.len() > MAX_NAME_BYTES {
            "it is empty or too long"
        } else if !name.chars().all(is_allowed) || name.starts_with(['.', '-', '/', ':', '@']) {
            "it has a character that a name cannot have there"
        } else if name == "host" {
            "`--image host` means this machine's own system folders"
        } else if as_id_prefix(name).is_some() {
            "it would be taken for an id"
        } else {
            return Ok(Self(name.to_owned()));
        };
        Err(SandboxError::new(
            format!("{text:?} cannot name an image: {fault}"),
            "Use letters, digits and `._-/:`, as in `tools` or `team/tools:1.2`.",
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn shortest_form(name: &str) -> &str {
    let name = name.strip_suffix(":latest").unwrap_or(name);
    let name = name.strip_prefix("docker.io/").unwrap_or(name);
    name.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(name)
}

pub(super) fn as_id_prefix(text: &str) -> Option<&str> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    (digits.len() >= SHORT_ID_DIGITS && is_hex(digits)).then_some(digits)
}
