//! Routes that report changes in a folder.

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockade_sandbox::agent::files::FileChange;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Access, Place, checked};
use crate::extract::{Json, Path};
use crate::jobs::{Killed, Purpose, event, follow};
use crate::{ApiError, App, Caller};

const WATCHES: &[Purpose] = &[Purpose::Watch];
/// For each sandbox. Declaw's clients never end one, so the oldest makes way.
const MAX_WATCHES: usize = 8;
/// More than any change takes as JSON.
const MAX_LINE_BYTES: usize = 32 << 10;

#[derive(Deserialize, ToSchema)]
struct WatchRequest {
    #[serde(flatten)]
    place: Place,
    recursive: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Watch {
    watcher_id: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(start)).routes(routes!(stream, stop))
}

/// Start to watch a folder
#[utoipa::path(post, path = "/sandboxes/{id}/files/watch", tag = "files",
    request_body = WatchRequest, responses((status = OK, body = Watch)))]
async fn start(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(WatchRequest { place, recursive }): Json<WatchRequest>,
) -> Result<Json<Watch>, ApiError> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let jobs = &access.served.jobs;
    let (turn, path) = (jobs.place()?, checked(&place.path)?);
    let attached = access.settle(access.files.watch(path, recursive == Some(true)).await)?;
    let job = jobs.follow(turn, Purpose::Watch, Default::default(), attached, None);
    jobs.running(WATCHES).iter().rev().skip(MAX_WATCHES).for_each(|old| old.kill());
    Ok(Json(Watch { watcher_id: job.id.to_string() }))
}

/// Stream the changes that no reader has had
///
/// Events: `change` with `{type, path}`. The types are create, write, remove, rename and chmod.
#[utoipa::path(get, path = "/sandboxes/{id}/files/watch/{watcher_id}", tag = "files",
    responses((status = OK, content_type = "text/event-stream", body = String)))]
async fn stream(
    State(app): State<App>,
    caller: Caller,
    Path((id, watcher)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&watcher, WATCHES)?;
    let mut pending = Vec::new();
    Ok(follow(&app, job.reader(None), move |entry| {
        pending.extend_from_slice(&entry.data);
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> = pending.drain(..whole).collect();
        pending.truncate(MAX_LINE_BYTES);
        let changes =
            lines.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<FileChange>);
        changes.map(|change| event("change", &json!(change))).collect()
    }))
}

/// Stop watching
#[utoipa::path(delete, path = "/sandboxes/{id}/files/watch/{watcher_id}", tag = "files",
    responses((status = OK, body = Killed)))]
async fn stop(
    State(app): State<App>,
    caller: Caller,
    Path((id, watcher)): Path<(String, String)>,
) -> Result<Json<Killed>, ApiError> {
    Ok(app.awake_sandbox(&caller, &id).await?.jobs.kill(&watcher, WATCHES).await)
}
