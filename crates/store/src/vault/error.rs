//! Why the vault could not be read or changed. No message holds a value.

use std::path::PathBuf;

use stockade_policy::MAX_VAULT_NAME_BYTES;

use super::{MAX_SECRET_BYTES, MIN_KEY_CHARACTERS, VAULT_KEY_VARIABLE};
use crate::{AuditError, StorageError};

const START_AFRESH: &str =
    "If the key is lost, remove each entry with `stockade secret rm` and set it again";

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the vault is unchanged, because the change could not be put on record: {0}")]
    Unrecorded(#[from] AuditError),
    /// The name is left out, because it may be a value typed in the wrong place.
    #[error(
        "a secret's name is up to {MAX_VAULT_NAME_BYTES} letters, digits, `_`, `-` and `.`, \
         such as OPENAI_API_KEY"
    )]
    InvalidName,
    #[error("the vault already holds {0}; replace its value with `stockade secret rotate {0}`")]
    Exists(String),
    #[error(
        "the vault has no entry {0}; see `stockade secret list`, or add it with `stockade secret set`"
    )]
    Unknown(String),
    #[error("the value is empty, so nothing was stored; type it at the prompt or pipe it in")]
    EmptyValue,
    #[error("the value is over the limit of {MAX_SECRET_BYTES} bytes, so nothing was stored")]
    ValueTooLarge,
    #[error("the value holds a NUL byte, so nothing was stored; if it is UTF-16, save it as UTF-8")]
    NulInValue,
    #[error(
        "${VAULT_KEY_VARIABLE} must be at least {MIN_KEY_CHARACTERS} random characters; \
         make one with `openssl rand -hex 32`, or unset it to use the key file"
    )]
    ShortKey,
    #[error(
        "the vault has entries but no key: restore {0}, or set ${VAULT_KEY_VARIABLE} to the key \
         that they were stored with. {START_AFRESH}"
    )]
    NoKey(PathBuf),
    #[error(
        "the key in {0} is not the one that the vault's entries were stored with; supply that \
         key. {START_AFRESH}"
    )]
    WrongKey(String),
    #[error(
        "the vault entry {0} was altered or damaged; replace it with `stockade secret rotate {0}`"
    )]
    Damaged(String),
}

impl VaultError {
    /// Whether the name or value given was at fault, rather than the vault.
    pub fn is_bad_input(&self) -> bool {
        use VaultError::*;
        matches!(
            self,
            InvalidName
                | Exists(_)
                | Unknown(_)
                | EmptyValue
                | ValueTooLarge
                | NulInValue
                | ShortKey
        )
    }
}
