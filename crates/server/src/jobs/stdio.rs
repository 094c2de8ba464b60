//! Routes for processes on pipes, such as MCP servers.

use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::request::CommandLine;
use super::{DONE, Done, Killed, Purpose, event, follow};
use crate::extract::{Json, Path, Query};
use crate::{ApiError, App, Caller};

const PIPED: &[Purpose] = &[Purpose::Stdio];

#[derive(Serialize, ToSchema)]
struct PipedProcess {
    cmd_id: String,
}

#[derive(Deserialize, ToSchema)]
struct BinaryInput {
    /// In base64.
    data: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resuming {
    /// Start after this entry.
    last_entry_id: Option<u64>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(start))
        .routes(routes!(stream))
        .routes(routes!(send))
        .routes(routes!(close))
        .routes(routes!(kill))
}

/// Start a process on pipes
#[utoipa::path(post, path = "/sandboxes/{id}/stdio", tag = "stdio",
    request_body = CommandLine, responses((status = OK, body = PipedProcess)))]
async fn start(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(line): Json<CommandLine>,
) -> Result<Json<PipedProcess>, ApiError> {
    let served = app.awake_sandbox(&caller, &id).await?;
    let job = line.start(&served, Purpose::Stdio, None, true).await?;
    Ok(Json(PipedProcess { cmd_id: job.id.to_string() }))
}

/// Stream a piped process's output
///
/// Events: `stdout` and `stderr` with `{entry_id, data}` in base64, and last `exit` with `{exit_code}`.
#[utoipa::path(get, path = "/sandboxes/{id}/stdio/{cmd_id}/stream", tag = "stdio", params(Resuming),
    responses((status = OK, content_type = "text/event-stream", body = String)))]
async fn stream(
    State(app): State<App>,
    caller: Caller,
    Path((id, cmd_id)): Path<(String, String)>,
    Query(query): Query<Resuming>,
) -> Result<Response, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&cmd_id, PIPED)?;
    Ok(follow(&app, job.reader(query.last_entry_id.or(Some(0))), |entry| {
        let data = BASE64_STANDARD.encode(entry.data);
        event(entry.outlet.name(), &json!({ "entry_id": entry.id, "data": data }))
    }))
}

/// Write to a piped process
#[utoipa::path(post, path = "/sandboxes/{id}/stdio/{cmd_id}/stdin", tag = "stdio",
    request_body = BinaryInput, responses((status = OK, body = Done)))]
async fn send(
    State(app): State<App>,
    caller: Caller,
    Path((id, cmd_id)): Path<(String, String)>,
    Json(input): Json<BinaryInput>,
) -> Result<Json<Done>, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&cmd_id, PIPED)?;
    let data = BASE64_STANDARD.decode(input.data);
    let data = data.map_err(|_| ApiError::unprocessable("`data` is not base64"))?;
    job.send(&data).await.map(|()| DONE)
}

/// Close a piped process's input
#[utoipa::path(post, path = "/sandboxes/{id}/stdio/{cmd_id}/stdin/close", tag = "stdio",
    responses((status = OK, body = Done)))]
async fn close(
    State(app): State<App>,
    caller: Caller,
    Path((id, cmd_id)): Path<(String, String)>,
) -> Result<Json<Done>, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&cmd_id, PIPED)?;
    job.close_input().await;
    Ok(DONE)
}

/// Kill a piped process
#[utoipa::path(delete, path = "/sandboxes/{id}/stdio/{cmd_id}", tag = "stdio",
    responses((status = OK, body = Killed)))]
async fn kill(
    State(app): State<App>,
    caller: Caller,
    Path((id, cmd_id)): Path<(String, String)>,
) -> Result<Json<Killed>, ApiError> {
    Ok(app.awake_sandbox(&caller, &id).await?.jobs.kill(&cmd_id, PIPED).await)
}
