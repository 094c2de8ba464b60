//! The route that runs a command and streams its output.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::chunking::{Chunker, Joined};
use super::commands::TIMED_OUT;
use super::events::{self, KEEP_ALIVE, event};
use super::output::{Exit, Item, Outlet};
use super::request::{CommandLine, time_limit};
use super::{Foreground, Purpose};
use crate::extract::{Json, Path};
use crate::{ApiError, App, Caller};

/// The exit code of a command that was refused, as for Stockade's own failures in `run`.
const REFUSED: u8 = 125;
const MIN_KEEP_ALIVE: Duration = Duration::from_millis(50);

#[derive(Deserialize, ToSchema)]
struct StreamRequest {
    #[serde(flatten)]
    line: CommandLine,
    /// In seconds, after which it is killed. 0 or nothing is no limit.
    #[schema(minimum = 0)]
    timeout: Option<f64>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(run))
}

/// Run a command, and stream its output
///
/// Events: `{type: "stdout" or "stderr", data}`, perhaps `{error}`, and last `{exit_code}`.
/// A refusal has its usual status, and those last two events for a body.
#[utoipa::path(post, path = "/sandboxes/{id}/commands/stream", tag = "commands",
    request_body = StreamRequest,
    responses(
        (status = OK, content_type = "text/event-stream", body = String),
        (status = "default", content_type = "text/event-stream", body = String),
    ))]
async fn run(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    Json(request): Json<StreamRequest>,
) -> Result<Response, ApiError> {
    let (served, limit) = (app.awake_sandbox(&caller, &id).await?, time_limit(request.timeout)?);
    let job = request.line.start(&served, Purpose::Streamed, limit, false).await?;
    // Python's client gives up after a silence as long as the command's timeout.
    let pause = limit.map_or(KEEP_ALIVE, |limit| (limit / 4).clamp(MIN_KEEP_ALIVE, KEEP_ALIVE));
    let (reader, held) = (job.reader(Some(0)), Foreground { served, job });
    let mut chunkers = [(); 2].map(|()| Chunker::new(joined(&headers)));
    let output = |outlet: Outlet, data: String| {
        event(outlet.name(), &json!({ "type": outlet.name(), "data": data }))
    };
    Ok(events::respond(events::stream(reader, pause, move |item| match item {
        Item::Output(entry) => {
            let pieces = chunkers[entry.outlet as usize].push(&entry.data);
            pieces.into_iter().map(|data| output(entry.outlet, data)).collect()
        }
        Item::End(exit) => {
            let rest = [Outlet::Stdout, Outlet::Stderr]
                .into_iter()
                .filter_map(|outlet| Some(output(outlet, chunkers[outlet as usize].finish()?)));
            rest.collect::<String>() + &ending(held.failure(exit).as_ref(), exit.code())
        }
    })))
}

impl Foreground {
    fn failure(&self, exit: Exit) -> Option<ApiError> {
        match exit {
            Exit::TimedOut => Some(ApiError::timeout(TIMED_OUT).code("command_timeout")),
            _ => self.served.ended_error().filter(|_| exit.is_forced()),
        }
    }
}

/// Declaw's Python client alone calls this route through bare httpx, with no `Authorization`.
fn joined(headers: &HeaderMap) -> Joined {
    let agent = headers.get(header::USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    match agent.starts_with(b"python-httpx/") && !headers.contains_key(header::AUTHORIZATION) {
        true => Joined::ByNewlines,
        false => Joined::AsTheyAre,
    }
}

fn ending(error: Option<&ApiError>, exit_code: u8) -> String {
    let error =
        error.map(|error| event("error", &json!({ "error": error.message, "code": error.code })));
    error.unwrap_or_default() + &event("exit", &json!({ "exit_code": exit_code }))
}

/// Middleware. Python's client does not read this route's status, and would take any refusal for
/// a command that printed nothing and succeeded.
pub async fn refusals_as_events(request: Request, next: Next) -> Response {
    let parts = request.uri().path().split('/');
    let is_this_route = parts.skip(3).eq(["commands", "stream"]);
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<ApiError>().filter(|_| is_this_route) else {
        return response;
    };
    let body = ending(Some(error), REFUSED);
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    (head, events::HEADERS, body).into_response()
}
