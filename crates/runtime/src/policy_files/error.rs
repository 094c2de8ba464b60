//! Why a policy could not be loaded or written.

use std::io;
use std::path::{Path, PathBuf};

use stockade_gateway::GatewayError;
use stockade_policy::PolicyError;
use stockade_store::{StorageError, escape};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Part(GatewayError),
    #[error(transparent)]
    Packages(#[from] crate::packages::SettingsError),
    #[error("an engagement cannot learn; remove network.learn, and use `stockade run --learn`")]
    CannotLearn,
    #[error("cannot read the {what} {}: {cause}", shown(path))]
    Read { what: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", shown(path))]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} already exists and was left as it is; edit it, or remove it first", shown(.0))]
    Exists(PathBuf),
    #[error(
        "{} has no BEGIN CERTIFICATE block; network.trust takes PEM files (for DER, convert with \
         `openssl x509 -inform der`)",
        shown(.0)
    )]
    NoCertificate(PathBuf),
    #[error(
        "the files in network.trust are larger than 4 MiB together; list only the roots needed"
    )]
    TooManyRoots,
    #[error(
        "{} is not trusted yet, and may have come with a repository or from an agent; review and \
         approve it with `stockade policy trust`, or name a policy with --policy",
        shown(.0)
    )]
    NotTrusted(PathBuf),
    #[error(
        "{}, or a file that it names, has changed since it was trusted; review and approve it \
         with `stockade policy trust`",
        shown(.0)
    )]
    Changed(PathBuf),
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy())
}
