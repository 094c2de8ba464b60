//! Stockade's state on disk: the audit log, sandbox records, the vault, approved policies, MCP
//! servers' pins and the HTTP API's records.

pub mod audit;
mod database;
mod error;
mod escape;
mod files;
mod home;
mod key_file;
pub mod pins;
mod server;
pub mod trust;
mod vault;

pub use audit::{
    AuditError, Chain, Event, Kind, Limits, NewSandbox, Receipt, RefusalGroup, StoredEvent, Tally,
    Verdict, sandboxes,
};
pub use error::StorageError;
pub use escape::{escape, escape_json};
pub use home::Home;
pub use sandboxes::{SandboxRecord, SandboxState};
pub use server::ServerStore;
pub use vault::{
    MAX_SECRET_BYTES, SecretEntry, SecretValue, VAULT_KEY_VARIABLE, Vault, VaultError,
};
