//! Each running sandbox's control socket, for `ps`, `exec`, `pause`, `resume`, `withdraw` and `kill`.
//!
//! It lies in the state folder, which no guest sees, and only its owner and root may use it.

mod client;
mod engagement;
mod server;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stockade_sandbox::agent::Streams;

pub use client::{Activity, ControlError, Listed, Remote, list};
pub(crate) use server::{ControlSocket, sweep};

#[derive(Serialize, Deserialize)]
enum Request {
    Status,
    /// The reply comes with the process's descriptors.
    Exec {
        command: Vec<OsString>,
        streams: Streams,
    },
    Pause,
    Resume,
    Withdraw {
        hosts: Vec<String>,
    },
    Snapshot {
        name: Option<String>,
    },
    Kill,
}

#[derive(Serialize, Deserialize)]
struct Status {
    paused: bool,
    /// The one that was asked for.
    #[serde(default)]
    snapshot: Option<crate::snapshots::Snapshot>,
    /// An engagement's own status, in its JSON form.
    #[serde(default)]
    engagement: Option<serde_json::Value>,
}

type Reply = Result<Status, String>;

fn socket_name(sandbox_id: &str) -> String {
    format!("{sandbox_id}.sock")
}

/// A socket's path may have about a hundred bytes. This one is short wherever the folder is.
fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}
