//! Reads below one shared folder, whose contents are hostile.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;
use stockade_guard::known::extract::FileKind;
use zeroize::Zeroizing;

/// Of a longer credential file, this much is read. Longer configuration is taken to be data.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Some file systems keep times in steps this long, so a later change may not move a newer time.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// A folder or file that the guest can read.
pub(crate) struct Place {
    pub host: PathBuf,
    /// What its files are called in the log: nothing for the workspace, else the guest's path.
    pub shown: PathBuf,
    /// It is the upper folder of an overlay. Older kernels report no writes to files there.
    pub is_layer: bool,
}

impl Place {
    pub fn shared(host: impl Into<PathBuf>, shown: impl Into<PathBuf>) -> Self {
        Self { host: host.into(), shown: shown.into(), is_layer: false }
    }
}

pub(super) struct Root {
    /// Canonical.
    pub path: PathBuf,
    folder: OwnedFd,
    /// Relative to it.
    private: Vec<PathBuf>,
}

/// Tells whether a file or a folder's list of names has changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    inode: u64,
    /// The change time, which unlike the modification time cannot be set.
    changed: Duration,
}

pub(super) struct Opened {
    handle: File,
    /// `None` if it is too recent to rely on.
    pub stamp: Option<Stamp>,
    pub inode: u64,
    size: u64,
    /// It can be written under another name, which may raise no event under this one.
    pub is_linked: bool,
}

impl Root {
    /// `private` is canonical.
    pub fn open(path: PathBuf, private: &[PathBuf]) -> io::Result<Self> {
        let folder =
            open(&path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let inside = private.iter().filter_map(|private| private.strip_prefix(&path).ok());
        Ok(Self { private: inside.map(Into::into).collect(), path, folder })
    }

    /// `None`, here and below, if it is gone, of another type or not ours to read.
    pub fn folder(&self, path: &Path) -> io::Result<Option<Opened>> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        self.beneath(path, OFlags::DIRECTORY)?.map(Opened::new).transpose()
    }

    /// Only names the file, so a FIFO or a device is never opened. A link is followed if it stays inside.
    pub fn file(&self, path: &Path) -> io::Result<Option<Opened>> {
        let mut handle = self.beneath(path, OFlags::PATH)?;
        let is_link = handle.is_none();
        if is_link
            && let Ok(target) = self.path.join(path).canonicalize()
            && let Ok(target) = target.strip_prefix(&self.path)
        {
            handle = self.beneath(target, OFlags::PATH)?;
        }
        let Some(handle) = handle.filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
        else {
            return Ok(None);
        };
        let opened = Opened::new(handle)?;
        Ok(Some(Opened { is_linked: opened.is_linked || is_link, ..opened }))
    }

    pub fn is_link(&self, path: &Path) -> bool {
        let link = self.beneath(path, OFlags::PATH | OFlags::NOFOLLOW).ok().flatten();
        link.is_some_and(|link| link.metadata().is_ok_and(|facts| facts.is_symlink()))
    }

    fn beneath(&self, path: &Path, flags: OFlags) -> io::Result<Option<File>> {
        if self.private.iter().any(|private| path.starts_with(private)) {
            return Ok(None);
        }
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        unless_absent(openat2(&self.folder, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve))
    }
}

impl Opened {
    fn new(handle: File) -> io::Result<Self> {
        let facts = handle.metadata()?;
        let seconds = Duration::from_secs(facts.ctime().try_into().unwrap_or_default());
        let changed = seconds + Duration::from_nanos(facts.ctime_nsec().unsigned_abs());
        let is_settled = UNIX_EPOCH + changed + CLOCK_STEP < SystemTime::now();
        let inode = facts.ino();
        let stamp = is_settled.then_some(Stamp { inode, changed });
        Ok(Self { handle, stamp, inode, size: facts.len(), is_linked: facts.nlink() > 1 })
    }

    pub fn is_unchanged_since(&self, stamp: Option<Stamp>) -> bool {
        stamp.is_some() && stamp == self.stamp
    }

    /// A path to this very file, whatever has happened to its name.
    pub fn own_path(&self) -> String {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.handle))
    }

    pub fn has(&self, name: &str) -> bool {
        rustix::fs::statat(&self.handle, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn entries(self) -> io::Result<rustix::fs::Dir> {
        Ok(rustix::fs::Dir::new(self.handle)?)
    }

    pub fn content(&self, kind: FileKind) -> io::Result<Option<Zeroizing<Vec<u8>>>> {
        if self.size == 0 || (self.size > MAX_FILE_BYTES && !kind.is_for_credentials()) {
            return Ok(None);
        }
        // A lease on the file would otherwise hold up the open.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Some(file) = unless_absent(open(self.own_path(), flags, Mode::empty()))? else {
            return Ok(None);
        };
        let size = self.size.min(MAX_FILE_BYTES);
        let mut content = Zeroizing::new(Vec::with_capacity(size as usize));
        file.take(size).read_to_end(&mut content)?;
        Ok(Some(content))
    }
}

fn unless_absent(opened: rustix::io::Result<OwnedFd>) -> io::Result<Option<File>> {
    use Errno as E;
    match opened {
        Ok(handle) => Ok(Some(handle.into())),
        Err(E::NOENT | E::NOTDIR | E::LOOP | E::XDEV | E::ACCESS | E::PERM | E::NAMETOOLONG) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
