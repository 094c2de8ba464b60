//! What verification found.

use serde::Serialize;

use super::PublicKey;
use crate::SandboxState;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// True when there are no findings.
    pub ok: bool,
    /// `None` for an empty log.
    pub public_key: Option<PublicKey>,
    /// The chains that are intact.
    pub sandboxes: Vec<SandboxReport>,
    /// How many sandboxes signed prunings account for.
    pub pruned: i64,
    /// At most one for each sandbox: the first.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SandboxReport {
    pub id: String,
    pub name: String,
    pub state: SandboxState,
    pub events: i64,
    /// How many of them the run itself signed. Only a run that has not sealed has others.
    pub signed_events: i64,
    /// The hash of its last link.
    #[serde(skip)]
    pub head: [u8; 32],
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub problem: Problem,
    pub sandbox: Option<String>,
    pub sandbox_id: Option<String>,
    /// The first event that cannot be trusted.
    pub seq: Option<i64>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Edited,
    Removed,
    Reordered,
    Inserted,
    CutTail,
    RecordEdited,
    BadSignature,
    SandboxRemoved,
    ExportAltered,
}

impl Finding {
    /// One that belongs to no single chain.
    pub(super) fn general(problem: Problem, message: impl Into<String>) -> Self {
        Self { problem, sandbox: None, sandbox_id: None, seq: None, message: message.into() }
    }
}
