//! A volume's files. A guest may be changing them, so no step follows a link or leaves the folder.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, mkdirat, openat2, renameat};
use rustix::io::Errno;

/// Bounds a walk's time and memory, and the inodes that an upload can take.
pub const MAX_ENTRIES: u64 = 200_000;
const MAX_PATH_BYTES: usize = 2048;
const MAX_DEPTH: usize = 64;

/// A path that cannot name anything above the volume's top. It is empty for the top.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inside(PathBuf);

impl Inside {
    /// A leading `/` stands for the top.
    pub fn parse(path: impl AsRef<Path>) -> io::Result<Self> {
        let invalid = |reason| Err(io::Error::new(ErrorKind::InvalidInput, reason));
        let (path, mut names) = (path.as_ref(), Vec::new());
        for part in path.components() {
            match part {
                Component::Normal(name) if !name.as_bytes().contains(&0) => names.push(name),
                Component::RootDir | Component::CurDir => {}
                _ => return invalid("a path in a volume has no `..` and no NUL"),
            }
        }
        if path.as_os_str().len() > MAX_PATH_BYTES || names.len() > MAX_DEPTH {
            return invalid("a path in a volume has at most 2048 bytes and 64 levels");
        }
        Ok(Self(names.into_iter().collect()))
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// As the API gives it.
    pub fn shown(&self) -> String {
        format!("/{}", self.0.display())
    }

    fn split(&self) -> io::Result<(Self, &OsStr)> {
        let top = || io::Error::new(ErrorKind::InvalidInput, "that is the top of the volume");
        let (parent, name) = self.0.parent().zip(self.0.file_name()).ok_or_else(top)?;
        Ok((Self(parent.into()), name))
    }
}

pub struct Tree(File);

impl Tree {
    pub fn open(folder: &Path) -> io::Result<Self> {
        File::open(folder).map(Self)
    }

    /// Of a link itself, if the path ends in one.
    pub fn facts(&self, path: &Inside) -> io::Result<Metadata> {
        File::from(self.reach(path, OFlags::PATH | OFlags::NOFOLLOW)?).metadata()
    }

    pub fn read(&self, path: &Inside) -> io::Result<File> {
        // Opening a pipe would wait for its writer.
        let file =
            File::from(self.reach(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        let not_a_file = || io::Error::new(ErrorKind::InvalidInput, "it is not a regular file");
        file.metadata()?.is_file().then_some(file).ok_or_else(not_a_file)
    }

    /// Its files and folders, by name. Links, pipes and sockets are left out.
    pub fn list(&self, folder: &Inside) -> io::Result<Vec<(Inside, Metadata)>> {
        let mut found = Vec::new();
        let names = Dir::new(self.reach(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        for (count, entry) in (0..).zip(names) {
            check_count(count)?;
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let path = Inside::parse(folder.0.join(name))?;
            match self.facts(&path) {
                Ok(facts) if facts.is_file() || facts.is_dir() => found.push((path, facts)),
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
        found.sort_by(|(one, _), (other, _)| one.0.cmp(&other.0));
        Ok(found)
    }

    /// Visits a folder before what it holds.
    pub fn walk(
        &self,
        mut visit: impl FnMut(&Inside, &Metadata) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut waiting, mut count) = (vec![Inside::default()], 0);
        while let Some(folder) = waiting.pop() {
            for (path, facts) in self.list(&folder)? {
                count += 1;
                check_count(count)?;
                visit(&path, &facts)?;
                waiting.extend(facts.is_dir().then_some(path));
            }
        }
        Ok(())
    }

    /// With its missing parents. Returns how many folders were made.
    pub fn make_folder(&self, path: &Inside) -> io::Result<u64> {
        let is_there = || self.reach(path, OFlags::PATH | OFlags::DIRECTORY);
        match is_there() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            other => return other.map(|_| 0),
        }
        let made = self.make_parent(path)?;
        let (parent, name) = self.place(path)?;
        match mkdirat(parent, name, Mode::from(0o755)) {
            Err(Errno::EXIST) => is_there().map(|_| made),
            other => Ok(other.map(|()| made + 1)?),
        }
    }

    pub fn make_parent(&self, path: &Inside) -> io::Result<u64> {
        self.make_folder(&path.split()?.0)
    }

    /// `other` is this tree, or another on the same filesystem, such as a work folder.
    pub fn move_to(&self, path: &Inside, other: &Self, new_path: &Inside) -> io::Result<()> {
        let ((from, name), (to, new_name)) = (self.place(path)?, other.place(new_path)?);
        renameat(from, name, &to, new_name)?;
        File::from(to).sync_all()
    }

    fn place<'a>(&self, path: &'a Inside) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.split()?;
        Ok((self.reach(&parent, OFlags::RDONLY | OFlags::DIRECTORY)?, name))
    }

    fn reach(&self, path: &Inside, flags: OFlags) -> io::Result<OwnedFd> {
        let (path, resolve) =
            (Path::new(".").join(&path.0), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve).map_err(|cause| {
            match cause {
                Errno::LOOP | Errno::XDEV | Errno::NXIO => io::Error::new(
                    ErrorKind::InvalidInput,
                    "it leads through a link, or to a socket",
                ),
                other => other.into(),
            }
        })
    }
}

pub fn check_count(entries: u64) -> io::Result<()> {
    if entries <= MAX_ENTRIES {
        return Ok(());
    }
    let reason = format!("a volume holds at most {MAX_ENTRIES} files and folders");
    Err(io::Error::new(ErrorKind::QuotaExceeded, reason))
}
