//! Why the audit log could not be written or read.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::names::MAX_NAME_BYTES;
use crate::{StorageError, escape};

/// Cloneable, because one failed commit is the answer to every event in it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Storage(Arc<StorageError>),
    #[error(
        "`{}` cannot name a sandbox; use up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, \
         starting with a letter or digit",
        escape(.0)
    )]
    InvalidName(String),
    #[error(
        "a sandbox named {0} is running; choose another --name, or end it with `stockade kill {0}`"
    )]
    NameInUse(String),
    #[error("the audit log has no sandbox `{}`; `stockade ps --all` lists them", escape(.0))]
    UnknownSandbox(String),
    #[error("this sandbox has used its audit quota of {0} bytes; start a new sandbox")]
    QuotaSpent(u64),
    #[error("the audit log cannot keep up with this sandbox; try again")]
    Backlog,
    #[error("this sandbox's audit chain is closed, because the sandbox has ended")]
    Closed,
    #[error("the audit log {0} was removed or replaced during the run; start a new sandbox")]
    LogReplaced(PathBuf),
    #[error(
        "the key that signs the audit log is missing from {0}, or is another key; restore it, \
         or move audit.db and audit.db-wal out of that folder to start a new log"
    )]
    SigningKeyLost(PathBuf),
    #[error("cannot start the audit log's writer: {0}; raise the limit on processes")]
    NoWriter(Arc<io::Error>),
}

impl From<StorageError> for AuditError {
    fn from(error: StorageError) -> Self {
        Self::Storage(Arc::new(error))
    }
}
