//! Copies a folder or a file into a guest, and the guest's changes back, over any byte stream.
//!
//! The host calls [`send_tree`] and later [`apply_changes`]; the guest calls [`receive_tree`] and
//! later [`send_changes`]. Readers read ahead, so each transfer needs a stream to itself.
//!
//! Changes that are to be reviewed first wait in a [`ChangeSet`]. They come from that stream, or
//! from the [`Layer`] that a namespace sandbox writes to. The same code applies them all.
//!
//! Files, folders and symlinks travel, with their permissions and times. Hard links become copies.
//! Sockets, pipes, devices, extended attributes and the setuid, setgid and sticky bits stay behind.
//!
//! The host trusts nothing that comes back, and follows no symlink at any step. So a new link that
//! points out of the folder is kept, as a Python environment needs, and is named in the [`Report`].

mod apply;
mod baseline;
mod changes;
mod guest;
mod layer;
mod path;
mod pending;
mod place;
mod report;
mod set_aside;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

pub use apply::apply_changes;
pub use baseline::{Baseline, send_tree};
pub use guest::{Manifest, receive_tree, send_changes};
pub use layer::{Layer, LayerKind, Survey, obstacle_to_overlay};
pub use pending::{ApplyOutcome, ChangeSet, Item, Kind, Shape, read_versioned};
pub use report::{Reason, Report, Unapplied};
