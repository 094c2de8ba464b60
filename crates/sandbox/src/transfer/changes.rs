//! Takes in all that a guest sends, within bounds, before any of it touches the user's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use ring::digest::{Context, SHA256};

use super::baseline::State;
use super::path::TreePath;
use super::tree::MAX_ENTRIES;
use super::wire::{Attributes, Reader, Record, malformed};

/// Bounds the memory that paths and link targets take together.
const MAX_NAME_BYTES: usize = 256 << 20;

pub(super) struct Changes {
    /// With the folders that hold them, changed or not.
    pub written: BTreeMap<TreePath, Version>,
    pub removed: BTreeSet<TreePath>,
    pub unread: BTreeSet<TreePath>,
    /// The content of all the files, end to end.
    spool: File,
    spooled: u64,
}

/// The guest's version of an entry.
pub(super) struct Version {
    pub state: State,
    pub attributes: Attributes,
    /// Its start and length in the spool.
    content: (u64, u64),
}

impl Changes {
    pub fn new(spool: File) -> Self {
        let (removed, unread) = Default::default();
        Self { written: BTreeMap::new(), removed, unread, spool, spooled: 0 }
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
            let content = (start, self.spooled - start);
            self.written.insert(path, Version { state, attributes, content });
        }
        if self.removed.iter().any(|path| self.written.contains_key(path)) {
            return Err(malformed("a path was both written and removed"));
        }
        Ok(())
    }

    pub fn has_folder(&self, path: &TreePath) -> bool {
        self.written.get(path).is_some_and(Version::is_folder)
    }

    pub fn copy_content(&self, version: &Version, to: &mut File) -> io::Result<()> {
        let (start, length) = version.content;
        (&self.spool).seek(SeekFrom::Start(start))?;
        io::copy(&mut (&self.spool).take(length), to).map(drop)
    }

    /// Returns the content's hash.
    fn spool_content(
        &mut self,
        reader: &mut Reader<impl Read>,
        max_bytes: u64,
    ) -> io::Result<String> {
        let mut digest = Context::new(&SHA256);
        reader.content(|chunk| {
            self.spooled += chunk.len() as u64;
            if self.spooled > max_bytes {
                return Err(io::Error::other(format!("the changes exceed {max_bytes} bytes")));
            }
            digest.update(chunk);
            self.spool.write_all(chunk)
        })?;
        Ok(hex::encode(digest.finish()))
    }
}

impl Version {
    /// A folder, or an empty file.
    pub fn is_bare(&self) -> bool {
        self.is_folder() || (matches!(self.state, State::File { .. }) && self.content.1 == 0)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.state, State::Folder { .. })
    }
}
