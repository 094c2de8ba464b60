//! Sets the setuid and setgid bits, on folders and on files of the sandbox's own root only.
//!
//! Packages need them. In a shared folder they would hold on the host too, and seccomp cannot tell
//! one file from another.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use crate::arch::SYS_FCHMODAT2;
use crate::namespace::{Guest, spawn};
use crate::notify::Thread;

/// How a C library changes the mode of a file that it has only located.
const OWN_DESCRIPTORS: &str = "/proc/self/fd/";

pub(crate) struct Modes {
    /// Callers other than root count as this user.
    pub guest: Guest,
}

/// `path` starts at `start`. If it is empty, `start` is the file.
struct Change {
    start: OwnedFd,
    path: CString,
    follows_link: bool,
    mode: Mode,
}

impl Modes {
    pub(super) fn set(
        &self,
        caller: Thread,
        call: i64,
        arguments: [u64; 6],
        still_waiting: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let change = Change::read(caller, call, arguments)?;
        // The guest has no `chroot`, so this is the sandbox's root.
        let (root, users) = (caller.folder("root")?, File::open(caller.entry("ns/user"))?);
        let is_root = caller.status()?.capabilities().contains(CapabilitySet::FOWNER);
        still_waiting()?;
        let Guest { uid, gid } = if is_root { Guest::ROOT } else { self.guest };
        let (uid, gid, processes) = (Uid::from_raw(uid), Gid::from_raw(gid), File::open("/proc")?);
        // It only keeps a number for the file, so that its name under /proc is known beforehand.
        let mut slot = OwnedFd::from(processes.try_clone()?);
        let slot_name = CString::new(format!("self/fd/{}", slot.as_raw_fd()))?;

        let as_the_caller = || {
            thread::move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User))?;
            rustix::process::fchdir(&root)?;
            rustix::process::chroot(c".")?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
            if !is_root {
                let none = CapabilitySet::empty();
                let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
                thread::set_capabilities(None, sets)?;
            }
            change.open_into(&mut slot)?;
            let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&slot)?.st_mode).is_dir();
            if !is_folder && mount_of(&slot)? != mount_of(&root)? {
                return Err(Errno::PERM);
            }
            rustix::fs::chmodat(&processes, slot_name.as_c_str(), change.mode, AtFlags::empty())
        };
        // SAFETY: the closure makes only system calls.
        unsafe { spawn::in_copy(as_the_caller) }
    }
}

impl Change {
    fn read(caller: Thread, call: i64, arguments: [u64; 6]) -> io::Result<Self> {
        let [first, second, third, fourth, ..] = arguments;
        let (start, path, mode, flags) = match call {
            libc::SYS_fchmod => (first as i32, CString::default(), second, 0),
            libc::SYS_fchmodat => (first as i32, caller.read_path(second)?, third, 0),
            SYS_FCHMODAT2 => (first as i32, caller.read_path(second)?, third, fourth as i32),
            _ => (libc::AT_FDCWD, caller.read_path(first)?, second, 0),
        };
        let (start, path) = own_descriptor(&path).map_or((start, path), |fd| (fd, c"".into()));
        let is_from_cwd = start == libc::AT_FDCWD || path.as_bytes().starts_with(b"/");
        Ok(Self {
            start: if is_from_cwd { caller.folder("cwd")? } else { caller.descriptor(start)? },
            path,
            follows_link: flags & libc::AT_SYMLINK_NOFOLLOW == 0,
            mode: Mode::from_raw_mode(mode as u32),
        })
    }

    fn open_into(&self, slot: &mut OwnedFd) -> rustix::io::Result<()> {
        if self.path.is_empty() {
            return rustix::io::dup2(&self.start, slot);
        }
        let link = if self.follows_link { OFlags::empty() } else { OFlags::NOFOLLOW };
        let path = self.path.as_c_str();
        rustix::io::dup2(
            rustix::fs::openat(&self.start, path, OFlags::PATH | link, Mode::empty())?,
            slot,
        )
    }
}

fn own_descriptor(path: &CStr) -> Option<i32> {
    path.to_str().ok()?.strip_prefix(OWN_DESCRIPTORS)?.parse().ok()
}

fn mount_of(file: &OwnedFd) -> rustix::io::Result<u64> {
    Ok(rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
