//! Folders that are locked by their user, so that what a killed process left behind can be told
//! from what is in use.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::locks::lock_folder;
use crate::namespace::remove_tree;

/// Dropping it unlocks the folder.
pub struct LockedFolder {
    path: PathBuf,
    lock: File,
}

/// Dropping it removes the folder, unless that has been renamed.
pub struct WorkFolder(LockedFolder);

impl LockedFolder {
    /// Makes `parent` too. The path is canonical.
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        // This keeps others from finding the new folder before that is locked.
        let _turn = lock_folder(parent)?;
        let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent.canonicalize()?)?;
        Self::try_lock(folder.keep()).ok_or(io::ErrorKind::WouldBlock.into())
    }

    /// `None` if it is in use, or gone.
    pub fn adopt(path: PathBuf) -> Option<Self> {
        let _turn = lock_folder(path.parent()?).ok()?;
        Self::try_lock(path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn try_lock(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok().filter(|folder| folder.try_lock().is_ok())?;
        Some(Self { path, lock })
    }
}

impl Drop for LockedFolder {
    fn drop(&mut self) {
        // Closing is not enough while a process that another thread has just cloned holds a copy.
        let _ = self.lock.unlock();
    }
}

impl WorkFolder {
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        LockedFolder::create(parent, prefix).map(Self)
    }

    /// Takes over the folders whose makers have gone.
    pub fn abandoned(parent: &Path, prefix: &str) -> Vec<Self> {
        let Ok(_turn) = lock_folder(parent) else { return Vec::new() };
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        ours.filter_map(|entry| LockedFolder::try_lock(entry.path())).map(Self).collect()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl From<LockedFolder> for WorkFolder {
    fn from(folder: LockedFolder) -> Self {
        Self(folder)
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        // What cannot be removed now is found abandoned later.
        let _ = remove_tree(self.path());
    }
}
