//! Saved sandboxes, from which new ones start.

mod create;
mod restore;
mod store;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy_files::PolicySource;
pub(crate) use create::{Origin, create};
pub use restore::Restore;
pub(crate) use restore::Resumed;
pub use store::Snapshots;

const FORMAT_VERSION: u32 = 1;

/// What anyone who can read the state folder may know of a snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    version: u32,
    pub name: String,
    pub created: jiff::Timestamp,
    pub backend: String,
    pub keeps: Keeps,
    /// The name of the sandbox that it was taken from.
    pub sandbox: String,
    /// The id of the first sandbox of its line. A withdrawal holds for the whole line.
    family: String,
    pub image: Option<String>,
    /// The image was made for this snapshot, and goes with it.
    owns_image: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keeps {
    /// And with it the processes and the disk.
    Memory,
    Disk,
}

/// The rest, which is encrypted with the vault's key.
#[derive(Serialize, Deserialize)]
struct Sealed {
    policy: PolicySource,
    workspace: OsString,
    folder: OsString,
    command: Vec<OsString>,
    passed: Vec<(OsString, OsString)>,
    /// The brokered secrets that came from the vault.
    vault_entries: Vec<String>,
    authority: stockade_gateway::SavedAuthority,
    /// The map of placeholders, which a saved conversation may still use.
    redactions: Option<Vec<u8>>,
}

impl Snapshot {
    /// In words, with what it leaves out.
    pub fn contents(&self) -> &'static str {
        match (self.keeps, &self.image) {
            (Keeps::Memory, _) => "memory, processes and disk",
            (Keeps::Disk, Some(_)) => {
                "disk only: no processes, and no workspace or other shared folder"
            }
            (Keeps::Disk, None) => {
                "disk only (the home, /tmp and /var/tmp): no processes, and no workspace or other shared folder"
            }
        }
    }

    /// The id of the image that was made for it, if one was.
    pub fn own_image(self) -> Option<String> {
        self.image.filter(|_| self.owns_image)
    }
}

/// The places in a snapshot's folder.
struct Folder(PathBuf);

impl Folder {
    fn record(&self) -> PathBuf {
        self.0.join("snapshot.json")
    }

    fn sealed(&self) -> PathBuf {
        self.0.join("sealed")
    }

    /// The back end's own.
    fn machine(&self) -> PathBuf {
        self.0.join("machine")
    }
}

/// What a snapshot is called where it pins its image, and where the vault seals its secrets.
fn label(name: &str) -> String {
    format!("snapshot {name}")
}
