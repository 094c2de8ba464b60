//! The list of an owner's sandboxes.

use std::collections::BTreeMap;

use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::filter;
use super::record::{self, Info, SandboxRecord};
use crate::extract::{Json, Query};
use crate::{ApiError, App, Caller, blocking};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Serialize, ToSchema)]
struct SandboxList {
    sandboxes: Vec<Info>,
    /// How many match, less those before `next_token`.
    total: usize,
    /// For the next page, if there is one.
    next_token: Option<String>,
}

#[derive(Default)]
struct Wanted {
    states: Option<Vec<record::State>>,
    metadata: BTreeMap<String, String>,
    limit: Option<usize>,
    offset: usize,
    after: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list))
}

/// List your sandboxes, oldest first
#[utoipa::path(get, path = "/sandboxes", tag = "sandboxes",
    params(
        ("state" = Option<Vec<String>>, Query,
            description = "`running`, `paused` or `killed`. Default: the first two"),
        ("metadata" = Option<String>, Query, description = "A JSON object, all of which must match"),
        ("limit" = Option<u32>, Query, description = "Default: 100. At most 1000 are given"),
        ("offset" = Option<u32>, Query),
        ("next_token" = Option<String>, Query),
    ),
    responses((status = OK, body = SandboxList)))]
async fn list(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Json<SandboxList>, ApiError> {
    let wanted = Wanted::read(query)?;
    blocking(move || {
        let states = wanted.states.unwrap_or(vec![record::State::Running, record::State::Paused]);
        let ended = match states.contains(&record::State::Killed) {
            true => app.sandbox_records(&caller)?,
            false => Vec::new(),
        };
        let ended: Result<Vec<_>, _> =
            ended.into_iter().map(|record| app.unless_lost(record)).collect();
        let ended = ended?.into_iter().filter(|record| record.end_reason.is_some());
        let live = app.sandboxes.all().into_iter().filter(|served| served.owner == caller.owner);
        let all = ended.map(SandboxRecord::info).chain(live.map(|served| served.info()));
        let by_id: BTreeMap<_, _> = all.map(|info| (info.sandbox_id.clone(), info)).collect();

        let mut sandboxes: Vec<Info> = by_id.into_values().collect();
        sandboxes.retain(|info| {
            states.contains(&info.state)
                && wanted.metadata.iter().all(|(key, value)| info.metadata.get(key) == Some(value))
                && place(info) > wanted.after
        });
        sandboxes.sort_by_cached_key(place);
        let total = sandboxes.len();
        sandboxes.drain(..wanted.offset.min(total));
        let limit = wanted.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        let next_token = (sandboxes.len() > limit).then(|| place(&sandboxes[limit - 1]));
        sandboxes.truncate(limit);
        Ok(Json(SandboxList { sandboxes, total, next_token }))
    })
    .await
}

/// It sorts by age, and stays true while others come and go.
fn place(info: &Info) -> String {
    format!("{:017}.{}", info.started_at.0.as_microsecond(), info.sandbox_id)
}

impl Wanted {
    fn read(query: Vec<(String, String)>) -> Result<Self, ApiError> {
        let mut wanted = Self::default();
        for (name, value) in query.into_iter().filter(|(_, value)| !value.is_empty()) {
            let wrong = |expected| ApiError::bad_request(format!("`{name}` must be {expected}"));
            match name.as_str() {
                "state" => {
                    let states = wanted.states.get_or_insert_default();
                    for word in value.split(',') {
                        states.extend(match word {
                            "running" | "live" => Some(record::State::Running),
                            "paused" => Some(record::State::Paused),
                            "killed" => Some(record::State::Killed),
                            // A sandbox is listed only once it is up.
                            "creating" => None,
                            _ => return Err(wrong("running, paused or killed")),
                        });
                    }
                }
                "metadata" => wanted.metadata.extend(
                    filter::parse(&value).ok_or_else(|| wrong("a JSON object of strings"))?,
                ),
                "limit" => wanted.limit = Some(value.parse().map_err(|_| wrong("a whole number"))?),
                "offset" => wanted.offset = value.parse().map_err(|_| wrong("a whole number"))?,
                "next_token" => wanted.after = value,
                // A filter that was passed over could have a caller kill more than it meant to.
                _ => return Err(wrong("left out: it is not a filter")),
            }
        }
        Ok(wanted)
    }
}
