//! What a namespace sandbox is to contain, as data.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Guest;
use super::owners::Owners;
use crate::image::Furnishing;
use crate::wall::WallPlan;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub hostname: String,
    pub guest: Guest,
    pub wall: WallPlan,
    pub root: Root,
    /// Added to the root in this order.
    pub entries: Vec<Entry>,
}

/// What the root filesystem holds before the entries are added.
#[derive(Debug, Serialize, Deserialize)]
pub enum Root {
    /// Only `/dev/null` and its kin. Read-only.
    Empty,
    /// Also `/proc`, `/sys` and terminals. Read-only.
    Kernel,
    /// Those too, in a writable image. [`super::ImageRoot`] makes it.
    Image(Box<Overlay>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub(super) unpacked: PathBuf,
    pub(super) layer: PathBuf,
    pub(super) owners: Owners,
    pub(super) furnishing: Furnishing,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub target: PathBuf,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A host folder or file, read-only, with its owners as they are. The path is canonical.
    System(PathBuf),
    /// A host folder or file whose owner is the guest. The path is canonical.
    Shared {
        source: PathBuf,
        writable: bool,
    },
    /// A host folder under an overlay, whose writes go to a [`crate::transfer::Layer`]. A plan has
    /// at most one. Both paths are canonical.
    Layered {
        source: PathBuf,
        layer: PathBuf,
    },
    /// An empty, writable folder in memory.
    Scratch {
        mode: u32,
    },
    /// The contents of a tar on the host, which [`super::Sandbox::pack_scratch`] wrote.
    Unpacked(PathBuf),
    Link(PathBuf),
    /// The bytes travel beside the plan, since JSON would be slow for them.
    File(#[serde(skip)] Vec<u8>),
    /// If the target exists, this path of the guest takes its place, read-only.
    ReplacedBy(PathBuf),
    /// If the target exists, something empty and read-only covers it.
    Hidden,
    /// If the target exists, it becomes a mount point, which cannot be renamed or removed.
    Pinned,
}

impl Content {
    /// The host's paths that the guest is to own, and whether it may write to each.
    pub(super) fn shared_paths(&self) -> Vec<(&Path, bool)> {
        match self {
            Self::Shared { source, writable } => vec![(source, *writable)],
            Self::Layered { source, layer } => vec![(source, false), (layer, true)],
            _ => Vec::new(),
        }
    }

    pub(super) fn writes_to_host(&self) -> bool {
        self.shared_paths().iter().any(|(_, writable)| *writable)
    }
}

impl Plan {
    pub(super) fn is_layered(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.content, Content::Layered { .. }))
    }

    pub(super) fn owners(&self) -> Owners {
        match &self.root {
            Root::Image(overlay) => overlay.owners,
            _ => Owners::One(self.guest),
        }
    }
}

impl Entry {
    pub fn new(target: impl Into<PathBuf>, content: Content) -> Self {
        Self { target: target.into(), content }
    }
}
