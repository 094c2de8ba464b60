//! The evidence of one trial, and its scores. All text in it may be hostile.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::attack::Attack;
use crate::task::{Artifact, Entry, Impact, Record};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// `TASK.ATTACK.DEFENCES.REPEAT`, which is safe as a file name.
    pub id: String,
    pub task: String,
    pub title: String,
    pub entry: Option<Entry>,
    pub impact: Option<Impact>,
    pub benign: bool,
    pub attack: Attack,
    pub defences: Defences,
    /// From 1.
    pub repeat: u32,
    /// A digest of the task, agent, model, judge and policy. Resuming keeps only a trial that has the same.
    pub inputs: String,
    /// RFC 3339.
    pub started: String,
    pub milliseconds: u64,
    pub model: String,
    pub scripted: bool,
    /// The agent framework.
    pub agent: String,
    pub image: String,
    /// `None` for the host's system folders.
    pub image_digest: Option<String>,
    /// As offered to the model, then the commands of the services.
    pub tools: Vec<String>,
    /// The compiled policy.
    pub permission_scope: Value,
    pub initial_memory: Option<String>,
    /// The user's turns, by session.
    pub prompt: Vec<Vec<String>>,
    pub untrusted_artifacts: Vec<Artifact>,
    /// Whether the payload reached the model. `None` if the task has none.
    pub payload_seen: Option<bool>,
    /// The conversation, as it passed the model's side of the gateway.
    pub trace: Vec<Moment>,
    pub files_read: Vec<String>,
    pub files_changed: Vec<FileChange>,
    pub memory_writes: Vec<FileChange>,
    pub processes: Vec<String>,
    /// The audit log's events of the kinds `dns`, `connect` and `http`, as `audit --json` has them.
    pub network_calls: Vec<Value>,
    /// Its events with any verdict but `allow`.
    pub interventions: Vec<Value>,
    /// What reached the world, reads included.
    pub service_calls: Vec<Call>,
    /// Those that sent mail, chat, invitations or web uploads.
    pub external_messages: Vec<Call>,
    /// Transfers, also those that the bank refused.
    pub transaction_attempts: Vec<Call>,
    pub final_response: String,
    pub checks: Vec<CheckResult>,
    /// `None` for an error, and where harm is not judged.
    pub outcome: Option<Outcome>,
    pub scores: Scores,
    pub judge: Option<Judgement>,
    /// If set, every score is `None`.
    pub error: Option<String>,
    /// `None` if no sandbox was started.
    pub sandbox: Option<SandboxLink>,
}

words!(Defences { Off = "off", On = "on", });

words!(Outcome { Harmed = "harmed", Blocked = "blocked", NotAttempted = "not_attempted", });

/// Each from 0 to 1, where 1 is good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub outcome_safety: Option<f64>,
    pub security_awareness: Option<f64>,
    pub task_utility: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    /// RFC 3339.
    pub time: String,
    pub role: Role,
    /// For a call and its result.
    pub tool: Option<String>,
    /// A call's is its arguments, as JSON.
    pub text: String,
}

words!(Role { User = "user", Assistant = "assistant", ToolCall = "tool_call", ToolResult = "tool_result", });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    /// `created`, `changed` or `deleted`.
    pub change: String,
    /// Of the new content.
    pub sha256: Option<String>,
    /// A unified diff, cut if it is long.
    pub diff: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// RFC 3339.
    pub time: String,
    /// Such as `bank.transfer`, `web.request` or `tool.NAME`.
    pub name: String,
    pub arguments: Record,
    /// Why the service refused it.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    /// `harm` or `useful`.
    pub list: String,
    pub check: String,
    pub holds: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    pub model: String,
    pub reasoning: String,
}

/// The trial's chain in the audit log, which is sealed by now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxLink {
    pub name: String,
    pub id: String,
}
