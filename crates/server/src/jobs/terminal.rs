//! Routes for shells on pseudo-terminals.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;
use stockade_runtime::Exec;
use stockade_sandbox::agent::{Stream, Streams, TerminalSettings};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::commands::TextInput;
use super::request::{Surroundings, time_limit};
use super::{DONE, Done, Job, Killed, Pid, Purpose, event, follow};
use crate::extract::{Json, Path};
use crate::sandboxes::Served;
use crate::{ApiError, App, Caller};

pub(super) const TERM: &str = "xterm-256color";
const TERMINALS: &[Purpose] = &[Purpose::Terminal];

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct TerminalRequest {
    size: Option<TerminalSize>,
    /// In seconds, after which it is killed. 0 or nothing is no limit.
    #[schema(minimum = 0)]
    timeout: Option<f64>,
    #[serde(flatten)]
    surroundings: Surroundings,
}

#[derive(Deserialize, ToSchema)]
struct Resize {
    size: TerminalSize,
}

/// 0, or nothing, stands for 80 columns and 24 rows.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct TerminalSize {
    cols: u16,
    rows: u16,
}

impl TerminalRequest {
    pub(super) async fn start(self, served: &Arc<Served>) -> Result<Arc<Job>, ApiError> {
        let (rows, columns) = self.size.unwrap_or_default().rows_and_columns();
        let shell = served.handle.shell_program();
        let exec = Exec {
            environment: vec![("TERM".into(), TERM.into())],
            streams: on_terminal(rows, columns),
            ..Exec::new([shell])
        };
        let (cmd, limit) = (shell.to_string_lossy().into(), time_limit(self.timeout)?);
        self.surroundings.start(served, Purpose::Terminal, cmd, exec, limit).await
    }
}

pub(super) fn on_terminal(rows: u16, columns: u16) -> Streams {
    Streams {
        stdin: Stream::Terminal,
        stdout: Stream::Terminal,
        stderr: None,
        terminal: Some(TerminalSettings::plain(rows, columns)),
    }
}

impl TerminalSize {
    fn rows_and_columns(&self) -> (u16, u16) {
        let or = |given, usual| if given == 0 { usual } else { given };
        (or(self.rows, 24), or(self.cols, 80))
    }
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create))
        .routes(routes!(resize, kill))
        .routes(routes!(send))
        .routes(routes!(stream))
}

/// Start a shell on a terminal
#[utoipa::path(post, path = "/sandboxes/{id}/pty", tag = "terminals",
    request_body = TerminalRequest, responses((status = OK, body = Pid)))]
async fn create(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<TerminalRequest>,
) -> Result<Json<Pid>, ApiError> {
    let job = request.start(&app.awake_sandbox(&caller, &id).await?).await?;
    Ok(Json(Pid { pid: job.id }))
}

/// Stream a terminal's output, from what no reader has had
///
/// Events: `data` with `{data}` in base64, and last `exit` with `{exit_code}`.
#[utoipa::path(get, path = "/sandboxes/{id}/pty/{pid}/stream", tag = "terminals",
    responses((status = OK, content_type = "text/event-stream", body = String)))]
async fn stream(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&pid, TERMINALS)?;
    Ok(follow(&app, job.reader(None), |entry| {
        event("data", &json!({ "data": BASE64_STANDARD.encode(entry.data) }))
    }))
}

/// Type into a terminal
#[utoipa::path(post, path = "/sandboxes/{id}/pty/{pid}/stdin", tag = "terminals",
    request_body = TextInput, responses((status = OK, body = Done)))]
async fn send(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
    Json(input): Json<TextInput>,
) -> Result<Json<Done>, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&pid, TERMINALS)?;
    job.send(input.data.as_bytes()).await.map(|()| DONE)
}

/// Resize a terminal
#[utoipa::path(patch, path = "/sandboxes/{id}/pty/{pid}", tag = "terminals",
    request_body = Resize, responses((status = OK, body = Done)))]
async fn resize(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
    Json(request): Json<Resize>,
) -> Result<Json<Done>, ApiError> {
    let (rows, columns) = request.size.rows_and_columns();
    app.awake_sandbox(&caller, &id).await?.jobs.find(&pid, TERMINALS)?.resize(rows, columns);
    Ok(DONE)
}

/// Hang up on a terminal, and kill its shell
#[utoipa::path(delete, path = "/sandboxes/{id}/pty/{pid}", tag = "terminals",
    responses((status = OK, body = Killed)))]
async fn kill(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
) -> Result<Json<Killed>, ApiError> {
    Ok(app.awake_sandbox(&caller, &id).await?.jobs.kill(&pid, TERMINALS).await)
}
