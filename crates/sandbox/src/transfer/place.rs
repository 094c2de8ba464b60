//! Makes the guest's version of a file or link on the host, so that it appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Uid, chownat, fchmod, futimens, openat, renameat, symlinkat,
    unlinkat, utimensat,
};

use super::baseline::State;
use super::changes::{Changes, Version};

/// A finished file or link under a temporary name, removed unless it is given its real one.
pub(super) struct Draft<'a> {
    folder: BorrowedFd<'a>,
    name: String,
}

impl<'a> Draft<'a> {
    pub fn write(
        folder: BorrowedFd<'a>,
        changes: &Changes,
        version: &Version,
        owner: Option<(u32, u32)>,
    ) -> io::Result<Self> {
        let draft = Self { folder, name: temporary_name()? };
        let times = version.attributes.times();
        if let State::Link { target } = &version.state {
            symlinkat(target.as_path(), folder, &draft.name)?;
            give(folder, OsStr::new(&draft.name), owner);
            utimensat(folder, &draft.name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        } else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(folder, &draft.name, flags, Mode::RUSR | Mode::WUSR)?);
            changes.copy_content(version, &mut file)?;
            give(&file, OsStr::new(""), owner);
            fchmod(&file, Mode::from_raw_mode(version.attributes.mode))?;
            futimens(&file, &times)?;
        }
        Ok(draft)
    }

    pub fn rename(mut self, name: &OsStr) -> io::Result<()> {
        renameat(self.folder, &self.name, self.folder, name)?;
        self.name.clear();
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            let _ = unlinkat(self.folder, &self.name, AtFlags::empty());
        }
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

/// Random, so that the guest cannot have taken it.
fn temporary_name() -> io::Result<String> {
    let random = ring::rand::generate::<[u8; 8]>(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("no random numbers are to be had"))?;
    Ok(format!(".stockade-{}", hex::encode(random.expose())))
}
