//! Removes folders that a guest has filled.
//!
//! The standard library takes a stack frame and a descriptor for each level, so a deep enough tree
//! would end the process. Here what lies too deep is moved up to the top, and removed from there.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

const MAX_DEPTH: usize = 32;

/// Follows no link.
pub(crate) fn remove_folder(path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return fs::remove_file(path);
    }
    empty_folder(path)?;
    fs::remove_dir(path)
}

pub(crate) fn empty_folder(path: &Path) -> io::Result<()> {
    let top = open(CWD, path)?;
    let mut removal = Removal { top: top.as_fd(), lifted: 0 };
    loop {
        let before = removal.lifted;
        removal.empty(open(top.as_fd(), ".")?, 0)?;
        if removal.lifted == before {
            return Ok(());
        }
    }
}

struct Removal<'a> {
    top: BorrowedFd<'a>,
    lifted: u64,
}

impl Removal<'_> {
    fn empty(&mut self, folder: OwnedFd, depth: usize) -> Result<(), Errno> {
        let mut entries = Dir::new(folder)?;
        while let Some(entry) = entries.read().transpose()? {
            let name = entry.file_name();
            if name != c"." && name != c".." {
                match self.remove(entries.fd()?, name, depth) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(cause) => return Err(cause),
                }
            }
        }
        Ok(())
    }

    fn remove(&mut self, folder: BorrowedFd<'_>, name: &CStr, depth: usize) -> Result<(), Errno> {
        match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) if depth < MAX_DEPTH => {
                self.empty(open(folder, name)?, depth + 1)?;
                unlinkat(folder, name, AtFlags::REMOVEDIR)
            }
            Err(Errno::ISDIR) => self.lift(folder, name),
            outcome => outcome,
        }
    }

    fn lift(&mut self, folder: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
        loop {
            self.lifted += 1;
            match renameat(folder, name, self.top, self.lifted.to_string()) {
                Err(Errno::EXIST | Errno::NOTEMPTY | Errno::NOTDIR) => {}
                outcome => return outcome,
            }
        }
    }
}

fn open(parent: BorrowedFd<'_>, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}
