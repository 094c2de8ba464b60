//! What came of the guest's changes.

use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;

/// Bounds each list in a report.
const MAX_LISTED: usize = 100;

/// Its paths are relative to the source, and chosen by the guest: escape them for a terminal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// Files, links and folders that were made or changed.
    pub written: usize,
    pub removed: usize,
    /// The first of the changes that were not made.
    pub unapplied: Vec<Unapplied>,
    pub unapplied_count: usize,
    /// The folder with the guest's versions of those, if there are any.
    pub set_aside: Option<PathBuf>,
    /// The first of the new links that may point out of the source.
    pub outward_links: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unapplied {
    pub path: PathBuf,
    pub reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    ChangedOnHost,
    /// It would touch Stockade's own state, or put something else in the place of the source.
    Protected,
    Failed(String),
    /// It could not be set aside either.
    Lost(String),
}

impl Report {
    pub(super) fn add_unapplied(&mut self, path: PathBuf, reason: Reason) {
        self.unapplied_count += 1;
        if self.unapplied.len() < MAX_LISTED {
            self.unapplied.push(Unapplied { path, reason });
        }
    }

    pub(super) fn add_outward_link(&mut self, path: PathBuf) {
        if self.outward_links.len() < MAX_LISTED {
            self.outward_links.push(path);
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangedOnHost => f.write_str("it changed on the host too"),
            Self::Protected => f.write_str("a sandbox may not change it"),
            Self::Failed(cause) => f.write_str(cause),
            Self::Lost(cause) => write!(f, "the sandbox's version is lost: {cause}"),
        }
    }
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            // A folder on the way has gone, become something else or gained a file.
            Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::ENOTEMPTY | libc::EEXIST) => {
                Self::ChangedOnHost
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<rustix::io::Errno> for Reason {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}
