//! A layer that is a whole copy of the source, by reflink where the file system has them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Mode, mkdirat, unlinkat};
use serde::{Deserialize, Serialize};

use super::{Found, Layer, OnHost, Scan};
use crate::transfer::changes::{Content, Version};
use crate::transfer::path::TreePath;
use crate::transfer::pending::ChangeSet;
use crate::transfer::place::Drafter;
use crate::transfer::state::Stamp;
use crate::transfer::tree::Facts;

/// The layer's own version covers it.
const MANIFEST_FILE: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
enum Copied {
    Folder { mode: u32 },
    Other { original: Stamp, copy: Stamp },
}

impl Layer {
    /// The folders' permissions are left to the caller, in `modes`.
    pub(super) fn copy_source(&mut self, modes: &mut BTreeMap<TreePath, u32>) -> io::Result<()> {
        let (host, files, drafter) = (self.host()?, self.changed()?, Drafter::new()?);
        let listing = host.list(|path, _| self.is_hidden(path))?;
        let (content, mut manifest) = (Content::Folder(self.host()?), BTreeMap::new());
        self.uncopied = listing.unread;
        for (path, facts) in listing.entries {
            let (folder, name) = files.locate(&path)?;
            if facts.is_folder() {
                if !path.is_top() {
                    mkdirat(folder, name, Mode::RWXU)?;
                }
                modes.insert(path.clone(), facts.attributes.mode);
                manifest.insert(path, Copied::Folder { mode: facts.attributes.mode });
                continue;
            }
            let drafted = Version::of(&host, &path, facts)
                .and_then(|version| drafter.write(folder.as_fd(), &content, &path, &version, None));
            match drafted {
                Ok(draft) => draft.rename(&name)?,
                Err(error) => match error.kind() {
                    io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => {
                        self.uncopied.push(path);
                        continue;
                    }
                    _ => return Err(error),
                },
            }
            let copy = Stamp::of(Facts::at(&folder, &name)?);
            manifest.insert(path, Copied::Other { original: Stamp::of(facts), copy });
        }
        fs::write(self.path().join(MANIFEST_FILE), serde_json::to_vec(&manifest)?)
    }

    pub(super) fn scan_copy(&self) -> io::Result<Scan> {
        let manifest: BTreeMap<TreePath, Copied> =
            serde_json::from_slice(&fs::read(self.path().join(MANIFEST_FILE))?)?;
        let (host, listing) = (self.host().ok(), self.changed()?.list(|_, _| false)?);
        let on_host = |path: &TreePath| {
            let now = host.as_ref().and_then(|host| host.facts(path).ok().flatten());
            match (manifest.get(path), now) {
                (None, _) => OnHost::Absent,
                (Some(Copied::Folder { .. }), Some(now)) if now.is_folder() => {
                    OnHost::Untouched(now)
                }
                (Some(Copied::Other { original, .. }), Some(now)) if original.fits(now) => {
                    OnHost::Untouched(now)
                }
                _ => OnHost::Changed,
            }
        };
        let is_as_copied = |path: &TreePath, facts: &Facts| match manifest.get(path) {
            Some(Copied::Folder { mode }) => facts.is_folder() && *mode == facts.attributes.mode,
            Some(Copied::Other { copy, .. }) => copy.fits(*facts),
            None => false,
        };
        // What cannot be seen has not been removed.
        let is_gone = |path: &&TreePath| {
            !listing.entries.contains_key(*path)
                && !path.parents().any(|parent| listing.unread.contains(&parent))
        };
        let written = listing.entries.iter().filter(|(path, facts)| !is_as_copied(path, facts));
        let removed = manifest.keys().filter(is_gone).map(|path| (path, None));
        let all = written.map(|(path, facts)| (path, Some(*facts))).chain(removed);
        let found = all.map(|(path, facts)| (path.clone(), Found { facts, host: on_host(path) }));
        Ok(Scan { found: found.collect(), unread: listing.unread.clone() })
    }

    /// Frees the space of what the guest left alone. The rest goes with the whole folder.
    pub(super) fn prune_copy(&self, set: &ChangeSet) -> io::Result<()> {
        let files = self.changed()?;
        for (path, facts) in files.list(|_, _| false)?.entries.iter().rev() {
            if !path.is_top() && !set.entries.contains_key(path) && !set.unread.contains(path) {
                let (folder, name) = files.locate(path)?;
                let flags = if facts.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                let _ = unlinkat(folder, name, flags);
            }
        }
        fs::remove_file(self.path().join(MANIFEST_FILE))
    }
}
