//! Entries of another owner or group, which a rootless overlay cannot copy up: writing to one, or
//! below one, gives EOVERFLOW. Those that the user could write to are put into the layer beforehand.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, Dir, FileType, Mode, accessat, fchmod, mkdirat};
use rustix::process::{getegid, geteuid};

use super::Layer;
use crate::namespace::OverlayHandle;
use crate::transfer::baseline::hidden_within;
use crate::transfer::changes::{Content, Version};
use crate::transfer::path::TreePath;
use crate::transfer::place::Drafter;
use crate::transfer::tree::{Facts, MAX_ENTRIES, Tree};

/// A walk of the source, breadth first, that can be taken in steps.
pub struct Survey {
    tree: Tree,
    hidden: Vec<TreePath>,
    /// `None` for root, whose mounts give the guest the owner's files and no others.
    own_ids: Option<(u32, u32)>,
    waiting: VecDeque<TreePath>,
    current: Option<(TreePath, Dir)>,
    seen: usize,
    /// These two are relative to the source. A folder comes before what it holds.
    pub folders: Vec<PathBuf>,
    pub foreign: Vec<PathBuf>,
}

impl Survey {
    pub fn new(source: &Path, hidden: &[PathBuf]) -> io::Result<Self> {
        Ok(Self {
            tree: Tree::open(source, true)?,
            hidden: hidden_within(source, hidden),
            own_ids: (!geteuid().is_root()).then(own_ids),
            waiting: [TreePath::default()].into(),
            current: None,
            seen: 0,
            folders: Vec::new(),
            foreign: Vec::new(),
        })
    }

    /// Looks at up to `count` more entries. Returns whether there may be others.
    pub fn advance(&mut self, count: usize) -> bool {
        for _ in 0..count {
            let Some((folder, entries)) = &mut self.current else {
                let Some(path) = self.waiting.pop_front() else { return false };
                let entries = self.tree.folder(&path).ok().and_then(|folder| Dir::new(folder).ok());
                self.folders.push(path.as_path().into());
                self.current = entries.map(|entries| (path, entries));
                continue;
            };
            let (Some(Ok(entry)), Ok(parent)) = (entries.next(), entries.fd()) else {
                self.current = None;
                continue;
            };
            self.seen += 1;
            let name = entry.file_name();
            let (Ok(path), Ok(facts)) = (folder.join(name.to_bytes()), Facts::at(parent, name))
            else {
                continue;
            };
            if self.hidden.iter().any(|hidden| path.may_be_within(hidden)) {
                continue;
            }
            let is_plain = matches!(facts.kind, FileType::Directory | FileType::RegularFile);
            let is_writable =
                || is_plain && accessat(parent, name, Access::WRITE_OK, AtFlags::empty()).is_ok();
            if self
                .own_ids
                .is_some_and(|own| facts.owner != own && (facts.owner.0 == own.0 || is_writable()))
            {
                self.foreign.push(path.as_path().into());
            }
            if facts.is_folder() {
                self.waiting.push_back(path);
            }
        }
        self.seen < MAX_ENTRIES
    }
}

impl Layer {
    /// Gives the overlay a copy of an entry that the guest can write to. Refresh it afterwards.
    pub fn adopt(&self, overlay: &OverlayHandle, path: &Path) -> io::Result<()> {
        let (path, view, files) = (TreePath::of(path)?, Tree::at(overlay.root()?), self.changed()?);
        // The guest may have removed or replaced it by now.
        let seen = view.facts(&path)?.filter(|facts| facts.owner != own_ids());
        let (Some(facts), Some(parent)) = (seen, path.parent()) else { return Ok(()) };
        if files.folder(&parent).is_err() {
            // The overlay must copy the folders above up itself, since the guest may be using them.
            overlay.refresh()?;
            let parent = File::from(view.folder(&parent)?);
            parent.set_permissions(parent.metadata()?.permissions())?;
        }
        let (folder, name) = files.locate(&path)?;
        if facts.is_folder() {
            mkdirat(folder, name, Mode::RWXU)?;
            return Ok(fchmod(files.folder(&path)?, Mode::from_raw_mode(facts.attributes.mode))?);
        }
        let host = self.host()?;
        let version = Version::of(&host, &path, facts)?;
        let (outside, drafter) = (File::open(self.path())?, Drafter::new()?);
        let draft =
            drafter.write(outside.as_fd(), &Content::Folder(host), &path, &version, None)?;
        draft.link(folder, &name)
    }
}

fn own_ids() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}
