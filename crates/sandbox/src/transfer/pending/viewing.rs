//! A set as it compares with the host now.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use serde::Serialize;

use super::{ChangeSet, Entry};
use crate::digest::sha256;
use crate::transfer::apply::may_point_out;
use crate::transfer::changes::Content;
use crate::transfer::path::TreePath;
use crate::transfer::state::State;
use crate::transfer::tree::{Facts, Tree};

/// One changed path. The guest chose it: escape it for a terminal.
#[derive(Debug, Clone)]
pub struct Item {
    pub path: PathBuf,
    pub before: Option<Shape>,
    pub after: Option<Shape>,
    /// The host has changed it too, so it would not be applied.
    pub conflict: bool,
    /// It is a link that may lead out of the source.
    pub points_out: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub kind: Kind,
    pub mode: u32,
    /// Of an earlier version, this is the size of what the host has now.
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Folder,
    Link,
}

impl ChangeSet {
    /// A folder that is made or removed is left out if what is in it is listed.
    pub fn items(&self) -> Vec<Item> {
        let (host, content) = (self.host().ok(), self.content().ok());
        let is_implied = |path, entry: &Entry| {
            let is_made = entry.before.is_none() && entry.ends_as_folder();
            (is_made || entry.after.is_none()) && self.has_below(path)
        };
        let listed = self.entries.iter().filter(|(path, entry)| !is_implied(path, entry));
        listed
            .map(|(path, entry)| self.item(path, entry, host.as_ref(), content.as_ref()))
            .collect()
    }

    /// The guest's version of a file, or a link's target. `None` if it is larger than `limit`.
    pub fn read_new(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        read(&self.changed().ok()?, &TreePath::of(path).ok()?, limit)
    }

    /// The version that the guest started from, or the host's where that was not kept.
    pub fn read_old(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let kept = match &self.entries.get(&TreePath::of(path).ok()?)?.before {
            Some(State::Link { target }) => Some(target.0.clone()),
            Some(State::File { sha256: hash, .. }) => File::open(self.base(hash))
                .ok()
                .and_then(|file| read_up_to(file, limit))
                // A power cut may have emptied it.
                .filter(|bytes| sha256(bytes) == *hash),
            _ => None,
        };
        kept.or_else(|| self.read_host(path, limit))
    }

    /// Whether [`Self::read_old`] gives the very version that the guest started from.
    pub fn has_base(&self, path: &Path, old: &[u8]) -> bool {
        let entry = TreePath::of(path).ok().and_then(|path| self.entries.get(&path));
        matches!(entry.and_then(|entry| entry.before.as_ref()),
            Some(State::File { sha256: hash, .. }) if sha256(old) == *hash)
    }

    /// Any path of the source, whether or not it is in the set.
    pub fn read_host(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        read(&self.host().ok()?, &TreePath::of(path).ok()?, limit)
    }

    fn item(
        &self,
        path: &TreePath,
        entry: &Entry,
        host: Option<&Tree>,
        content: Option<&Content>,
    ) -> Item {
        let before = entry.before.as_ref();
        let facts = host.and_then(|host| host.facts(path).ok().flatten());
        let now = host.zip(facts).map(|(host, facts)| {
            State::beside(before, host, path, facts).unwrap_or(State::Special)
        });
        let now = now.as_ref();
        let fits = match &entry.after {
            None => now.is_none() || now == before,
            Some(version) => {
                State::allows(before, now, version.is_folder())
                    || version.is_folder() && now.is_some_and(State::is_folder)
                    || content.is_some_and(|content| content.matches(path, version, now))
            }
        };
        let size = facts.map_or(0, |facts| facts.size);
        let after = entry.after.as_ref();
        Item {
            path: path.as_path().into(),
            before: before.and_then(|state| shape(state, size).or_else(|| facts.map(shape_now))),
            after: after.and_then(|version| shape(&version.state, version.size)),
            conflict: !fits,
            points_out: matches!(after.map(|version| &version.state), Some(State::Link { target })
                if may_point_out(self.source.as_path(), path, target.as_path())),
        }
    }
}

fn shape(state: &State, size: u64) -> Option<Shape> {
    match *state {
        State::Folder { mode } => Some(Shape { kind: Kind::Folder, mode, size: 0 }),
        State::File { mode, .. } => Some(Shape { kind: Kind::File, mode, size }),
        State::Link { .. } => Some(Shape { kind: Kind::Link, mode: 0o777, size: 0 }),
        _ => None,
    }
}

fn shape_now(facts: Facts) -> Shape {
    let kind = match facts.kind {
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        _ => Kind::File,
    };
    Shape { kind, mode: facts.attributes.mode, size: facts.size }
}

fn read(tree: &Tree, path: &TreePath, limit: u64) -> Option<Vec<u8>> {
    match tree.file(path) {
        Ok((file, facts)) => (facts.size <= limit).then(|| read_up_to(file, limit))?,
        Err(_) => tree.link(path).ok().map(|target| target.0),
    }
}

fn read_up_to(file: File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= limit).then_some(bytes)
}
