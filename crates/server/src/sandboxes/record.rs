//! What is known of a sandbox: on disk, in memory, and in replies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stockade_store::{SandboxState, sandboxes};
use utoipa::ToSchema;

use crate::time::Time;
use crate::{ApiError, App};

pub(super) const KIND: &str = "sandbox";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// After a sandbox's longest life. Its events stay in the audit log.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// What was asked for, besides the policy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub template: String,
    pub timeout: Duration,
    pub metadata: BTreeMap<String, String>,
    pub lifecycle: Lifecycle,
    /// For every command. They may hold secrets.
    pub envs: BTreeMap<String, String>,
    pub allow_public_traffic: bool,
    /// Fields of the request that replies repeat.
    pub echoed: Map<String, Value>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Lifecycle {
    pub on_timeout: OnTimeout,
    /// Whether a request for a command, a file or a port ends a pause.
    pub auto_resume: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnTimeout {
    #[default]
    #[serde(alias = "")]
    Kill,
    Pause,
}

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxRecord {
    /// Also its name in the audit log.
    pub id: String,
    pub owner: String,
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    pub backend: String,
    pub started_at: Time,
    pub end_at: Time,
    /// Set once it has ended.
    pub end_reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = SandboxState)]
pub enum State {
    Running,
    Paused,
    Killed,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Sandbox)]
pub struct Info {
    pub sandbox_id: String,
    pub template_id: String,
    pub name: String,
    pub state: State,
    pub metadata: BTreeMap<String, String>,
    /// `namespace` or `vm`.
    pub isolation: String,
    pub started_at: Time,
    /// When it ended, or will time out.
    pub end_at: Time,
    /// Such as `killed`, `timeout`, `out_of_memory`, `out_of_disk`, `shutdown` or `lost`.
    pub end_reason: Option<String>,
    pub warnings: Vec<String>,
    /// While it lives: `timeout`, `lifecycle`, `envs`, and the policy as it was asked for.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub echoed: Map<String, Value>,
}

impl Default for Terms {
    fn default() -> Self {
        let (metadata, lifecycle, envs, echoed, warnings) = Default::default();
        let (template, timeout, allow_public_traffic) = ("base".into(), DEFAULT_TIMEOUT, true);
        Self {
            template,
            timeout,
            metadata,
            lifecycle,
            envs,
            allow_public_traffic,
            echoed,
            warnings,
        }
    }
}

impl SandboxRecord {
    pub fn info(self) -> Info {
        Info {
            state: if self.end_reason.is_some() { State::Killed } else { State::Running },
            name: self.id.clone(),
            sandbox_id: self.id,
            template_id: self.template,
            metadata: self.metadata,
            isolation: self.backend,
            started_at: self.started_at,
            end_at: self.end_at,
            end_reason: self.end_reason,
            warnings: Vec::new(),
            echoed: Map::new(),
        }
    }

    pub(super) fn lost_at(self, end_at: Time) -> Self {
        Self { end_at, end_reason: Some("lost".into()), ..self }
    }

    pub(super) fn store(&self, app: &App) -> Result<(), ApiError> {
        Ok(app.store.put_quickly(KIND, &self.owner, &self.id, self)?)
    }
}

/// Marks as killed the sandboxes whose server died, and clears what they left. Those of another
/// server on the same state folder are left alone.
pub fn recover(app: &App) -> Result<(), ApiError> {
    let mut open: Vec<SandboxRecord> = app.store.list_all(KIND)?;
    open.retain(|record| record.end_reason.is_none());
    let runs = if open.is_empty() { Vec::new() } else { sandboxes::list(&app.home, true)? };
    for record in open {
        let run = runs.iter().rfind(|run| run.name == record.id);
        if run.is_none_or(|run| run.state != SandboxState::Running) {
            tracing::warn!(sandbox = record.id, owner = record.owner, "sandbox lost");
            record.lost_at(run.and_then(|run| run.ended).map_or(Time::now(), Time)).store(app)?;
        }
    }
    stockade_runtime::clear_leftovers(&app.home)?;
    Ok(())
}

pub(super) fn expire(app: &App) -> Result<(), ApiError> {
    Ok(app.store.expire(KIND, app.quotas.lifetime.saturating_add(KEPT_FOR))?)
}
