//! Reads files from a checkout that may be hostile: no link is followed, and sizes are bounded.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, openat2, statat};
use rustix::io::Errno;

/// The rest of a checkout holds its user's own API keys and Git settings.
const READABLE: [&str; 3] = ["assets", "tasks", "_skills_repository"];
const MAX_FILE_BYTES: usize = 16 << 20;
/// Every task is held in memory at once.
const MAX_TOTAL_BYTES: usize = 1 << 30;
const MAX_FOLDER_ENTRIES: usize = 50_000;
const MAX_PATH_PARTS: usize = 40;

pub struct Checkout {
    root: OwnedFd,
    spent: Cell<usize>,
}

impl Checkout {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { root: File::open(root)?.into(), spent: Cell::new(0) })
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.read_if_present(path)?.ok_or_else(|| missing(path))
    }

    pub fn read_if_present(&self, path: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(file) = self.open_inside(path, OFlags::empty())?.map(File::from) else {
            return Ok(None);
        };
        let about = file.metadata().map_err(|error| unreadable(path, error))?;
        if !about.is_file() {
            return Err(format!("{path} is not a regular file"));
        }
        if about.len() > MAX_FILE_BYTES as u64 {
            return Err(format!("{path} is over {} MiB", MAX_FILE_BYTES >> 20));
        }
        self.spend(about.len() as usize)?;
        let mut content = Vec::new();
        file.take(about.len())
            .read_to_end(&mut content)
            .map_err(|error| unreadable(path, error))?;
        Ok(Some(content))
    }

    /// Counts bytes that a task keeps.
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 30;
            return Err(format!(
                "the tasks need over {limit} GiB in all; name a folder below tasks/"
            ));
        }
        Ok(())
    }

    /// All but folders at any depth below `folder`, relative to it and sorted. Links are listed,
    /// and refused when read. `None` if there is no such folder.
    pub fn list(&self, folder: &str) -> Result<Option<Vec<String>>, String> {
        let (mut files, mut pending, mut seen) = (Vec::new(), vec![String::new()], 0);
        while let Some(prefix) = pending.pop() {
            let path = format!("{folder}/{prefix}");
            let Some(handle) = self.open_inside(&path, OFlags::DIRECTORY)? else { return Ok(None) };
            let failed = |error: Errno| unreadable(&path, error.into());
            for entry in Dir::read_from(&handle).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                let name = entry.file_name().to_string_lossy();
                if name == "." || name == ".." {
                    continue;
                }
                seen += 1;
                if seen > MAX_FOLDER_ENTRIES {
                    return Err(format!("{folder} holds over {MAX_FOLDER_ENTRIES} files"));
                }
                let about = statat(&handle, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
                match FileType::from_raw_mode(about.map_err(failed)?.st_mode) {
                    // A name that is not UTF-8 could not be opened again.
                    FileType::Directory if entry.file_name().to_str().is_ok() => {
                        pending.push(format!("{prefix}{name}/"));
                    }
                    _ => files.push(format!("{prefix}{name}")),
                }
            }
        }
        files.sort();
        Ok(Some(files))
    }

    fn open_inside(&self, path: &str, flags: OFlags) -> Result<Option<OwnedFd>, String> {
        let inside = relative(path).ok_or_else(|| format!("{path} is outside the checkout"))?;
        if !READABLE.contains(&inside.split('/').next().unwrap_or_default()) {
            return Err(format!("{path} is outside the checkout's {}", READABLE.join(", ")));
        }
        // Without NONBLOCK, opening a named pipe would wait for ever.
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match openat2(&self.root, inside.as_str(), flags, Mode::empty(), within) {
            Ok(handle) => Ok(Some(handle)),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::LOOP) => Err(format!("{path} is, or lies behind, a symbolic link")),
            Err(error) => Err(unreadable(path, error.into())),
        }
    }
}

/// `path` without its `.` and empty parts. `None` if it is absolute, climbs or is very deep.
pub fn relative(path: &str) -> Option<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let escapes = path.starts_with('/') || path.contains('\0') || parts.contains(&"..");
    (!escapes && parts.len() <= MAX_PATH_PARTS).then(|| parts.join("/"))
}

pub fn missing(path: &str) -> String {
    format!("{path} is missing from the checkout")
}

fn unreadable(path: &str, error: io::Error) -> String {
    format!("cannot read {path}: {error}")
}
