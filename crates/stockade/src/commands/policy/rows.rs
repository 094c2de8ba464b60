//! Labelled rows, in which a policy's settings are shown to a person.

use std::path::Path;

use stockade_policy::Pattern;
use stockade_store::escape;

pub type Row = (&'static str, String);

/// Values may come from a file that an agent wrote, so each is escaped.
pub fn table(rows: &[Row]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("{label:width$}  {}\n", escape(value))).collect()
}

/// A harmless-looking path may be a link to anywhere, so this shows where it leads.
pub fn host_path(path: &Path) -> String {
    match path.canonicalize() {
        Ok(real) if real == path => path.display().to_string(),
        Ok(real) => format!("{} (really {})", path.display(), real.display()),
        Err(_) => format!("{} (not found)", path.display()),
    }
}

pub fn list(hosts: &[Pattern]) -> String {
    hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn word(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}
