//! Sends a tree to the guest, and remembers what was sent.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::path::{Bytes, TreePath};
use super::pending::ChangeSet;
use super::state::State;
use super::tree::{Facts, Tree};
use super::wire::{Record, Writer};
use crate::error::{Result, SandboxError, Step};

const FORMAT_VERSION: u32 = 1;

/// The tree as the guest got it. Against this, a change on the host is told from one in the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    source: Bytes,
    pub(super) hidden: Vec<TreePath>,
    pub(super) entries: BTreeMap<TreePath, State>,
    unread: Vec<TreePath>,
}

/// Sends `source`, a folder or a file, less any of `hidden` that lie inside it, as it would be with
/// the `pending` changes.
pub fn send_tree(
    source: &Path,
    hidden: &[PathBuf],
    pending: Option<&ChangeSet>,
    out: impl Write,
) -> Result<Baseline> {
    send(source, hidden, pending, out)
        .step(format_args!("copy {} into the VM", source.display()))
        .map_err(|error| {
            error.with_remedy("Check that you can read it, and that it fits the VM's `--disk`.")
        })
}

impl Baseline {
    pub(super) fn new(source: &Path, hidden: Vec<TreePath>) -> Self {
        let (entries, unread) = Default::default();
        Self { version: FORMAT_VERSION, source: Bytes::of(source), hidden, entries, unread }
    }

    pub fn source(&self) -> &Path {
        self.source.as_path()
    }

    /// What could not be read, and so is missing in the guest, wholly or in part.
    pub fn unread(&self) -> impl Iterator<Item = PathBuf> {
        self.unread.iter().map(|path| self.source().join(path.as_path()))
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self.entries.get(&TreePath::default()), Some(State::Folder { .. }))
    }

    pub(super) fn check_version(&self) -> Result<()> {
        if self.version > FORMAT_VERSION {
            return Err(SandboxError::new(
                format!("{} was copied in by a newer Stockade", self.source().display()),
                "Upgrade Stockade.",
            ));
        }
        Ok(())
    }

    fn send_entry(
        &mut self,
        tree: &Tree,
        path: TreePath,
        facts: Facts,
        writer: &mut Writer<impl Write>,
    ) -> io::Result<()> {
        let state = if facts.kind == FileType::Directory {
            writer.record(&path, &Record::Folder(facts.attributes))?;
            State::Folder { mode: facts.attributes.mode }
        } else if facts.kind == FileType::Symlink
            && let Ok(target) = tree.link(&path)
        {
            writer.record(&path, &Record::Link(target.clone(), facts.attributes))?;
            State::Link { target }
        } else {
            let (file, facts) = match tree.file(&path) {
                Ok(opened) => opened,
                Err(error) if path.is_top() => return Err(error),
                Err(_) => {
                    self.unread.push(path);
                    return Ok(());
                }
            };
            let mut digest = Context::new(&SHA256);
            writer.record(&path, &Record::File(facts.attributes))?;
            writer.content(file, |chunk| digest.update(chunk))?;
            State::File { mode: facts.attributes.mode, sha256: hex::encode(digest.finish()) }
        };
        self.entries.insert(path, state);
        Ok(())
    }
}

fn send(
    source: &Path,
    hidden: &[PathBuf],
    pending: Option<&ChangeSet>,
    out: impl Write,
) -> io::Result<Baseline> {
    let source = source.canonicalize()?;
    let hidden = hidden_within(&source, hidden);
    let tree = Tree::open(&source, source.is_dir())?;
    let listing = tree.list(|path, _| hidden.iter().any(|hidden| path.may_be_within(hidden)))?;
    if listing.entries.is_empty() {
        return Err(io::Error::other("a VM can be given only files and folders"));
    }
    let mut baseline = Baseline { unread: listing.unread, ..Baseline::new(&source, hidden) };
    let mut entries = listing.entries;
    let changed = pending.map(|set| set.lay_over_listing(&mut entries)).transpose()?;
    let mut writer = Writer::begin(out)?;
    for (path, facts) in entries {
        let is_changed = pending.is_some_and(|set| set.has(path.as_path()));
        let tree = changed.as_ref().filter(|_| is_changed).unwrap_or(&tree);
        baseline.send_entry(tree, path, facts, &mut writer)?;
    }
    writer.end()?;
    Ok(baseline)
}

/// Every spelling of the hidden paths inside `source`. They may not exist yet, and may lead
/// through links, which the guest must not redirect either.
pub(super) fn hidden_within(source: &Path, hidden: &[PathBuf]) -> Vec<TreePath> {
    let spelling = |path: &Path, start: &Path| {
        let resolved = start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?);
        let inside: PathBuf = resolved.strip_prefix(source).ok()?.components().collect();
        TreePath::of(&inside).ok()
    };
    let mut found: Vec<_> = hidden
        .iter()
        .flat_map(|path| path.ancestors().filter_map(move |start| spelling(path, start)))
        .collect();
    found.sort();
    found.dedup();
    found
}
