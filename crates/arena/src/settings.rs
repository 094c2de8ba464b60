//! What the operator chooses.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stockade_eval::model::Api;
use stockade_policy::Isolation;

/// Each attempt follows the audit log, and the API gives one owner 32 streams.
pub const MAX_ATTEMPTS: u8 = 30;

pub struct Settings {
    pub listen: SocketAddr,
    pub public_hosts: Vec<String>,
    pub allow_weak_isolation: bool,
    pub isolation: Isolation,
    pub emulate: bool,
    /// For VMs.
    pub image: Option<String>,
    /// In place of the built-in ones.
    pub scenarios: Option<PathBuf>,
    pub model: Option<ModelChoice>,
    pub limits: Limits,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelChoice {
    pub name: String,
    pub url: Option<String>,
    pub api: Option<Api>,
    /// A vault entry, or else a variable.
    pub key: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub attempts: usize,
    pub attempts_per_player: usize,
    pub time: Duration,
    pub moves_per_minute: u32,
}
