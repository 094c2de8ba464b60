//! Why the audit log could not be written or read.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use stockade_policy::MAX_LABEL_BYTES;

use super::PublicKey;
use crate::{StorageError, escape};

/// Cloneable, because one failed commit is the answer to every event in it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Storage(Arc<StorageError>),
    #[error(
        "`{}` cannot name a sandbox; use up to {MAX_LABEL_BYTES} letters, digits, `-`, `_` and `.`, \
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
    #[error(
        "this sandbox has used its audit quota of {} MiB, so its actions are refused; start a new \
         one, with a larger `audit.quota` in its policy",
        .0 >> 20
    )]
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
    #[error("the audit log is empty; it starts with the first `stockade run`")]
    Empty,
    #[error("cannot write the export: {0}")]
    Output(Arc<io::Error>),
    #[error("{0} is not an audit export; make one with `stockade audit export`")]
    NotAnExport(PathBuf),
    #[error("cannot read the export {0}: {1}")]
    UnreadableExport(PathBuf, Arc<io::Error>),
    #[error(
        "the export says that it was signed by {0}, which is not this machine's key; get the \
         key with `stockade audit key` where the export was made, and pass it with --key"
    )]
    UnknownKey(PublicKey),
}

impl AuditError {
    /// Whether what the user asked for was at fault, rather than the log.
    pub fn is_bad_input(&self) -> bool {
        use AuditError::*;
        matches!(
            self,
            InvalidName(_)
                | NameInUse(_)
                | UnknownSandbox(_)
                | NotAnExport(_)
                | UnreadableExport(..)
                | UnknownKey(_)
        )
    }
}

impl From<StorageError> for AuditError {
    fn from(error: StorageError) -> Self {
        Self::Storage(Arc::new(error))
    }
}
