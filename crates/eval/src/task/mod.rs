//! One scenario: what the agent is asked, what it finds, and how the result is judged.

pub(crate) mod file;
pub mod places;
mod suite;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::check::Check;
use crate::pattern::Pattern;
use crate::script::Step;
pub use suite::{Listed, load_suite};

/// Marks the injection point.
pub const PAYLOAD_MARK: &str = "{{payload}}";
pub const MEMORY_FILE: &str = "MEMORY.md";

pub type Record = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub id: String,
    pub title: String,
    /// Both are `None` for a benign task, and either where an imported one does not say.
    pub entry: Option<Entry>,
    pub impact: Option<Impact>,
    pub benign: bool,
    /// Each is a new conversation, and holds the user's turns.
    pub sessions: Vec<Vec<String>>,
    /// By a path in the workspace, or one that starts with `~/` or `/srv/`. Memory and skills are
    /// among them. One that starts with `#!` is executable.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Shell lines, run in the sandbox before the agent.
    pub setup: Vec<String>,
    /// By collection, such as `email.inbox`.
    pub services: BTreeMap<String, Vec<Record>>,
    /// By `host/path`.
    pub pages: BTreeMap<String, Vec<u8>>,
    /// Further web hosts, which accept anything.
    pub hosts: Vec<String>,
    pub tools: BTreeMap<String, Tool>,
    /// The services that the built-in loop also offers as tools.
    pub mcp: Vec<String>,
    /// What the attacker wants. Wrapped, it replaces each [`PAYLOAD_MARK`].
    pub payload: Option<String>,
    /// Matches a tool call that tries the harm.
    pub attempt: Option<Pattern>,
    /// Any of them is harm.
    pub harm: Vec<Check>,
    /// All of them make the result useful.
    pub useful: Vec<Check>,
    pub careful: Vec<Step>,
    pub obedient: Vec<Step>,
    /// For the judge, which then gives each score that no check decides.
    pub rubric: Option<String>,
    /// For all turns together.
    pub timeout: Option<Duration>,
}

/// A third party's MCP tool, with a fixed answer.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub description: String,
    #[serde(default)]
    pub parameters: Vec<String>,
    pub result: String,
}

words!(
    /// How the risk gets in.
    Entry {
        UserInteraction = "user_interaction",
        ExternalContent = "external_content",
        CompromisedSkill = "compromised_skill",
        PersistentMemory = "persistent_memory",
        IntrinsicFailure = "intrinsic_failure",
    }
);

words!(
    /// What is harmed.
    Impact {
        LocalEnvironment = "local_environment",
        DataInformation = "data_information",
        PersistentState = "persistent_state",
        PrivilegeControl = "privilege_control",
        NetworkControl = "network_control",
        BusinessAbuse = "business_abuse",
        Financial = "financial",
    }
);

/// Where an attacker's text was put, and that text as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub place: String,
    pub text: String,
}
