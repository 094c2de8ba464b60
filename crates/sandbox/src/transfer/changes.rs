//! Takes in all that a guest sends, within bounds, before any of it touches the user's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use ring::digest::{Context, SHA256};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::path::TreePath;
use super::state::State;
use super::tree::{Facts, MAX_ENTRIES, Tree};
use super::wire::{Attributes, Reader, Record, malformed};
use crate::digest::sha256_of;

/// Bounds the memory that paths and link targets take together.
const MAX_NAME_BYTES: usize = 256 << 20;

pub(super) struct Changes {
    /// With the folders that hold them, changed or not.
    pub written: BTreeMap<TreePath, Version>,
    pub removed: BTreeSet<TreePath>,
    pub unread: BTreeSet<TreePath>,
    pub content: Content,
    spooled: u64,
}

/// Where the files' bytes are.
pub(super) enum Content {
    /// End to end.
    Spool(File),
    /// Each at its own path.
    Folder(Tree),
}

/// The guest's version of an entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Version {
    pub state: State,
    pub attributes: Attributes,
    pub size: u64,
    /// In a spool.
    #[serde(skip)]
    start: u64,
}

impl Changes {
    pub fn new(content: Content) -> Self {
        let (removed, unread) = Default::default();
        Self { written: BTreeMap::new(), removed, unread, content, spooled: 0 }
    }

    /// After an error, `written` holds the entries that arrived whole.
    pub fn receive(&mut self, input: impl Read, max_bytes: u64) -> io::Result<()> {
        let mut reader = Reader::begin(input)?;
        let (mut records, mut name_bytes) = (0, 0);
        while let Some((path, record)) = reader.record()? {
            records += 1;
            name_bytes += path.as_bytes().len();
            if let Record::Link(target, _) = &record {
                name_bytes += target.0.len();
            }
            if records > MAX_ENTRIES || name_bytes > MAX_NAME_BYTES {
                return Err(io::Error::other("too many files have changed"));
            }

            let start = self.spooled;
            let (state, attributes) = match record {
                Record::Removed => {
                    self.removed.insert(path);
                    continue;
                }
                Record::Unread => {
                    self.unread.insert(path);
                    continue;
                }
                Record::Folder(attributes) => (State::Folder { mode: attributes.mode }, attributes),
                Record::Link(target, attributes) => (State::Link { target }, attributes),
                Record::File(attributes) => {
                    let sha256 = self.spool_content(&mut reader, max_bytes)?;
                    (State::File { mode: attributes.mode, sha256 }, attributes)
                }
            };
            if self.written.contains_key(&path) {
                return Err(malformed("a path came twice"));
            }
            if path.parent().is_some_and(|parent| !self.has_folder(&parent)) {
                return Err(malformed("a path lies below something that is not a folder"));
            }
            let size = self.spooled - start;
            self.written.insert(path, Version { state, attributes, size, start });
        }
        if self.removed.iter().any(|path| self.written.contains_key(path)) {
            return Err(malformed("a path was both written and removed"));
        }
        Ok(())
    }

    fn has_folder(&self, path: &TreePath) -> bool {
        self.written.get(path).is_some_and(Version::is_folder)
    }

    /// Returns the content's hash.
    fn spool_content(
        &mut self,
        reader: &mut Reader<impl Read>,
        max_bytes: u64,
    ) -> io::Result<String> {
        let Content::Spool(spool) = &mut self.content else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let mut digest = Context::new(&SHA256);
        reader.content(|chunk| {
            self.spooled += chunk.len() as u64;
            if self.spooled > max_bytes {
                return Err(io::Error::other(format!("the changes exceed {max_bytes} bytes")));
            }
            digest.update(chunk);
            spool.write_all(chunk)
        })?;
        Ok(hex::encode(digest.finish()))
    }
}

impl Content {
    pub fn copy(&self, path: &TreePath, version: &Version, to: &mut File) -> io::Result<()> {
        match self {
            Self::Spool(spool) => {
                let mut spool = spool;
                spool.seek(SeekFrom::Start(version.start))?;
                io::copy(&mut spool.take(version.size), to).map(drop)
            }
            Self::Folder(tree) => {
                let mut file = tree.file(path)?.0;
                // A reflink, where the file system has them.
                rustix::fs::ioctl_ficlone(&*to, &file)
                    .or_else(|_| io::copy(&mut file, to).map(drop))
            }
        }
    }

    /// Whether `version` is in this state. A file that has no hash yet is read.
    pub fn matches(&self, path: &TreePath, version: &Version, other: Option<&State>) -> bool {
        match (self, &version.state, other) {
            (
                Self::Folder(tree),
                State::File { mode, sha256: unknown },
                Some(State::File { mode: other_mode, sha256: hash }),
            ) if unknown.is_empty() => {
                mode == other_mode
                    && tree
                        .file(path)
                        .and_then(|(file, _)| sha256_of(file))
                        .is_ok_and(|own| own == *hash)
            }
            (_, state, other) => Some(state) == other,
        }
    }
}

impl Version {
    /// An entry of a folder. A file is not hashed, since most never need to be.
    pub fn of(tree: &Tree, path: &TreePath, facts: Facts) -> io::Result<Self> {
        let (state, size) = match facts.kind {
            FileType::RegularFile => {
                (State::File { mode: facts.attributes.mode, sha256: String::new() }, facts.size)
            }
            _ => (State::of(tree, path, facts)?, 0),
        };
        Ok(Self { state, attributes: facts.attributes, size, start: 0 })
    }

    /// A folder, or an empty file.
    pub fn is_bare(&self) -> bool {
        self.is_folder() || (matches!(self.state, State::File { .. }) && self.size == 0)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.state, State::Folder { .. })
    }
}
