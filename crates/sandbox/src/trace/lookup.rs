//! Finds the file that a call names, as the guest sees it. It opens nothing but folders.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatxFlags};
use rustix::io::Errno;

use super::call::Name;
use crate::notify::Thread;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// A rename elsewhere on the machine makes the kernel give up a lookup that has `..` in it.
const MAX_TRIES: usize = 8;

pub(super) struct Place {
    /// Absolute, and free of links if there is a `view`.
    pub path: PathBuf,
    /// `None` if the tracer may not look there.
    pub view: Option<View>,
}

pub(super) struct View {
    folder: OwnedFd,
    name: OsString,
    pub file: Option<Stat>,
}

impl Place {
    /// An error for a missing folder, but not for a missing file.
    pub fn find(
        thread: Thread,
        root: &OwnedFd,
        name: &Name,
        follows_link: bool,
    ) -> io::Result<Self> {
        let mut path = absolute(thread, name)?;
        for _ in 0..MAX_LINKS {
            let (view, folder) = match View::open(root, &path) {
                Err(Errno::ACCESS) => {
                    return Ok(Self { path: path.components().collect(), view: None });
                }
                view => view?,
            };
            let folder = folder.map_or_else(|| path_of(&view.folder), Ok)?;
            if !(follows_link && view.is(FileType::Symlink)) {
                return Ok(Self { path: folder.join(&view.name), view: Some(view) });
            }
            let link = rustix::fs::readlinkat(&view.folder, &view.name, [])?;
            path = without_own_links(thread, folder.join(OsString::from_vec(link.into())))?;
        }
        Err(Errno::LOOP.into())
    }
}

impl View {
    /// Also gives the folder's path, if no link or `..` is in it and so the kernel need not be asked.
    fn open(root: &OwnedFd, path: &Path) -> rustix::io::Result<(Self, Option<PathBuf>)> {
        // A descriptor of a pipe or a socket has no folder.
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |resolve| rustix::fs::openat2(root, folder, flags, Mode::empty(), resolve);
        let goes_down =
            folder.is_absolute() && folder.components().all(|part| part != Component::ParentDir);
        let plainly = goes_down.then(|| open(ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS));
        let (folder, plain_path) = match plainly {
            None | Some(Err(Errno::LOOP | Errno::AGAIN)) => {
                let mut tries = (0..MAX_TRIES).map(|_| open(ResolveFlags::IN_ROOT));
                let opened = tries.find(|tried| !matches!(tried, Err(Errno::AGAIN)));
                (opened.ok_or(Errno::AGAIN)??, None)
            }
            Some(opened) => (opened?, Some(folder.components().collect())),
        };
        let file = match rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            file => Some(file?),
        };
        Ok((Self { folder, name: name.into(), file }, plain_path))
    }

    pub fn is(&self, kind: FileType) -> bool {
        self.file.is_some_and(|file| FileType::from_raw_mode(file.st_mode) == kind)
    }

    pub fn folder(&self) -> io::Result<Stat> {
        Ok(rustix::fs::fstat(&self.folder)?)
    }

    pub fn is_folder_read_only(&self) -> bool {
        self.is_read_only(".".as_ref())
    }

    pub fn is_file_read_only(&self) -> bool {
        self.is_read_only(&self.name)
    }

    pub fn shares_mount_with(&self, other: &Self) -> bool {
        let mount = |view: &Self| {
            let stat = rustix::fs::statx(&view.folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
            stat.map(|stat| stat.stx_mnt_id)
        };
        mount(self) == mount(other)
    }

    fn is_read_only(&self, name: &OsStr) -> bool {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        rustix::fs::accessat(&self.folder, name, Access::WRITE_OK, flags) == Err(Errno::ROFS)
    }
}

/// Links along the way are left as they are.
pub(super) fn absolute(thread: Thread, Name { start, path }: &Name) -> io::Result<PathBuf> {
    let start = match *start {
        _ if path.is_absolute() => return without_own_links(thread, path.clone()),
        libc::AT_FDCWD => fs::read_link(thread.entry("cwd"))?,
        number => descriptor_path(thread, number)?,
    };
    Ok(joined(start, path))
}

/// `/proc/self` would mean the tracer, if anyone.
fn without_own_links(thread: Thread, path: PathBuf) -> io::Result<PathBuf> {
    let devices = path.starts_with("/dev/fd").then_some("/dev");
    let own = ["/proc/self", "/proc/thread-self"].into_iter().chain(devices);
    let Some(mut parts) = own.flat_map(|own| path.strip_prefix(own)).next().map(Path::iter) else {
        return Ok(path);
    };
    let start = match parts.next().and_then(OsStr::to_str) {
        Some("root") => "/".into(),
        Some(link @ ("cwd" | "exe")) => fs::read_link(thread.entry(link))?,
        Some("fd") => {
            let number = parts.next().and_then(|number| number.to_str()?.parse().ok());
            descriptor_path(thread, number.ok_or(Errno::NOENT)?)?
        }
        _ => return Ok(path),
    };
    Ok(joined(start, parts.as_path()))
}

fn descriptor_path(thread: Thread, number: i32) -> io::Result<PathBuf> {
    match fs::read_link(thread.entry(&format!("fd/{number}"))) {
        // That folder is its user's alone.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            path_of(&thread.descriptor(number)?)
        }
        path => path,
    }
}

fn path_of(file: &OwnedFd) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// `join` would add a slash for an empty path.
fn joined(start: PathBuf, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { start } else { start.join(rest) }
}
