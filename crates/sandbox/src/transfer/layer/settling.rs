//! Turns a layer into a set of changes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::FileType;

use super::{Found, Layer, LayerKind, OnHost, RECORD_FILE, Scan, WORK_FOLDER};
use crate::error::{Result, Step};
use crate::holes::is_mostly_holes;
use crate::namespace::{open_up_tree, remove_tree};
use crate::transfer::changes::Version;
use crate::transfer::path::TreePath;
use crate::transfer::pending::ChangeSet;
use crate::transfer::state::{Stamp, State};
use crate::transfer::tree::{Facts, Tree};

/// Beyond these, a removed file is stamped and not hashed, so that `rm -r target` is quick.
const MAX_HASHED_REMOVALS: usize = 2000;
const MAX_HASHED_REMOVAL_BYTES: u64 = 1 << 20;

impl Layer {
    /// The changes so far. Nothing is written, so the guest may be running.
    pub fn glimpse(&self) -> Result<ChangeSet> {
        let earlier = ChangeSet::load(&self.folder)?;
        self.gather(earlier.as_ref()).step("read the sandbox's changes")
    }

    /// Records the changes, once nothing runs. An empty set is not recorded unless one was there.
    pub fn settle(self) -> Result<ChangeSet> {
        let earlier = ChangeSet::load(&self.folder)?;
        let settle = || {
            // The kernel closes these to their owner.
            let work = self.path().join(WORK_FOLDER);
            for closed in ["work", "work/incompat", "work/incompat/volatile"] {
                let _ = fs::set_permissions(work.join(closed), Permissions::from_mode(0o700));
            }
            let mut set = self.gather(earlier.as_ref());
            if !set.as_ref().is_ok_and(|set| set.unread.is_empty()) {
                open_up_tree(&self.files())?;
                set = self.gather(earlier.as_ref());
            }
            let set = set?;
            if set.is_empty() && set.unread.is_empty() && earlier.is_none() {
                return Ok(set);
            }
            set.save_new()?;
            fs::remove_file(self.folder.join(RECORD_FILE))?;
            // These only free space.
            let _ = match self.kind {
                LayerKind::Overlay => remove_tree(&work),
                LayerKind::Copy => self.prune_copy(&set),
            };
            set.sweep();
            io::Result::Ok(set)
        };
        settle().step("record the sandbox's changes").map_err(|error| {
            let files = self.files();
            error.with_remedy(format!(
                "They are in {}. `stockade diff` tries again.",
                files.display()
            ))
        })
    }

    fn gather(&self, earlier: Option<&ChangeSet>) -> io::Result<ChangeSet> {
        let Scan { found, unread } = match self.kind {
            LayerKind::Overlay => self.scan_overlay()?,
            LayerKind::Copy => self.scan_copy()?,
        };
        let (source, files, host) = (self.source.as_path(), self.changed()?, self.host().ok());
        let mut set = ChangeSet::new(&self.folder, source, self.hidden.clone(), self.name.clone())?;
        set.unread.extend(unread);
        let is_few = found.values().filter(|it| it.facts.is_none()).count() <= MAX_HASHED_REMOVALS;
        for (path, Found { facts, host: on_host }) in found {
            let inherited = earlier.and_then(|set| set.entries.get(&path));
            let is_removed = facts.is_none();
            let before = match (inherited, on_host, &host) {
                (Some(entry), ..) => entry.before.clone(),
                // The host made it in a folder that an earlier run had removed.
                _ if is_removed && earlier.is_some_and(|set| set.is_buried(&path)) => continue,
                (_, OnHost::Absent, _) => None,
                (_, OnHost::Untouched(now), Some(host)) => {
                    let is_hashed = !is_removed || is_few && now.size <= MAX_HASHED_REMOVAL_BYTES;
                    Some(base_state(host, &path, now, is_hashed))
                }
                _ => Some(State::Unknown),
            };
            let is_gone =
                || host.as_ref().is_none_or(|host| !matches!(host.facts(&path), Ok(Some(_))));
            if is_removed && is_gone() {
                continue;
            }
            match facts.map(|facts| version(&files, &path, facts, before.as_ref())).transpose() {
                Ok(after) => set.add(path, before, after),
                Err(_) => _ = set.unread.insert(path),
            }
        }
        set.forget_mount_points(&self.mount_points);
        Ok(set)
    }
}

fn base_state(host: &Tree, path: &TreePath, facts: Facts, is_hashed: bool) -> State {
    let stamped = State::Stamped(Stamp::of(facts));
    if facts.kind == FileType::RegularFile && !is_hashed {
        return stamped;
    }
    match State::of(host, path, facts) {
        // The user may have saved it while it was being read.
        Ok(state) if facts.is_folder() || host.facts(path).ok().flatten() == Some(facts) => state,
        Ok(_) => State::Unknown,
        Err(_) => stamped,
    }
}

fn version(
    files: &Tree,
    path: &TreePath,
    facts: Facts,
    before: Option<&State>,
) -> io::Result<Version> {
    let mut version = Version::of(files, path, facts)?;
    if facts.kind == FileType::RegularFile {
        if is_mostly_holes(&files.file(path)?.0) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // An overlay copies a file that is merely opened for writing.
        if matches!(before, Some(State::File { .. })) {
            version.state = State::of(files, path, facts)?;
        }
    }
    Ok(version)
}
