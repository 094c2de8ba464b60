//! Images: content-addressed, read-only root filesystems that sandboxes share.
//!
//! Layers are hostile input. They are flattened in memory and never unpacked, so no name or link
//! in one can touch the host's filesystem.

mod account;
mod archive;
mod config;
mod disk;
mod draft;
mod furnishing;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod index;
mod layer;
mod name;
mod removal;
mod store;
mod stored;
#[cfg(test)]
mod tests;
mod tree;

pub use account::{Account, DEFAULT_PATH};
pub use archive::Contents;
pub use config::ImageConfig;
pub use draft::Draft;
pub use furnishing::Furnishing;
pub(crate) use furnishing::make_temporary_folders;
pub use layer::{MAX_IMAGE_BYTES, TAR_HEADER_BYTES, decompress, is_tar};
pub use name::{ImageName, SHORT_ID_DIGITS};
pub use removal::{Kept, Pruned, Removal};
pub use store::{ImageStore, Listed};
pub use stored::Image;

pub use crate::arch::ARCHITECTURE;
pub use crate::digest::{Digest, Hashing};
