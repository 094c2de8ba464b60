//! Makes the guest's version of an entry on the host, so that it appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Uid, chownat, fchmod, fstat, futimens, linkat, mkdirat, openat,
    renameat, symlinkat, unlinkat, utimensat,
};
use serde::{Deserialize, Serialize};

use super::changes::{Content, Version};
use super::path::TreePath;
use super::state::State;
use super::wire::PERMISSIONS;
use crate::random::random;

/// The temporary name of drafts. It is random, so that the guest cannot have taken it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Drafter(String);

/// A finished file, link or empty folder under a temporary name, removed unless it is given its real one.
pub(super) struct Draft<'a> {
    folder: BorrowedFd<'a>,
    name: &'a str,
}

impl Drafter {
    pub fn new() -> io::Result<Self> {
        Ok(Self(format!(".stockade-{}", hex::encode(random::<8>()?))))
    }

    /// An interrupted attempt may have left a draft.
    pub fn remove_from(&self, folder: impl AsFd) {
        remove(folder.as_fd(), &self.0);
    }

    pub fn write<'a>(
        &'a self,
        folder: BorrowedFd<'a>,
        content: &Content,
        path: &TreePath,
        version: &Version,
        owner: Option<(u32, u32)>,
    ) -> io::Result<Draft<'a>> {
        let (name, times) = (&*self.0, version.attributes.times());
        self.remove_from(folder);
        let draft = Draft { folder, name };
        if let State::Link { target } = &version.state {
            symlinkat(target.as_path(), folder, name)?;
            give(folder, OsStr::new(name), owner);
            utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        } else if version.is_folder() {
            mkdirat(folder, name, Mode::RWXU)?;
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let made = openat(folder, name, flags, Mode::empty())?;
            give(&made, OsStr::new(""), owner);
            // It keeps an inherited setgid bit, and its owner can write to it until it is filled.
            let special = fstat(&made)?.st_mode & !PERMISSIONS;
            fchmod(&made, Mode::from_raw_mode(special | version.attributes.mode) | Mode::RWXU)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            content.copy(path, version, &mut file)?;
            give(&file, OsStr::new(""), owner);
            fchmod(&file, Mode::from_raw_mode(version.attributes.mode))?;
            futimens(&file, &times)?;
        }
        Ok(draft)
    }
}

impl Draft<'_> {
    pub fn rename(mut self, name: &OsStr) -> io::Result<()> {
        renameat(self.folder, self.name, self.folder, name)?;
        self.name = "";
        Ok(())
    }

    /// Fails if the name is taken.
    pub fn link(self, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
        Ok(linkat(self.folder, self.name, folder, name, AtFlags::empty())?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            remove(self.folder, self.name);
        }
    }
}

fn remove(folder: BorrowedFd<'_>, draft: &str) {
    if unlinkat(folder, draft, AtFlags::empty()) == Err(rustix::io::Errno::ISDIR) {
        let _ = unlinkat(folder, draft, AtFlags::REMOVEDIR);
    }
}

/// An empty `name` stands for `at` itself. Some file systems have no owners to set, and the
/// content matters more, so a failure is passed over.
pub(super) fn give(at: impl AsFd, name: &OsStr, owner: Option<(u32, u32)>) {
    if let Some((uid, gid)) = owner {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let _ = chownat(at, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), flags);
    }
}
