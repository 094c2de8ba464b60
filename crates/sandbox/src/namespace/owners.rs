//! How the ids that a guest sees relate to those of the gate, which are the ones on disk.

use serde::{Deserialize, Serialize};

use super::identity::{Guest, Map, RANGE_SIZE};

const NOBODY: u32 = 65534;

/// The gate's id 0 is the caller, who owns the workspace, so it must be the guest's. With several
/// users, root takes the guest's number in exchange.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Owners {
    One(Guest),
    Several(Guest),
}

impl Owners {
    pub fn on_disk(self, uid: u32, gid: u32) -> (u32, u32) {
        let exchange = |id, guest| match id {
            0 => guest,
            id if id == guest => 0,
            RANGE_SIZE.. => NOBODY,
            id => id,
        };
        match self {
            Self::One(_) => (0, 0),
            Self::Several(guest) => (exchange(uid, guest.uid), exchange(gid, guest.gid)),
        }
    }

    pub fn in_image(self, uid: u32, gid: u32) -> (u32, u32) {
        match self {
            Self::One(guest) => (guest.uid, guest.gid),
            Self::Several(_) => self.on_disk(uid, gid),
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::One(_) => "one".into(),
            Self::Several(Guest { uid, gid }) => format!("{uid}-{gid}"),
        }
    }

    /// For the guest's user namespace.
    pub fn maps(self) -> [Map; 2] {
        let exchanged = |id| match id {
            // A line cannot span two of the parent's lines.
            0 => vec![(0, 0, 1), (1, 1, RANGE_SIZE - 1)],
            id => {
                vec![(0, id, 1), (1, 1, id - 1), (id, 0, 1), (id + 1, id + 1, RANGE_SIZE - id - 1)]
            }
        };
        match self {
            Self::One(Guest { uid, gid }) => [uid, gid].map(|id| vec![(id, 0, 1)]),
            Self::Several(Guest { uid, gid }) => [uid, gid].map(exchanged),
        }
    }
}
