//! Private files and folders, made safely when many processes race to make them.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};

use crate::StorageError;

const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

/// Tells a file from another that later takes its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
}

/// `None` when nothing is at `path`.
pub(crate) fn identity(path: &Path) -> Result<Option<FileIdentity>, StorageError> {
    let metadata = unless_missing(fs::metadata(path)).map_err(StorageError::file("read", path))?;
    Ok(metadata.map(|found| FileIdentity { device: found.dev(), inode: found.ino() }))
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// `None` when nothing is at `path`. A JSON object with a `version` above `supported` is refused.
pub(crate) fn read_versioned(path: &Path, supported: u32) -> Result<Option<Vec<u8>>, StorageError> {
    let contents = unless_missing(fs::read(path)).map_err(StorageError::file("read", path))?;
    match contents.as_deref().and_then(version_of) {
        Some(found) if found > supported => {
            Err(StorageError::NewerFormat { path: path.to_owned(), found, supported })
        }
        _ => Ok(contents),
    }
}

/// `None` unless it is a JSON object with a `version`.
pub(crate) fn version_of(contents: &[u8]) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_slice(contents).ok().map(|Versioned { version }| version)
}

/// Makes `path` and its missing parents. A folder that exists keeps its mode.
pub(crate) fn create_folder(path: &Path) -> Result<(), StorageError> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_folder(parent)?;
    }
    match DirBuilder::new().mode(FOLDER_MODE).create(path) {
        // The umask may have taken bits away.
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE)),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if path.is_dir() => Ok(()),
        Err(_) => Err(io::ErrorKind::NotADirectory.into()),
    }
    .map_err(StorageError::file("create the folder", path))
}

pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(path)?;
    file.set_permissions(Permissions::from_mode(FILE_MODE))?;
    Ok(file)
}

/// Replaces `path` in one step that survives a power cut.
pub(crate) fn write_durably(path: &Path, contents: &[u8]) -> Result<(), StorageError> {
    let staged = path.with_added_extension(format!("{}.new", hex::encode(random::<6>()?)));
    let write = || {
        let mut file = create_file(&staged)?;
        file.write_all(contents)?;
        file.sync_all()?;
        // Closing a database after it is visible would drop this process's SQLite locks on it.
        drop(file);
        fs::rename(&staged, path)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&staged);
        StorageError::file("write", path)(error)
    })
}

/// Makes the folder that holds `path`, and keeps other first runs out until the result is dropped.
pub(crate) fn lock_for_setup(path: &Path) -> Result<SetupLock, StorageError> {
    let folder = folder_of(path);
    create_folder(folder)?;
    let handle = File::open(folder).map_err(StorageError::file("open", folder))?;
    handle.lock().map_err(StorageError::file("lock", folder))?;
    Ok(SetupLock(handle))
}

pub(crate) struct SetupLock(File);

impl Drop for SetupLock {
    fn drop(&mut self) {
        // Closing is not enough if another thread forked meanwhile.
        let _ = self.0.unlock();
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], StorageError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| StorageError::NoRandomness)?;
    Ok(bytes)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
