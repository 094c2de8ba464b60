//! Gives a new sandbox the changes that an earlier one left.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, linkat, mkdirat, mknodat};
use rustix::process::{getegid, geteuid};

use super::ChangeSet;
use crate::transfer::changes::{Content, Version};
use crate::transfer::path::TreePath;
use crate::transfer::place::give;
use crate::transfer::tree::{Facts, Tree};

const USUAL_FOLDER_MODE: u32 = 0o755;

impl ChangeSet {
    /// Makes the changes in a folder that nobody uses yet: a copy of the source, or the empty upper
    /// folder of an overlay. The folders' permissions are left to the caller, in `modes`.
    pub(in crate::transfer) fn lay_over_folder(
        &self,
        top: &Path,
        is_overlay: bool,
        modes: &mut BTreeMap<TreePath, u32>,
    ) -> io::Result<()> {
        let (host, tree, content) = (self.host()?, Tree::open(top, true)?, self.content()?);
        let on_host = |path: &TreePath| host.facts(path).ok().flatten();
        let clear = |path: &TreePath| match tree.facts(path)? {
            Some(facts) if facts.is_folder() => fs::remove_dir_all(top.join(path.as_path())),
            Some(_) => fs::remove_file(top.join(path.as_path())),
            None => Ok(()),
        };
        for (path, entry) in self.entries.iter().filter(|(path, _)| !self.is_buried(path)) {
            if entry.after.is_none() && on_host(path).is_none() {
                continue;
            }
            let own = entry.ends_as_folder().then(|| path.clone());
            let folders: Vec<_> = own.into_iter().chain(path.parents()).collect();
            for folder in folders.into_iter().rev() {
                if modes.contains_key(&folder) {
                    continue;
                }
                clear(&folder)?;
                let (parent, name) = tree.locate(&folder)?;
                mkdirat(parent, name, Mode::RWXU)?;
                let mode = on_host(&folder).filter(Facts::is_folder);
                modes.insert(folder, mode.map_or(USUAL_FOLDER_MODE, |it| it.attributes.mode));
            }
            if let Some(folder) = entry.after.as_ref().filter(|version| version.is_folder()) {
                modes.insert(path.clone(), folder.attributes.mode);
                continue;
            }
            clear(path)?;
            match &entry.after {
                Some(version) => self.share(&content, path, version, &tree)?,
                None if is_overlay => {
                    // This device is how an overlay marks a removal.
                    let (folder, name) = tree.locate(path)?;
                    mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Edits a listing of the source. Returns the tree that the changed files are in.
    pub(in crate::transfer) fn lay_over_listing(
        &self,
        listing: &mut BTreeMap<TreePath, Facts>,
    ) -> io::Result<Tree> {
        let changed = self.changed()?;
        let top = *listing.get(&TreePath::default()).ok_or(io::ErrorKind::NotFound)?;
        listing.retain(|path, _| !self.entries.contains_key(path) && !self.is_buried(path));
        for (path, entry) in self.entries.iter().filter(|(path, _)| !self.is_buried(path)) {
            let Some(version) = &entry.after else { continue };
            for parent in path.parents() {
                if !listing.get(&parent).is_some_and(Facts::is_folder) {
                    listing.insert(parent, top);
                }
            }
            let mut facts = match version.is_folder() {
                true => top,
                false => changed.facts(path)?.ok_or(io::ErrorKind::NotFound)?,
            };
            facts.attributes = version.attributes;
            listing.insert(path.clone(), facts);
        }
        Ok(changed)
    }

    /// Puts a file or link into another layer, if it can without copying it.
    pub(super) fn share(
        &self,
        content: &Content,
        path: &TreePath,
        version: &Version,
        into: &Tree,
    ) -> io::Result<()> {
        let (folder, name) = into.make_way(path)?;
        if let Content::Folder(from) = content
            && linkat(from.locate(path)?.0, &name, &folder, &name, AtFlags::empty()).is_ok()
        {
            // Another of the earlier sandbox's users may have made it.
            give(&folder, &name, Some((geteuid().as_raw(), getegid().as_raw())));
            return Ok(());
        }
        self.drafter.write(folder.as_fd(), content, path, version, None)?.rename(&name)
    }

    pub(super) fn content(&self) -> io::Result<Content> {
        self.changed().map(Content::Folder)
    }

    /// Whether a folder above it is removed, or replaced by a file or link.
    pub(in crate::transfer) fn is_buried(&self, path: &TreePath) -> bool {
        path.parents()
            .any(|parent| self.entries.get(&parent).is_some_and(|it| !it.ends_as_folder()))
    }
}
