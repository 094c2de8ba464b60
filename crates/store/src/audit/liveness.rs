//! Which sandboxes are alive, told by a lock that the kernel drops when their process dies.
//!
//! A run holds its lock file from before its record is committed, and removes it after its seal
//! is. So a file that nobody holds is evidence of a crash. The file holds a signature, which
//! keeps someone who cuts a sealed chain short from planting that evidence.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::records::SandboxRow;
use super::signing::{Fields, Hash, PublicKey, Signer};
use crate::{Home, StorageError, files};

const SIGNATURE_BYTES: u64 = 64;
const MAX_FILE_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Liveness {
    Held,
    Abandoned,
    Absent,
}

/// `live/NUMBER.ID.NAME`, which may or may not exist.
pub(super) struct LockFile {
    pub number: i64,
    pub id: String,
    pub name: String,
    path: PathBuf,
}

/// Dropping it without `release` leaves the evidence of a crash.
pub(super) struct HeldLock {
    file: File,
    path: PathBuf,
}

impl LockFile {
    pub fn of(home: &Home, sandbox: &SandboxRow) -> Self {
        let SandboxRow { number, id, name, .. } = sandbox;
        // A tampered record must not lead out of the folder, or to a name that cannot exist.
        let mut file = format!("{number}.{id}.{name}").replace(['/', '\0'], "_");
        file.truncate(file.floor_char_boundary(MAX_FILE_NAME_BYTES));
        Self { number: *number, id: id.clone(), name: name.clone(), path: folder(home).join(file) }
    }

    pub fn list(home: &Home) -> Result<Vec<Self>, StorageError> {
        let folder = folder(home);
        let paths = files::unless_missing(fs::read_dir(&folder)).and_then(|entries| {
            entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
        });
        let paths: Vec<PathBuf> = paths.map_err(StorageError::file("read", &folder))?;
        Ok(paths.into_iter().filter_map(Self::parse).collect())
    }

    pub fn hold(self, sandbox: &SandboxRow, signer: &Signer) -> Result<HeldLock, StorageError> {
        files::create_folder(self.path.parent().unwrap_or(&self.path))?;
        let create = || {
            let mut file = files::create_file(&self.path)?;
            file.lock()?;
            file.write_all(&signer.sign(&statement(sandbox)))?;
            Ok(file)
        };
        let file = create().map_err(StorageError::file("write", &self.path))?;
        Ok(HeldLock { file, path: self.path })
    }

    pub fn probe(&self) -> Result<Liveness, StorageError> {
        Ok(self.open()?.map_or(Liveness::Absent, |(_, liveness)| liveness))
    }

    /// As `probe`, but a file that the sandbox's own run did not write counts as absent.
    pub fn probe_signed(
        &self,
        sandbox: &SandboxRow,
        key: &PublicKey,
    ) -> Result<Liveness, StorageError> {
        let Some((file, liveness)) = self.open()? else { return Ok(Liveness::Absent) };
        let mut signature = Vec::new();
        file.take(SIGNATURE_BYTES)
            .read_to_end(&mut signature)
            .map_err(StorageError::file("read", &self.path))?;
        Ok(if key.signed(&statement(sandbox), &signature) { liveness } else { Liveness::Absent })
    }

    /// Best effort: the next run tries again.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }

    fn open(&self) -> Result<Option<(File, Liveness)>, StorageError> {
        let file = files::unless_missing(File::open(&self.path));
        let Some(file) = file.map_err(StorageError::file("open", &self.path))? else {
            return Ok(None);
        };
        // Shared, so that two probes do not take each other for the owner.
        match file.try_lock_shared() {
            Ok(()) => Ok(Some((file, Liveness::Abandoned))),
            Err(TryLockError::WouldBlock) => Ok(Some((file, Liveness::Held))),
            Err(TryLockError::Error(error)) => Err(StorageError::file("lock", &self.path)(error)),
        }
    }

    fn parse(path: PathBuf) -> Option<Self> {
        let (number, rest) = path.file_name()?.to_str()?.split_once('.')?;
        let (id, name) = rest.split_once('.')?;
        Some(Self { number: number.parse().ok()?, id: id.to_owned(), name: name.to_owned(), path })
    }
}

impl HeldLock {
    pub fn release(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child shares the descriptor.
        let _ = self.file.unlock();
    }
}

fn folder(home: &Home) -> PathBuf {
    home.state_dir().join("live")
}

fn statement(sandbox: &SandboxRow) -> Hash {
    Fields::new("stockade live v1").bytes(sandbox.hash()).finish()
}
