//! What is compared to tell whether an entry has changed.

use std::io;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::path::{Bytes, TreePath};
use super::tree::{Facts, Tree};
use super::wire::Attributes;
use crate::digest::sha256_of;

/// All that counts when two versions of an entry are compared. Times do not, but for a stamp.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        sha256: String,
    },
    Link {
        target: Bytes,
    },
    /// A socket, pipe or device.
    Special,
    /// A file that was not read.
    Stamped(Stamp),
    /// The host changed it before it could be recorded. No entry is ever in this state.
    Unknown,
}

/// Tells whether a file has been touched, without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    attributes: Attributes,
    size: u64,
    /// `None` for a file with several names, since removing one of them moves this time.
    changed: Option<(i64, u32)>,
}

impl State {
    pub fn of(tree: &Tree, path: &TreePath, facts: Facts) -> io::Result<Self> {
        let mode = facts.attributes.mode;
        Ok(match facts.kind {
            FileType::Directory => Self::Folder { mode },
            FileType::Symlink => Self::Link { target: tree.link(path)? },
            FileType::RegularFile => Self::File { mode, sha256: sha256_of(tree.file(path)?.0)? },
            _ => Self::Special,
        })
    }

    /// In the form that can be compared with `before`.
    pub fn beside(
        before: Option<&Self>,
        tree: &Tree,
        path: &TreePath,
        facts: Facts,
    ) -> io::Result<Self> {
        match before {
            Some(Self::Stamped(stamp)) if stamp.fits(facts) => Ok(Self::Stamped(*stamp)),
            _ => Self::of(tree, path, facts),
        }
    }

    /// Whether something new may take the place of what is there `now`.
    pub fn allows(before: Option<&Self>, now: Option<&Self>, new_is_folder: bool) -> bool {
        // A folder and a file cannot change places in one step, so an interruption leaves neither.
        let changes_kind = |old: &Self| *old != Self::Unknown && old.is_folder() != new_is_folder;
        now == before || now.is_none() && before.is_some_and(changes_kind)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }
}

impl Stamp {
    pub fn of(facts: Facts) -> Self {
        let changed = (facts.links == 1).then_some(facts.changed);
        Self { attributes: facts.attributes, size: facts.size, changed }
    }

    pub fn fits(&self, facts: Facts) -> bool {
        (self.attributes, self.size) == (facts.attributes, facts.size)
            && self.changed.is_none_or(|time| time == facts.changed)
    }
}
