//! The routes that take, list and delete snapshots.

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Snapshot, SnapshotInfo};
use crate::extract::{Json, Path, Query};
use crate::holdings::Held;
use crate::replies::{Deleted, Made};
use crate::{ApiError, App, Caller, blocking};

const DEFAULT_PAGE: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SnapshotPage {
    sandbox_id: Option<String>,
    limit: Option<usize>,
    /// From the page before.
    #[param(value_type = Option<String>)]
    next_token: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct SnapshotList {
    /// Newest first.
    snapshots: Vec<SnapshotInfo>,
    next_token: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(take_snapshot))
        .routes(routes!(list_sandbox_snapshots))
        .routes(routes!(list_snapshots))
        .routes(routes!(delete_snapshot))
}

/// Take a snapshot. That of a namespace sandbox keeps files only
#[utoipa::path(post, path = "/sandboxes/{id}/snapshot", tag = "snapshots", params(("id" = String, Path)),
    responses((status = 201, body = SnapshotInfo)))]
async fn take_snapshot(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Made<SnapshotInfo> {
    let served = app.awake_sandbox(&caller, &id).await?;
    let snapshot = blocking(move || Snapshot::take(&app, &caller, &served)).await?;
    Ok((StatusCode::CREATED, Json(snapshot.info)))
}

/// List one sandbox's snapshots
#[utoipa::path(get, path = "/sandboxes/{id}/snapshots", tag = "snapshots", params(("id" = String, Path)),
    responses((status = 200, body = SnapshotList)))]
async fn list_sandbox_snapshots(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<SnapshotList>, ApiError> {
    let snapshots = Snapshot::of_sandbox(&app, &caller, Some(&id))?;
    if snapshots.is_empty() {
        app.sandbox_record(&caller, &id)?;
    }
    Ok(Json(SnapshotList {
        snapshots: snapshots.into_iter().map(|it| it.info).collect(),
        next_token: None,
    }))
}

/// List your snapshots
#[utoipa::path(get, path = "/snapshots", tag = "snapshots", params(SnapshotPage),
    responses((status = 200, body = SnapshotList)))]
async fn list_snapshots(
    State(app): State<App>,
    caller: Caller,
    Query(page): Query<SnapshotPage>,
) -> Result<Json<SnapshotList>, ApiError> {
    // A token is a time, so that deleting what was listed does not shift the next page.
    let position = |info: &SnapshotInfo| info.created_at.0.as_microsecond();
    let all = Snapshot::of_sandbox(&app, &caller, page.sandbox_id.as_deref())?.into_iter();
    let mut rest =
        all.map(|it| it.info).filter(|it| page.next_token.is_none_or(|at| position(it) <= at));
    let limit = page.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_PAGE);
    let snapshots = rest.by_ref().take(limit).collect();
    Ok(Json(SnapshotList {
        snapshots,
        next_token: rest.next().map(|it| position(&it).to_string()),
    }))
}

/// Delete a snapshot. It is no error if it is gone already
#[utoipa::path(delete, path = "/sandboxes/{id}/snapshots/{snapshot}", tag = "snapshots",
    params(("id" = String, Path), ("snapshot" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete_snapshot(
    State(app): State<App>,
    caller: Caller,
    Path((id, snapshot)): Path<(String, String)>,
) -> Result<Json<Deleted>, ApiError> {
    blocking(move || {
        let snapshot =
            Snapshot::find(&app, &caller, &snapshot)?.filter(|it| it.info.sandbox_id == id);
        match &snapshot {
            Some(snapshot) => snapshot.delete(&app, &caller)?,
            None => drop(app.sandbox_record(&caller, &id)?),
        }
        Ok(Json(Deleted { deleted: snapshot.is_some() }))
    })
    .await
}
