//! Review mode: the agent's changes to the workspace wait until they are applied or discarded.

mod changes;
mod flags;
mod folding;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod git_config;
mod git_index;
mod keeper;
mod live;
mod patch;
mod resolving;
mod roles;
mod store;

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use stockade_sandbox::transfer::ChangeSet;
pub use stockade_sandbox::transfer::Kind;
use stockade_store::Home;

pub use changes::{Change, Status};
pub use live::Closed;
pub(crate) use live::Live;
pub use patch::{Patch, Patched};
pub use resolving::{ApplyReport, Left};
pub use store::Reviews;

/// A run whose changes have been neither applied nor discarded.
#[derive(Debug, Clone, Serialize)]
pub struct Pending {
    /// The sandbox's id in the audit log. A name can be used again.
    pub id: String,
    pub name: String,
    #[serde(serialize_with = "lossy")]
    pub workspace: PathBuf,
    pub started: jiff::Timestamp,
    pub running: bool,
    /// The run's policy and the files that it names, which `--policy` would take on trust.
    #[serde(skip)]
    policy_files: Vec<PathBuf>,
}

/// A pending run's changes, as they were when it was opened.
pub struct Review {
    home: Home,
    folder: PathBuf,
    pending: Pending,
    /// `None` if there are none.
    set: Option<ChangeSet>,
}

impl Review {
    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    pub fn is_empty(&self) -> bool {
        self.set.as_ref().is_none_or(ChangeSet::is_empty)
    }

    /// The folder that holds the agent's version of each changed file.
    pub fn files(&self) -> Option<PathBuf> {
        self.set.as_ref().map(ChangeSet::files)
    }

    /// What the agent wrote that cannot be applied: it is unreadable, nested too deep or mostly holes.
    pub fn unread(&self) -> Vec<&Path> {
        self.set.iter().flat_map(ChangeSet::unread).collect()
    }
}

/// Serde's own form fails on a path that is not UTF-8.
fn lossy<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(to)
}

fn lossy_option<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(to)
}
