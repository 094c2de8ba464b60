//! Reaches the entries of a folder without following a symlink or leaving it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, fsync,
    mkdirat, openat2, readlinkat, statx, syncfs,
};
use rustix::io::Errno;

use super::path::{Bytes, TreePath};
use super::wire::{Attributes, PERMISSIONS};

/// Bounds the memory that a tree's list takes, and the inodes that a guest can make on the host.
pub(super) const MAX_ENTRIES: usize = 2_000_000;
/// Beyond this, flushing the whole file system is the quicker way.
const MAX_SYNCED_SINGLY: usize = 64;

/// A folder, or one file.
pub(super) struct Tree {
    base: OwnedFd,
    /// The top's name in `base`: `.` for a folder.
    top: PathBuf,
}

/// What `stat` says of an entry. Any change to a file changes some of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Facts {
    pub kind: FileType,
    pub attributes: Attributes,
    pub owner: (u32, u32),
    pub is_mount: bool,
    pub size: u64,
    pub changed: (i64, u32),
    pub links: u32,
    inode: u64,
}

#[derive(Default)]
pub(super) struct Listing {
    /// Files, folders and symlinks.
    pub entries: BTreeMap<TreePath, Facts>,
    /// Sockets, pipes and devices.
    pub special: Vec<TreePath>,
    /// Entries that were passed over, with all that they hold.
    pub excluded: Vec<TreePath>,
    /// Folders whose content is missing from `entries`, wholly or in part.
    pub unread: Vec<TreePath>,
}

impl Tree {
    /// `path` is canonical.
    pub fn open(path: &Path, is_folder: bool) -> io::Result<Self> {
        let (base, top) = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !is_folder => (parent, name.into()),
            _ => (path, ".".into()),
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { base: openat2(CWD, base, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, top })
    }

    /// An open folder.
    pub fn at(base: OwnedFd) -> Self {
        Self { base, top: ".".into() }
    }

    /// The folder that holds `path`, and its name there.
    pub fn locate(&self, path: &TreePath) -> io::Result<(OwnedFd, OsString)> {
        match (path.parent(), path.as_path().file_name()) {
            (Some(parent), Some(name)) => {
                Ok((self.reach(&parent, OFlags::PATH | OFlags::DIRECTORY)?, name.into()))
            }
            _ => Ok((self.base.try_clone()?, self.top.clone().into())),
        }
    }

    pub fn folder(&self, path: &TreePath) -> io::Result<OwnedFd> {
        self.reach(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    pub fn file(&self, path: &TreePath) -> io::Result<(File, Facts)> {
        // A pipe may have taken the file's place, and opening one would wait.
        let file = self.reach(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let facts = Facts::at(&file, "")?;
        if facts.kind != FileType::RegularFile {
            return Err(io::Error::other("it is no longer a file"));
        }
        Ok((file.into(), facts))
    }

    pub fn link(&self, path: &TreePath) -> io::Result<Bytes> {
        let (folder, name) = self.locate(path)?;
        Ok(Bytes(readlinkat(folder, name, Vec::new())?.into_bytes()))
    }

    /// `None` if the folder that holds `path` has no such name.
    pub fn facts(&self, path: &TreePath) -> io::Result<Option<Facts>> {
        let (folder, name) = self.locate(path)?;
        match Facts::at(folder, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            facts => facts.map(Some),
        }
    }

    /// Like [`Self::locate`], once the missing folders above `path` have been made.
    pub fn make_way(&self, path: &TreePath) -> io::Result<(OwnedFd, OsString)> {
        self.locate(path).or_else(|_| {
            for parent in path.parents().collect::<Vec<_>>().iter().rev() {
                let (folder, name) = self.locate(parent)?;
                match mkdirat(folder, name, Mode::RWXU) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            self.locate(path)
        })
    }

    /// Returns once these entries, or their absence, would survive a power cut.
    pub fn sync<'a>(&self, paths: impl ExactSizeIterator<Item = &'a TreePath>) -> io::Result<()> {
        if paths.len() > MAX_SYNCED_SINGLY {
            return Ok(syncfs(self.folder(&TreePath::default())?)?);
        }
        let with_parents = paths.flat_map(|path| path.parents().chain([path.clone()]));
        for path in with_parents.collect::<BTreeSet<_>>() {
            // A link, or what has been removed, is covered by its folder.
            if let Ok(entry) =
                self.folder(&path).or_else(|_| Ok::<_, io::Error>(self.file(&path)?.0.into()))
            {
                fsync(entry)?;
            }
        }
        Ok(())
    }

    pub fn list(&self, exclude: impl Fn(&TreePath, &Facts) -> bool) -> io::Result<Listing> {
        self.list_from(&TreePath::default(), exclude)
    }

    /// `start` and all below it.
    pub fn list_from(
        &self,
        start: &TreePath,
        exclude: impl Fn(&TreePath, &Facts) -> bool,
    ) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let mut waiting = vec![(start.clone(), self.facts(start)?.ok_or(io::ErrorKind::NotFound)?)];
        while let Some((path, facts)) = waiting.pop() {
            if !path.is_top() && exclude(&path, &facts) {
                listing.excluded.push(path);
                continue;
            }
            match facts.kind {
                FileType::RegularFile | FileType::Symlink => {}
                FileType::Directory if self.children(&path, &mut waiting).unwrap_or(false) => {}
                FileType::Directory => listing.unread.push(path.clone()),
                _ => {
                    listing.special.push(path);
                    continue;
                }
            }
            listing.entries.insert(path, facts);
            if listing.entries.len() + listing.special.len() + waiting.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("it holds more than {MAX_ENTRIES} files")));
            }
        }
        Ok(listing)
    }

    /// Returns whether all of them could be added.
    fn children(&self, path: &TreePath, found: &mut Vec<(TreePath, Facts)>) -> io::Result<bool> {
        let folder = self.folder(path)?;
        let mut complete = true;
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." {
                match (path.join(name.to_bytes()), Facts::at(&folder, name)) {
                    (Ok(child), Ok(facts)) => found.push((child, facts)),
                    (_, Err(gone)) if gone.kind() == io::ErrorKind::NotFound => {}
                    _ => complete = false,
                }
            }
        }
        Ok(complete)
    }

    fn reach(&self, path: &TreePath, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.is_top() { self.top.clone() } else { self.top.join(path.as_path()) };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(openat2(&self.base, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
    }
}

impl Facts {
    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// `name` is a single name, or empty for `folder` itself.
    pub fn at(folder: impl AsFd, name: impl rustix::path::Arg) -> io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let found = statx(folder, name, flags, StatxFlags::BASIC_STATS)?;
        let mode = u32::from(found.stx_mode);
        Ok(Self {
            kind: FileType::from_raw_mode(mode),
            attributes: Attributes {
                mode: mode & PERMISSIONS,
                modified: (found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec),
            },
            owner: (found.stx_uid, found.stx_gid),
            is_mount: found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            inode: found.stx_ino,
            size: found.stx_size,
            links: found.stx_nlink,
            changed: (found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec),
        })
    }
}
