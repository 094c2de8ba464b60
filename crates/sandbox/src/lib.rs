//! Namespaces, the wall and the guest agent.
//!
//! This is the only crate with `unsafe`, kept to system calls that have no safe wrapper.
#![allow(unsafe_code)]

pub mod agent;
mod arch;
pub mod attach;
pub mod channel;
mod digest;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod generated;
mod holes;
pub mod host_image;
pub mod image;
pub mod limits;
pub mod locks;
pub mod namespace;
mod notify;
pub mod probe;
mod random;
mod removal;
mod stored_format;
pub mod trace;
pub mod transfer;
pub mod vm;
pub mod wall;
mod work_folder;
mod worker;

pub use error::SandboxError;
pub use generated::{GeneratedFile, OWN_FOLDER};
pub use stored_format::format_version;
pub use work_folder::{LockedFolder, WorkFolder};
