//! The host's paths that policy shares with a sandbox.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use stockade_policy::Mount;

use super::{masks, workspace};
use crate::error::{Result, SandboxError};
use crate::namespace::{Content, Entry};

pub struct Shares<'a> {
    /// Canonical, as [`super::choose_workspace`] returns it.
    pub workspace: &'a Path,
    /// Otherwise `workspace` is only a path of the guest.
    pub shares_workspace: bool,
    /// As the user gave it, if they did.
    pub named_workspace: Option<&'a Path>,
    pub workspace_writable: bool,
    pub mounts: &'a [Mount],
    /// Folders of Stockade's own state that are there to be shown.
    pub volumes: Vec<Mount>,
    /// A folder that takes the place of the guest's home.
    pub persistent_home: Option<PathBuf>,
    /// Stockade's own state, which no mount may show.
    pub private_paths: Vec<PathBuf>,
}

impl Shares<'_> {
    /// All that is mounted over an image, whose account has this home.
    pub fn over_image(&self, home: &Path) -> Result<Vec<Entry>> {
        let mut entries = vec![Entry::new("/dev/shm", Content::Scratch { mode: 0o1777 })];
        entries.extend(
            self.persistent_home.iter().map(|folder| Entry::new(home, shared(folder, true))),
        );
        self.complete(entries, self.asked()?)
    }

    /// The workspace and the mounts.
    pub(super) fn asked(&self) -> Result<Vec<Entry>> {
        if let Some(named) = self.named_workspace {
            self.refuse_planted_link(named, self.workspace)?;
        }
        let workspace = Entry::new(self.workspace, shared(self.workspace, self.workspace_writable));
        let mut asked = Vec::from_iter(self.shares_workspace.then_some(workspace));
        for mount in self.mounts {
            let source = self.checked_source(mount)?;
            asked.push(Entry::new(&mount.target, shared(&source, mount.writable)));
        }
        Ok(asked)
    }

    /// Puts both lists in the order of mounting, with masks over Stockade's own state.
    pub(super) fn complete(
        &self,
        mut entries: Vec<Entry>,
        asked: Vec<Entry>,
    ) -> Result<Vec<Entry>> {
        masks::refuse_private_sources(&asked, &self.private_paths)?;
        entries.extend(asked);
        let volume = |it: &Mount| Entry::new(&it.target, shared(&it.source, it.writable));
        entries.extend(self.volumes.iter().map(volume));
        // A mount must come after those above it. Of equals, the one asked for ends up on top.
        entries.sort_by_key(|entry| entry.target.components().count());
        let masks = masks::over(&entries, &self.private_paths)?;
        entries.extend(masks);
        Ok(entries)
    }

    /// An earlier run may have put a link in any folder that an agent can write to.
    fn refuse_planted_link(&self, written: &Path, resolved: &Path) -> Result<()> {
        let mounts = self.mounts.iter().filter(|mount| mount.writable);
        let mut writable =
            mounts.flat_map(|mount| mount.source.canonicalize()).chain([self.workspace.into()]);
        if !writable.any(|folder| workspace::leaves_through_link(written, resolved, &folder)) {
            return Ok(());
        }
        Err(SandboxError::new(
            format!(
                "cannot share {}: a link in a shared folder leads to {}, and an agent may have made it",
                written.display(),
                resolved.display()
            ),
            "If you mean that path, name it directly.",
        ))
    }

    fn checked_source(&self, mount: &Mount) -> Result<PathBuf> {
        let refuse = |why: &str, remedy: &str| {
            SandboxError::new(format!("cannot mount {}: {why}", mount.source.display()), remedy)
        };
        let source = mount.source.canonicalize().map_err(|cause| {
            refuse(&cause.to_string(), "Create it, or correct --mount or `sandbox.mounts`.")
        })?;
        if mount.target.parent().is_none() {
            return Err(refuse(
                "it would replace the root",
                "Give a target, as in --mount SRC:/mnt/data.",
            ));
        }
        self.refuse_planted_link(&mount.source, &source)?;
        if std::fs::metadata(&source).is_ok_and(|found| found.file_type().is_socket()) {
            return Err(refuse(
                "it is a socket, and the host's sockets are never reachable from inside",
                "Serve it on a loopback port, and pass --host-port PORT.",
            ));
        }
        Ok(source)
    }
}

pub(super) fn shared(source: &Path, writable: bool) -> Content {
    Content::Shared { source: source.into(), writable }
}
