//! Routes for commands in the foreground and the background.

use std::collections::BTreeMap;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::output::{Exit, Outlet};
use super::request::{CommandLine, time_limit};
use super::{DONE, Done, Foreground, Job, Killed, Pid, Purpose};
use crate::extract::{Json, Path};
use crate::sandboxes::Served;
use crate::{ApiError, App, Caller};

const LISTED: &[Purpose] = &[Purpose::Command, Purpose::Streamed, Purpose::Terminal];
pub const TIMED_OUT: &str =
    "the command timed out, and was killed. Raise `timeout`, or pass 0 for none";

#[derive(Deserialize, ToSchema)]
struct CommandRequest {
    #[serde(flatten)]
    line: CommandLine,
    /// In seconds, after which it is killed. 0 or nothing is no limit.
    #[schema(minimum = 0)]
    timeout: Option<f64>,
    /// Answer at once, with a `pid`.
    background: Option<bool>,
    /// Whether its input stays open. Default: only in the background.
    stdin: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum CommandReply {
    Ended(CommandResult),
    Started(Pid),
}

#[derive(Serialize, ToSchema)]
struct CommandResult {
    stdout: String,
    stderr: String,
    exit_code: u8,
    /// How much of the oldest output is missing.
    dropped_bytes: u64,
}

#[derive(Serialize, ToSchema)]
struct ProcessInfo {
    pid: u32,
    cmd: String,
    is_pty: bool,
    envs: BTreeMap<String, String>,
}

#[derive(Deserialize, ToSchema)]
pub struct TextInput {
    pub data: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(run, list))
        .routes(routes!(wait))
        .routes(routes!(send))
        .routes(routes!(kill))
}

/// Run a command
///
/// Any exit code gives 200. A timeout gives 408, with the output so far.
#[utoipa::path(post, path = "/sandboxes/{id}/commands", tag = "commands",
    request_body = CommandRequest, responses((status = OK, body = CommandReply)))]
async fn run(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<CommandRequest>,
) -> Result<Json<CommandReply>, ApiError> {
    let served = app.awake_sandbox(&caller, &id).await?;
    let (limit, in_background) = (time_limit(request.timeout)?, request.background == Some(true));
    let has_input = request.stdin.unwrap_or(in_background);
    let job = request.line.start(&served, Purpose::Command, limit, has_input).await?;
    if in_background {
        return Ok(Json(CommandReply::Started(Pid { pid: job.id })));
    }
    let held = Foreground { served, job };
    Ok(Json(CommandReply::Ended(result(&held.served, &held.job).await?)))
}

/// List the running commands and terminals
#[utoipa::path(get, path = "/sandboxes/{id}/commands", tag = "commands",
    responses((status = OK, body = Vec<ProcessInfo>)))]
async fn list(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<ProcessInfo>>, ApiError> {
    let running = app.sandbox(&caller, &id)?.jobs.running(LISTED);
    let describe = |job: &Job| ProcessInfo {
        pid: job.id,
        cmd: job.cmd.clone(),
        is_pty: job.purpose == Purpose::Terminal,
        envs: job.envs.clone(),
    };
    Ok(Json(running.iter().map(|job| describe(job)).collect()))
}

/// Wait for a command to end
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{pid}/wait", tag = "commands",
    responses((status = OK, body = CommandResult)))]
async fn wait(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
) -> Result<Json<CommandResult>, ApiError> {
    let served = app.awake_sandbox(&caller, &id).await?;
    let job = served.jobs.find(&pid, LISTED)?;
    result(&served, &job).await.map(Json)
}

/// Write to a command's input
#[utoipa::path(post, path = "/sandboxes/{id}/commands/{pid}/stdin", tag = "commands",
    request_body = TextInput, responses((status = OK, body = Done)))]
async fn send(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
    Json(input): Json<TextInput>,
) -> Result<Json<Done>, ApiError> {
    let job = app.awake_sandbox(&caller, &id).await?.jobs.find(&pid, LISTED)?;
    job.send(input.data.as_bytes()).await.map(|()| DONE)
}

/// Kill a command, with its process group
#[utoipa::path(delete, path = "/sandboxes/{id}/commands/{pid}", tag = "commands",
    responses((status = OK, body = Killed)))]
async fn kill(
    State(app): State<App>,
    caller: Caller,
    Path((id, pid)): Path<(String, String)>,
) -> Result<Json<Killed>, ApiError> {
    Ok(app.awake_sandbox(&caller, &id).await?.jobs.kill(&pid, LISTED).await)
}

async fn result(served: &Served, job: &Job) -> Result<CommandResult, ApiError> {
    let exit = job.wait().await;
    let reached = match exit {
        Exit::Status(0) => Vec::new(),
        _ => {
            let handle = served.handle.clone();
            crate::blocking(move || Ok(handle.limits_behind_failure())).await?
        }
    };
    let log = job.log.borrow();
    let (stdout, mut stderr) = (log.text(Outlet::Stdout), log.text(Outlet::Stderr));
    let dropped_bytes = log.dropped_bytes;
    if dropped_bytes > 0 {
        // Declaw's clients would not show the field.
        stderr += &format!("\nstockade: the first {dropped_bytes} bytes of output were dropped\n");
    }
    for reached in reached.iter().filter(|reached| reached.last >= job.started) {
        stderr += &format!("stockade: {}\n", reached.message);
    }
    let error = match exit {
        _ if let Some(ended) = served.ended_error().filter(|_| exit.is_forced()) => ended,
        Exit::Status(exit_code) => {
            return Ok(CommandResult { stdout, stderr, exit_code, dropped_bytes });
        }
        Exit::TimedOut => ApiError::timeout(TIMED_OUT).code("command_timeout"),
        Exit::Lost => ApiError::gone("the sandbox ended before the command did"),
    };
    Err(error.detail("stdout", stdout).detail("stderr", stderr).detail("exit_code", exit.code()))
}
