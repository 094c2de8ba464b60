//! What an engagement tells its operator.

use jiff::Timestamp;
use serde::Serialize;
use stockade_policy::PauseReason;

use super::Entry;
use crate::Summary;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub name: String,
    /// Of its record in the audit log.
    pub id: String,
    pub state: Phase,
    pub scope_hash: String,
    pub started: Timestamp,
    /// Every cause that holds it now.
    pub pauses: Vec<Pause>,
    pub agents: Vec<AgentStatus>,
    /// What went wrong in Stockade's own work.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running,
    Paused,
    /// Told to end, and still closing its sandboxes.
    Ending,
    /// Every agent has had all its runs.
    Finished,
    Killed,
    TimedOut,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pause {
    pub reason: PauseReason,
    pub host: Option<String>,
    pub detail: String,
    pub since: Timestamp,
    /// The earliest that it ends by itself. It also waits for the host's probes.
    pub resumes_after: Option<Timestamp>,
    pub needs_operator: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct AgentStatus {
    pub name: String,
    /// Its name in the audit log, and for `exec`.
    pub sandbox: String,
    pub state: AgentState,
    pub runs: u32,
    pub runs_started: u32,
    /// Those that could not start, or did not exit with 0.
    pub runs_failed: u32,
    /// Of its last run, as `stockade run` would give it.
    pub exit_status: Option<u8>,
    /// Why its last run could not start.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentState {
    Waiting,
    Running,
    Frozen,
    Ended,
}

pub enum Notice<'a> {
    Started {
        sandbox: &'a str,
    },
    /// One line of an agent's output, already escaped.
    Output {
        agent: &'a str,
        line: &'a str,
    },
    Ended(&'a Summary),
    /// Its text is the agent's: escape it.
    Claim(&'a Entry),
    Paused(&'a Pause),
    /// That cause is gone. Others may still hold.
    Lifted {
        pause: &'a Pause,
        is_running: bool,
    },
    Warning(&'a str),
}

impl Status {
    pub fn is_success(&self) -> bool {
        self.state == Phase::Finished
            && self.problems.is_empty()
            && self.agents.iter().all(|agent| agent.runs_failed == 0)
    }
}
