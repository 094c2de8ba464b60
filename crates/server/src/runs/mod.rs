//! Runs, as the audit log has them. An owner has those of their sandboxes. The operator has all on
//! the state folder, including those of `stockade run` and `stockade engage`.

mod control;
mod routes;

use std::collections::HashSet;

use serde::Serialize;
use stockade_runtime::control::{ControlError, Listed};
use stockade_store::{SandboxRecord, sandboxes};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::time::Time;
use crate::{ApiError, App, Caller};
pub use control::Holder;

/// Whose runs are shown, by their names in the log.
pub enum Sight {
    Everything,
    Only(HashSet<String>),
}

#[derive(Serialize, ToSchema)]
pub struct Run {
    id: String,
    /// It can be used again. A served sandbox's is its `sandbox_id`.
    name: String,
    /// `running`, `paused`, `suspended`, `ended` or `crashed`.
    state: &'static str,
    /// `namespace` or `vm`, or `engagement` for an engagement's own record.
    isolation: String,
    command: Vec<String>,
    workspace: Option<String>,
    started: Time,
    ended: Option<Time>,
    /// These two are null unless a server made it.
    owner: Option<String>,
    template: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    routes::routes().merge(control::routes())
}

impl Sight {
    pub fn of(app: &App, caller: &Caller) -> Result<Self, ApiError> {
        if caller.is_operator { Ok(Self::Everything) } else { Self::own(app, caller) }
    }

    pub fn own(app: &App, caller: &Caller) -> Result<Self, ApiError> {
        Ok(Self::Only(app.sandbox_records(caller)?.into_iter().map(|record| record.id).collect()))
    }

    pub fn includes(&self, name: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Only(names) => names.contains(name),
        }
    }
}

impl App {
    /// By its id, or the newest of a name. One that the caller may not see is not found.
    pub fn run_record(&self, caller: &Caller, id: &str) -> Result<SandboxRecord, ApiError> {
        if let Some(record) = sandboxes::find(&self.home, id)? {
            let served = self.anyones_sandbox_record(&record.name)?;
            if caller.is_operator || served.is_some_and(|served| served.owner == caller.owner) {
                return Ok(record);
            }
        }
        Err(ApiError::not_found("no such run. GET /runs lists yours").code("run_not_found"))
    }
}

impl Run {
    /// It blocks, to ask a running sandbox whether it is paused.
    fn new(app: &App, record: SandboxRecord) -> Result<Self, ApiError> {
        let served = app.anyones_sandbox_record(&record.name)?;
        let (owner, template) = served.map(|served| (served.owner, served.template)).unzip();
        let Listed { record, activity } = Listed::new(&app.home, record);
        Ok(Self {
            id: record.id,
            name: record.name,
            state: activity.as_str(),
            isolation: record.backend,
            command: record.command,
            workspace: record.workspace.map(|path| path.to_string_lossy().into()),
            started: Time(record.started),
            ended: record.ended.map(Time),
            owner,
            template,
        })
    }
}

impl From<ControlError> for ApiError {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::NotRunning(_) => Self::gone("it has ended"),
            ControlError::Audit(error) => error.into(),
            ControlError::Storage(error) => error.into(),
            _ => Self::conflict(error.to_string().replace('\n', ". ")),
        }
    }
}
