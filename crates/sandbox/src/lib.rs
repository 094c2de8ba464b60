//! Namespaces, the wall and the guest agent.
//!
//! This is the only crate with `unsafe`, kept to system calls that have no safe wrapper.
#![allow(unsafe_code)]

pub mod agent;
mod arch;
pub mod attach;
pub mod channel;
mod error;
mod generated;
pub mod host_image;
pub mod image;
pub mod limits;
pub mod namespace;
mod notify;
pub mod probe;
mod removal;
pub mod trace;
pub mod transfer;
pub mod vm;
pub mod wall;
mod work_folder;
mod worker;

pub use error::SandboxError;
pub use generated::{GeneratedFile, OWN_FOLDER};
pub use work_folder::{LockedFolder, WorkFolder};
