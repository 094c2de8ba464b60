//! Failures of the files and databases underneath the log, the vault and the trust store.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot tell where to keep state: set STOCKADE_HOME or HOME to an absolute path")]
    NoHome,
    #[error("cannot {action} {}: {source}{}", path.display(), file_remedy(source))]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot use {}: {source}{}", path.display(), database_remedy(source))]
    Database { path: PathBuf, source: rusqlite::Error },
    #[error(
        "{} has format version {found}, and this Stockade reads up to version {supported}; \
         upgrade Stockade",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("{} is damaged or is not {expected}; restore it from a backup", path.display())]
    Malformed { path: PathBuf, expected: &'static str },
    #[error("other users can read or change the key {path}; run `chmod 600 {path}`")]
    ExposedKey { path: PathBuf },
    #[error("the kernel gave no random bytes; check that getrandom(2) is permitted")]
    NoRandomness,
}

impl StorageError {
    /// For `map_err`.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { action, path: path.to_owned(), source }
    }

    /// For `map_err`.
    pub(crate) fn database(path: &Path) -> impl Fn(rusqlite::Error) -> Self + Copy {
        move |source| Self::Database { path: path.to_owned(), source }
    }
}

const FREE_SPACE: &str = "; free some space on that disk";
const CHOOSE_HOME: &str = "; set STOCKADE_HOME to a folder that you can write to";

fn file_remedy(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => FREE_SPACE,
        PermissionDenied | ReadOnlyFilesystem | NotADirectory => CHOOSE_HOME,
        _ => "",
    }
}

fn database_remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => FREE_SPACE,
        Some(ErrorCode::SystemIoFailure) => "; check that the disk works and has free space",
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => CHOOSE_HOME,
        Some(ErrorCode::DatabaseBusy) => "; close the program that holds it, then try again",
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            "; restore it from a backup, or move it away with its -wal file to start afresh"
        }
        _ => "",
    }
}
