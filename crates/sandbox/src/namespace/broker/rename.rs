//! Lets the guest rename the workspace's folders, for which a rootless overlay gives EXDEV.
//!
//! Before the call goes on, the folder is rebuilt in the upper layer, where it can move. That is
//! done with the guest's ids and on the overlay alone, so it grants nothing.

use std::ffi::{CStr, CString, OsStr};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags, StatxAttributes, StatxFlags,
    fchmod, fstat, mkdirat, openat2, renameat_with, statat, statx, unlinkat,
};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};

use crate::arch::in_newest_form;
use crate::namespace::OverlayHandle;
use crate::notify::Thread;

/// Each level holds two descriptors.
const MAX_DEPTH: usize = 128;

pub(crate) struct Renames {
    /// The overlay's.
    device: u64,
    /// The guest's ids on the host.
    guest: (u32, u32),
}

pub(super) struct Folder {
    parent: OwnedFd,
    name: CString,
}

impl Renames {
    pub fn new(overlay: &OverlayHandle, guest: (u32, u32)) -> io::Result<Self> {
        Ok(Self { device: fstat(overlay.root()?)?.st_dev, guest })
    }

    /// The folders of the overlay that this call would move.
    pub(super) fn folders(&self, notice: &libc::seccomp_notif) -> Vec<Folder> {
        let (call, [from, from_path, to, to_path, flags, _]) =
            in_newest_form(notice.data.nr.into(), notice.data.args);
        if call != libc::SYS_renameat2 {
            return Vec::new();
        }
        let other = (flags as u32 & libc::RENAME_EXCHANGE != 0).then_some((to as i32, to_path));
        let moved = [(from as i32, from_path)].into_iter().chain(other);
        let find = |(start, pointer)| self.find(Thread(notice.pid), start, pointer).ok().flatten();
        moved.filter_map(find).collect()
    }

    /// Runs on a thread of its own, whose credentials it changes.
    pub(super) fn make_movable(&self, folders: &[Folder], call_id: u64) -> io::Result<()> {
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(self.guest.1), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(self.guest.0), None)?;
        let aside = CString::new(format!(".stockade-moving-{call_id:x}"))?;
        for Folder { parent, name } in folders {
            let moved = relocate((parent, name), (parent, &aside), 0);
            // After a failure, this puts back whatever had been moved.
            relocate((parent, &aside), (parent, name), 0).and(moved)?;
        }
        Ok(())
    }

    fn find(&self, caller: Thread, start: i32, pointer: u64) -> io::Result<Option<Folder>> {
        let start = if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") };
        let given = caller.read_path(pointer)?;
        let path = match Path::new(OsStr::from_bytes(given.as_bytes())) {
            path if path.is_absolute() => path.to_owned(),
            path => fs::read_link(caller.entry(&start))?.join(path),
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        let (flags, within) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
        let parent = openat2(caller.folder("root")?, parent, flags, Mode::empty(), within)?;
        let found = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_ours = FileType::from_raw_mode(found.st_mode).is_dir()
            && fstat(&parent)?.st_dev == self.device;
        let name = CString::new(name.as_bytes())?;
        Ok(is_ours.then_some(Folder { parent, name }))
    }
}

type Place<'a> = (&'a OwnedFd, &'a CStr);

/// Renames, or else moves a folder's entries one by one. It never replaces or removes a file.
fn relocate(from: Place<'_>, to: Place<'_>, depth: usize) -> rustix::io::Result<()> {
    let found = statx(from.0, from.1, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)?;
    // From outside the guest's mount namespace, the kernel would let a mount point move.
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) || depth > MAX_DEPTH {
        return Err(Errno::BUSY);
    }
    let (kind, mode) = (
        FileType::from_raw_mode(found.stx_mode.into()),
        Mode::from_raw_mode(found.stx_mode.into()),
    );
    match renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        Err(Errno::XDEV | Errno::EXIST | Errno::ACCESS) if kind.is_dir() => {}
        outcome => return outcome,
    }
    match mkdirat(to.0, to.1, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error),
    }
    let (old, new) = (open(from)?, open(to)?);
    fchmod(&new, mode | Mode::RWXU)?;
    if !mode.contains(Mode::RWXU) {
        fchmod(&old, mode | Mode::RWXU)?;
    }
    for entry in Dir::read_from(&old)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        if name != c"." && name != c".." {
            relocate((&old, name), (&new, name), depth + 1)?;
        }
    }
    fchmod(&new, mode)?;
    unlinkat(from.0, from.1, AtFlags::REMOVEDIR)
}

fn open((parent, name): Place<'_>) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    openat2(parent, name, flags, Mode::empty(), within)
}
