//! What the operator decides at start-up.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// An operator's key that is never stored.
    pub operator_key: Option<String>,
    pub quotas: Quotas,
    /// A policy file that no sandbox may exceed.
    pub ceiling: Option<PathBuf>,
    pub needs_vm: bool,
    pub judge: Option<Judge>,
    /// How many warm sandboxes are kept of each kind.
    pub pool: usize,
    /// How long requests under way may take once the server has been told to stop.
    pub grace: Duration,
    pub exit_with_stdin: bool,
    pub log: LogFormat,
    /// The URL of a collector for audit events.
    pub otlp: Option<String>,
    /// Names under which browsers may reach the console.
    pub public_hosts: Vec<String>,
    /// Each is the folder of an evaluation run, or holds such folders.
    pub evaluations: Vec<PathBuf>,
}

/// For requests that turn the judge on. The fields are keys of `injection.judge`.
#[derive(serde::Serialize)]
pub struct Judge {
    pub url: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// In PEM form.
#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Quotas {
    pub sandboxes: usize,
    pub sandboxes_per_owner: usize,
    /// Of a sandbox, paused or not.
    pub lifetime: Duration,
    /// For each owner. Twice as many may come at once.
    pub requests_per_second: u32,
    /// `None` is half of the server's.
    pub connections_per_address: Option<usize>,
    /// For each address.
    pub wrong_keys_a_minute: u32,
    /// These three are for each owner.
    pub templates: usize,
    pub snapshots: usize,
    pub volumes: usize,
    pub volume_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
    Off,
}
