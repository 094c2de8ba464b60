//! Counts the space that files take, in folders that a guest may be changing meanwhile.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, fstat, openat, statat};
use rustix::io::Errno;

use crate::namespace::processes::{self, Process};

/// The least that a name counts for, so that empty files cannot use up the host's inodes.
pub(super) const ENTRY_BYTES: u64 = 4096;
/// Deeper folders are left by `..`, so that no tree takes more descriptors than this.
const OPEN_LEVELS: usize = 16;

#[derive(Default)]
pub(super) struct Count {
    pub bytes: u64,
    /// Something was closed to this process, and is missing from `bytes`.
    pub was_denied: bool,
    /// Folders, and files that may be met again.
    seen: HashSet<(u64, u64)>,
}

/// A folder on the way down, and those in it that are still to be entered.
struct Level {
    folder: Option<OwnedFd>,
    identity: (u64, u64),
    waiting: Vec<CString>,
}

impl Count {
    /// Follows no link.
    pub fn of(paths: &[PathBuf]) -> Self {
        let mut count = Self::default();
        for path in paths {
            match statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if kind(&found) != FileType::Directory => count.add(&found),
                _ => count.walk(open_folder(CWD, path)),
            }
        }
        count
    }

    /// Adds the files that are open but have no name. `processes` is the sandbox's own /proc.
    pub fn add_deleted(&mut self, processes: BorrowedFd<'_>) {
        for Process { folder, .. } in processes::list(processes) {
            for number in self.numbers_in(processes, &format!("{folder}/fd")) {
                let (path, flags) =
                    (format!("{folder}/fd/{number}"), OFlags::PATH | OFlags::CLOEXEC);
                let Ok(file) = openat(processes, path, flags, Mode::empty()) else { continue };
                if let Ok(found) = fstat(&file)
                    && (kind(&found), found.st_nlink) == (FileType::RegularFile, 0)
                    && rustix::fs::fstatfs(&file).is_ok_and(|it| !is_in_memory(&it))
                    && self.seen.insert(identity(&found))
                {
                    self.bytes += size(&found);
                }
            }
        }
    }

    fn walk(&mut self, top: rustix::io::Result<OwnedFd>) {
        let mut levels = Vec::from_iter(self.enter(top));
        while let Some(level) = levels.last_mut() {
            let below = level.folder.as_ref().zip(level.waiting.pop());
            match below.map(|(folder, name)| open_folder(folder.as_fd(), &*name)) {
                Some(below) => {
                    let Some(below) = self.enter(below) else { continue };
                    if let Some(level) = levels.get_mut(OPEN_LEVELS..).and_then(<[_]>::last_mut) {
                        level.folder = None;
                    }
                    levels.push(below);
                }
                None => {
                    let left = levels.pop().and_then(|level| level.folder);
                    if let Some(level) = levels.last_mut().filter(|level| level.folder.is_none()) {
                        // If the guest has moved it, the rest of this level waits for the next count.
                        let above = left.and_then(|left| open_folder(left.as_fd(), "..").ok());
                        level.folder = above
                            .filter(|it| fstat(it).is_ok_and(|it| identity(&it) == level.identity));
                    }
                }
            }
        }
    }

    /// Counts a folder and its files.
    fn enter(&mut self, folder: rustix::io::Result<OwnedFd>) -> Option<Level> {
        let folder = self.heed(folder)?;
        let found = fstat(&folder).ok().filter(|found| self.seen.insert(identity(found)))?;
        self.bytes += size(&found);
        let mut waiting = Vec::new();
        for entry in self.heed(Dir::read_from(&folder))?.map_while(Result::ok) {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            match self.heed(statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)) {
                Some(found) if kind(&found) == FileType::Directory => waiting.push(name.into()),
                Some(found) => self.add(&found),
                None => {}
            }
        }
        Some(Level { folder: Some(folder), identity: identity(&found), waiting })
    }

    fn add(&mut self, file: &Stat) {
        let is_new = file.st_nlink < 2 || self.seen.insert(identity(file));
        self.bytes += if is_new { size(file) } else { ENTRY_BYTES };
    }

    fn numbers_in(&mut self, parent: BorrowedFd<'_>, path: &str) -> Vec<u32> {
        let number = |name: &CStr| name.to_str().ok()?.parse().ok();
        let listing = self.heed(open_folder(parent, path).and_then(Dir::new));
        let entries = listing.into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| number(entry.file_name())).collect()
    }

    fn heed<T>(&mut self, outcome: rustix::io::Result<T>) -> Option<T> {
        outcome.inspect_err(|cause| self.was_denied |= *cause == Errno::ACCESS).ok()
    }
}

pub(super) fn is_in_memory(filesystem: &rustix::fs::StatFs) -> bool {
    filesystem.f_type == libc::TMPFS_MAGIC
}

fn open_folder(
    parent: BorrowedFd<'_>,
    name: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

fn kind(found: &Stat) -> FileType {
    FileType::from_raw_mode(found.st_mode)
}

fn identity(found: &Stat) -> (u64, u64) {
    (found.st_dev, found.st_ino)
}

fn size(found: &Stat) -> u64 {
    (found.st_blocks as u64 * 512).max(ENTRY_BYTES)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const MEBIBYTE: u64 = 1 << 20;

    fn mebibytes(paths: &[PathBuf]) -> u64 {
        Count::of(paths).bytes / MEBIBYTE
    }

    #[test]
    fn a_file_counts_once_however_it_is_reached_and_holes_and_links_do_not() {
        let (top, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let inner = top.path().join("inner");
        fs::create_dir(&inner).unwrap();
        fs::write(inner.join("file"), vec![1; 2 << 20]).unwrap();
        fs::hard_link(inner.join("file"), top.path().join("again")).unwrap();
        fs::File::create(top.path().join("sparse")).unwrap().set_len(1 << 30).unwrap();
        fs::write(outside.path().join("other"), vec![1; 3 << 20]).unwrap();
        std::os::unix::fs::symlink(outside.path(), top.path().join("link")).unwrap();

        assert_eq!(mebibytes(&[top.path().into(), inner]), 2);
        assert_eq!(mebibytes(&[outside.path().join("other")]), 3);
    }

    #[test]
    fn every_branch_of_a_deep_tree_is_counted_and_empty_files_are_not_free() {
        let top = tempfile::tempdir().unwrap();
        let (mut path, depth) = (top.path().to_owned(), 5 * OPEN_LEVELS as u64);
        for _ in 0..depth {
            for side in ["a", "z"] {
                fs::create_dir_all(path.join(side)).unwrap();
                fs::write(path.join(side).join("empty"), "").unwrap();
            }
            path.push("m");
        }
        assert_eq!(Count::of(&[top.path().into()]).bytes, 5 * depth * ENTRY_BYTES);
    }
}
