//! Folders for work in progress. Each is locked by its maker, so what a killed process left behind
//! can be told from what is still being written.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::namespace::remove_tree;

pub(super) struct Staging {
    path: PathBuf,
    _lock: File,
}

impl Staging {
    /// The caller holds the store's lock, which keeps `abandoned` from seeing it unlocked.
    pub fn create(parent: &Path) -> io::Result<Self> {
        let path = tempfile::Builder::new().prefix("work-").tempdir_in(parent)?.keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }

    /// Takes over the folders whose makers have gone. Dropping them removes them.
    pub fn abandoned(parent: &Path) -> Vec<Self> {
        let adopt = |path: PathBuf| {
            let lock = File::open(&path).ok()?;
            lock.try_lock().ok()?;
            Some(Self { path, _lock: lock })
        };
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter_map(|entry| adopt(entry.path())).collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed now is tried again by the next change to the store.
        let _ = remove_tree(&self.path);
    }
}
