//! Reads an overlay's upper folder. Nothing of the source is read but what that names.
//!
//! An overlay keeps no base version. But a file on the host is still the one that the guest was
//! given if its change time, which nobody can set, is from before the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Found, Layer, OnHost, Scan};
use crate::transfer::path::TreePath;
use crate::transfer::tree::{Facts, Tree};

/// The paths that the host was seen to change, each ended by a zero byte. It tells of removals and
/// moves, which leave no change time behind, and of edits after the clock was set back.
const JOURNAL_FILE: &str = "host-changes";

struct Host<'a> {
    layer: &'a Layer,
    /// `None` if the source has gone.
    tree: Option<Tree>,
    journal: BTreeSet<TreePath>,
    moved: BTreeMap<TreePath, bool>,
}

impl Layer {
    /// `paths` are relative to the source.
    pub fn note_host_changes<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> io::Result<()> {
        let lines: Vec<u8> =
            paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        let journal =
            File::options().create(true).append(true).open(self.path().join(JOURNAL_FILE));
        journal?.write_all(&lines)
    }

    pub(super) fn scan_overlay(&self) -> io::Result<Scan> {
        let files = self.changed()?;
        let listing = files.list(|_, _| false)?;
        let journal = fs::read(self.path().join(JOURNAL_FILE)).unwrap_or_default();
        let journal = journal.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        let journal = journal.flat_map(|path| TreePath::parse(path.into())).collect();
        let mut host =
            Host { layer: self, tree: self.host().ok(), journal, moved: BTreeMap::new() };

        let mut scan = Scan { unread: listing.unread.clone(), ..Scan::default() };
        let written = listing.entries.iter().map(|(path, facts)| (path, Some(*facts)));
        // A device marks a removal. A socket or a pipe stays behind, which comes to the same.
        for (path, facts) in written.chain(listing.special.iter().map(|path| (path, None))) {
            let now = host.facts(path);
            let is_folder = facts.is_some_and(|facts| facts.is_folder());
            if now.is_some_and(|now| now.is_folder()) {
                if !is_folder || is_opaque(&files, path) {
                    for (below, now) in host.list(path)? {
                        if below != *path && !listing.entries.contains_key(&below) {
                            let host = host.judge(&below, Some(now));
                            scan.found.insert(below, Found { facts: None, host });
                        }
                    }
                }
                // The mode that differs is the host's own doing.
                if is_folder && now.is_some_and(|now| self.was_altered(now)) {
                    continue;
                }
            }
            let host =
                if is_folder && now.is_none() { OnHost::Absent } else { host.judge(path, now) };
            scan.found.insert(path.clone(), Found { facts, host });
        }
        Ok(scan)
    }

    /// Whether a folder itself was moved or given another mode. A new name in it moves both times.
    fn was_altered(&self, folder: Facts) -> bool {
        folder.changed >= self.since && folder.changed != folder.attributes.modified
    }
}

impl Host<'_> {
    fn facts(&self, path: &TreePath) -> Option<Facts> {
        self.tree.as_ref()?.facts(path).ok().flatten()
    }

    fn list(&self, folder: &TreePath) -> io::Result<BTreeMap<TreePath, Facts>> {
        let Some(tree) = &self.tree else { return Ok(BTreeMap::new()) };
        Ok(tree.list_from(folder, |path, _| self.layer.is_hidden(path))?.entries)
    }

    fn judge(&mut self, path: &TreePath, now: Option<Facts>) -> OnHost {
        let has_gone = |path: &TreePath| self.journal.contains(path) && self.facts(path).is_none();
        match now {
            None if has_gone(path) || path.parents().any(|parent| has_gone(&parent)) => {
                OnHost::Changed
            }
            None => OnHost::Absent,
            Some(now) if now.is_folder() => OnHost::Untouched(now),
            Some(now) if now.changed >= self.layer.since => OnHost::Changed,
            Some(_) if self.journal.contains(path) => OnHost::Changed,
            Some(_) if path.parents().any(|parent| self.may_have_moved(parent)) => OnHost::Changed,
            Some(now) => OnHost::Untouched(now),
        }
    }

    /// Files keep their times when their folder takes another's place.
    fn may_have_moved(&mut self, folder: TreePath) -> bool {
        if let Some(known) = self.moved.get(&folder) {
            return *known;
        }
        let is_altered = || self.facts(&folder).is_some_and(|now| self.layer.was_altered(now));
        let moved = !folder.is_top() && (self.journal.contains(&folder) || is_altered());
        *self.moved.entry(folder).or_insert(moved)
    }
}

/// Whether the folder was removed and made again, so that it hides all that the source has there.
fn is_opaque(files: &Tree, path: &TreePath) -> bool {
    let mut value = [0u8; 1];
    files.folder(path).is_ok_and(|folder| {
        rustix::fs::fgetxattr(folder, "user.overlay.opaque", &mut value[..]).is_ok()
    }) && value == *b"y"
}
