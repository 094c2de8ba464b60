//! `sandbox.home_files`: what a named home starts with.

use serde::Serialize;

use crate::draft::Draft;
use crate::error::PolicyError;
use crate::reader::Setting;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HomeFile {
    /// Below the home: plain names with `/` between them.
    pub path: String,
    /// Kept out of the log, as the values of variables are.
    #[serde(skip)]
    pub text: String,
}

pub(crate) fn add(draft: &mut Draft, path: &Setting, text: &Setting) -> Result<(), PolicyError> {
    let written = path.trimmed()?;
    let below = written.strip_prefix("~/").unwrap_or(written);
    if below.split('/').any(|name| matches!(name, "" | "." | "..")) {
        return Err(path.error("name a file below the home, as in \".config/app/settings.json\""));
    }
    draft.sandbox.home_files.push(HomeFile { path: below.into(), text: text.text.into() });
    Ok(())
}
