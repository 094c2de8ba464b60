//! Routes that pause, resume and end a run, whichever process holds it.

use std::sync::Arc;

use axum::extract::State;
use stockade_runtime::control::{ControlError, Remote};
use stockade_store::SandboxState;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::Path;
use crate::replies::{DONE, Done, Reply};
use crate::sandboxes::Served;
use crate::{ApiError, App, Caller, blocking};

/// The way to a live run.
pub enum Holder {
    ThisServer(Arc<Served>),
    /// The control socket of the run with this id. Only the operator gets one.
    Socket(String),
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(pause)).routes(routes!(resume)).routes(routes!(kill))
}

impl Holder {
    pub async fn find(app: &App, caller: &Caller, id: String) -> Result<Self, ApiError> {
        let (app, caller) = (app.clone(), caller.clone());
        blocking(move || {
            let record = app.run_record(&caller, &id)?;
            if record.state != SandboxState::Running {
                return Err(ControlError::NotRunning(record.name).into());
            }
            let Some(served) = app.anyones_sandbox_record(&record.name)? else {
                return Ok(Self::Socket(record.id));
            };
            match app.sandbox(&Caller::new(&served.owner), &record.name) {
                Err(_) if caller.is_operator => Ok(Self::Socket(record.id)),
                held => held.map(Self::ThisServer),
            }
        })
        .await
    }
}

/// Close a run's gate, and stop its processes
#[utoipa::path(post, path = "/runs/{id}/pause", tag = "runs", responses((status = OK, body = Done)))]
async fn pause(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Reply<Done> {
    match Holder::find(&app, &caller, id).await? {
        Holder::ThisServer(served) => served.pause(None).await.map(|()| DONE),
        Holder::Socket(id) => ask(app, id, |remote| remote.pause()).await,
    }
}

/// Let a paused run carry on
#[utoipa::path(post, path = "/runs/{id}/resume", tag = "runs", responses((status = OK, body = Done)))]
async fn resume(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Reply<Done> {
    match Holder::find(&app, &caller, id).await? {
        Holder::ThisServer(served) => served.resume(caller.is_operator).await.map(|()| DONE),
        Holder::Socket(id) => ask(app, id, |remote| remote.resume()).await,
    }
}

/// End a run, and wait until its log is sealed
#[utoipa::path(delete, path = "/runs/{id}", tag = "runs", responses((status = OK, body = Done)))]
async fn kill(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Reply<Done> {
    match Holder::find(&app, &caller, id).await? {
        Holder::ThisServer(served) => {
            served.handle.kill();
            served.finished.cancelled().await;
            Ok(DONE)
        }
        Holder::Socket(id) => ask(app, id, |remote| remote.kill()).await,
    }
}

async fn ask(app: App, id: String, request: fn(Remote) -> Result<(), ControlError>) -> Reply<Done> {
    blocking(move || Ok(Remote::find(&app.home, &id).and_then(request).map(|()| DONE)?)).await
}
