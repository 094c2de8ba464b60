//! What a sandbox changed in its workspace, and applying or discarding that.

use std::path::PathBuf;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use stockade_runtime::RuntimeError;
use stockade_runtime::review::{ApplyReport, Change, Patched, Pending, Review, Reviews};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Json, Path, Query};
use crate::runs::Sight;
use crate::{ApiError, App, Caller, blocking};

/// Of all the patches in one reply.
const MAX_PATCH_BYTES: usize = 8 << 20;
const RUN_ID_DIGITS: usize = 16;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DiffQuery {
    /// Only the changes at or below this path.
    path: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Diff {
    /// As `stockade diff --json` gives them. A patch is left out for build output, and once the
    /// reply is large: ask for the path to get it.
    #[schema(value_type = Vec<Value>)]
    changes: Vec<Patched>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// Relative to the workspace. Default: all, though a flagged file is applied only when named.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    paths: Vec<PathBuf>,
}

#[derive(Default, Serialize, ToSchema)]
struct PendingList {
    /// Newest first, each with `id`, `name`, `workspace`, `started` and `running`.
    #[schema(value_type = Vec<Value>)]
    pending: Vec<Pending>,
    /// One for each run whose changes cannot be read.
    problems: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Discarded {
    discarded: usize,
}

pub fn routes() -> OpenApiRouter<App> {
    let one = OpenApiRouter::new().routes(routes!(diff)).routes(routes!(apply));
    one.routes(routes!(discard)).routes(routes!(list))
}

/// List your runs that have pending changes, or are running and may make some
#[utoipa::path(get, path = "/changes", tag = "workspace",
    responses((status = OK, body = PendingList)))]
async fn list(State(app): State<App>, caller: Caller) -> Result<Json<PendingList>, ApiError> {
    blocking(move || {
        let (sight, mut list) = (Sight::of(&app, &caller)?, PendingList::default());
        for found in Reviews::new(&app.home).list().into_iter().rev() {
            match found {
                Ok(run) if sight.includes(&run.name) => list.pending.push(run),
                Err(error) if caller.is_operator => list.problems.push(error.to_string()),
                _ => {}
            }
        }
        Ok(Json(list))
    })
    .await
}

/// List the pending changes to a sandbox's workspace, while it runs or afterwards
#[utoipa::path(get, path = "/sandboxes/{id}/diff", tag = "workspace", params(DiffQuery),
    responses((status = OK, body = Diff)))]
async fn diff(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(DiffQuery { path }): Query<DiffQuery>,
) -> Result<Json<Diff>, ApiError> {
    blocking(move || match pending(&app, &caller, &id)? {
        Some(review) => Diff::of(&review, path).map(Json),
        None => Ok(Json(Diff { changes: Vec::new() })),
    })
    .await
}

/// Make an ended sandbox's changes in the real folder
#[utoipa::path(post, path = "/sandboxes/{id}/apply", tag = "workspace", request_body = Selection,
    responses((status = OK, body = Value,
        description = "`applied`, a count, and `left`, each with its `path` and `reason`")))]
async fn apply(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(Selection { paths }): Json<Selection>,
) -> Result<Json<ApplyReport>, ApiError> {
    blocking(move || {
        let applied = ended(&app, &caller, &id)?.map(|mut review| review.apply(&paths));
        Ok(Json(applied.transpose()?.unwrap_or_default()))
    })
    .await
}

/// Drop an ended sandbox's changes
#[utoipa::path(post, path = "/sandboxes/{id}/discard", tag = "workspace", request_body = Selection,
    responses((status = OK, body = Discarded)))]
async fn discard(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(Selection { paths }): Json<Selection>,
) -> Result<Json<Discarded>, ApiError> {
    blocking(move || {
        let discarded = ended(&app, &caller, &id)?.map(|mut review| review.discard(&paths));
        Ok(Json(Discarded { discarded: discarded.transpose()?.unwrap_or_default() }))
    })
    .await
}

impl Diff {
    pub fn of(review: &Review, path: Option<String>) -> Result<Self, ApiError> {
        let (path, mut bytes) = (path.map(PathBuf::from), 0);
        let patched = |change: Change| {
            let is_wanted = bytes < MAX_PATCH_BYTES && (change.group.is_none() || path.is_some());
            let patch = is_wanted.then(|| review.patch(&change));
            bytes += patch.as_ref().map_or(0, |patch| patch.text.len());
            Patched { change, patch }
        };
        Ok(Self { changes: review.select(path.as_slice())?.into_iter().map(patched).collect() })
    }
}

/// `None` if it has no workspace, or nothing is pending.
fn pending(app: &App, caller: &Caller, id: &str) -> Result<Option<Review>, ApiError> {
    // The operator may also give the id of any run, such as one of `stockade run`.
    let is_run_id = id.len() == RUN_ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !(caller.is_operator && is_run_id) {
        app.sandbox_record(caller, id)?;
    }
    match Reviews::new(&app.home).open(id) {
        Err(RuntimeError::Invalid { .. }) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

fn ended(app: &App, caller: &Caller, id: &str) -> Result<Option<Review>, ApiError> {
    match pending(app, caller, id)? {
        Some(review) if review.pending().running => Err(ApiError::conflict(format!(
            "{id} is still running. Kill it first; its changes stay"
        ))),
        review => Ok(review),
    }
}
