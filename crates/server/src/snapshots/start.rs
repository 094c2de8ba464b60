//! Starts sandboxes from a snapshot: one in place of the original, or several beside it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use stockade_runtime::snapshots::{Restore, Snapshots};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Snapshot;
use crate::extract::{Json, Path, Query};
use crate::holdings::Held;
use crate::replies::Made;
use crate::sandboxes::{Info, Naming, Served};
use crate::translate::refused;
use crate::{ApiError, App, Caller, blocking, shares};

const MAX_FORKS: usize = 32;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Chosen {
    /// The default is the sandbox's newest.
    snapshot_id: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ForkRequest {
    /// The default is 1.
    count: Option<usize>,
    /// One of this sandbox's. Without it, the sandbox is forked as it is now.
    snapshot_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Forks {
    sandboxes: Vec<Info>,
    /// `memory`, or `disk` if they start with no process.
    keeps: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(restore_sandbox)).routes(routes!(fork_sandbox))
}

/// Put a sandbox back as a snapshot has it, under the same id. It may have been killed
#[utoipa::path(post, path = "/sandboxes/{id}/restore", tag = "snapshots",
    params(("id" = String, Path), Chosen), responses((status = 200, body = Info)))]
async fn restore_sandbox(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(Chosen { snapshot_id }): Query<Chosen>,
) -> Result<Json<Info>, ApiError> {
    let snapshot = chosen(&app, &caller, &id, snapshot_id.as_deref())?;
    Ok(Json(start(&app, &caller, &snapshot, Naming::Again(id)).await?.info()))
}

/// Start copies of a sandbox: all of them, or none. Their mounts are read-only
#[utoipa::path(post, path = "/sandboxes/{id}/fork", tag = "snapshots", params(("id" = String, Path)),
    request_body = ForkRequest, responses((status = 201, body = Forks)))]
async fn fork_sandbox(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<ForkRequest>,
) -> Made<Forks> {
    // On a task of its own, so that a client that leaves does not strand the snapshot.
    let forks = shares::detach(fork(app, caller, id, request)).await;
    Ok((StatusCode::CREATED, Json(forks??)))
}

async fn fork(
    app: App,
    caller: Caller,
    id: String,
    request: ForkRequest,
) -> Result<Forks, ApiError> {
    let count = Some(request.count.unwrap_or(1)).filter(|count| (1..=MAX_FORKS).contains(count));
    let count = count.ok_or_else(|| refused("count", format!("it is from 1 to {MAX_FORKS}")))?;
    if let Some(given) = &request.snapshot_id {
        return start_all(&app, &caller, &chosen(&app, &caller, &id, Some(given))?, count).await;
    }
    let (served, owner) = (app.awake_sandbox(&caller, &id).await?, (app.clone(), caller.clone()));
    let snapshot = blocking(move || Snapshot::take(&owner.0, &owner.1, &served)).await?;
    let forks = start_all(&app, &caller, &snapshot, count).await;
    blocking(move || snapshot.delete(&app, &caller)).await?;
    forks
}

async fn start_all(
    app: &App,
    caller: &Caller,
    snapshot: &Snapshot,
    count: usize,
) -> Result<Forks, ApiError> {
    let mut started = Vec::new();
    for _ in 0..count {
        match start(app, caller, snapshot, Naming::New).await {
            Ok(served) => started.push(served),
            Err(error) => {
                started.iter().for_each(|served| served.handle.kill());
                return Err(error);
            }
        }
    }
    let sandboxes = started.iter().map(|served| served.info()).collect();
    Ok(Forks { sandboxes, keeps: snapshot.info.keeps.clone() })
}

async fn start(
    app: &App,
    caller: &Caller,
    snapshot: &Snapshot,
    naming: Naming,
) -> Result<Arc<Served>, ApiError> {
    // Whatever can be refused is refused before the running sandbox is ended.
    let (own, checked) = (app.clone(), snapshot.clone());
    let terms = blocking(move || {
        let policy = Snapshots::new(&own.home).policy(checked.id())?;
        own.ceiling.check(&policy)?;
        crate::volumes::check_mounts(&own, &policy.sandbox.volumes)?;
        checked.terms(&own)
    });
    let (terms, as_fork) = (terms.await?, matches!(naming, Naming::New));
    let (home, name, is_operator) =
        (app.home.clone(), snapshot.id().to_owned(), caller.is_operator);
    let launch = move |id: &str| {
        let restore = Restore {
            home: &home,
            snapshot: &name,
            name: Some(id.into()),
            timeout: None,
            command: Vec::new(),
            as_fork,
            host_variable: &|name| std::env::var_os(name).filter(|_| is_operator),
        };
        Ok(restore.start()?.0)
    };
    app.adopt(caller, naming, terms, launch).await
}

fn chosen(
    app: &App,
    caller: &Caller,
    sandbox: &str,
    id: Option<&str>,
) -> Result<Snapshot, ApiError> {
    let mut all = Snapshot::of_sandbox(app, caller, Some(sandbox))?.into_iter();
    all.find(|snapshot| id.is_none_or(|id| snapshot.id() == id))
        .ok_or_else(|| ApiError::not_found(format!("you have no such snapshot of {sandbox:?}")))
}
