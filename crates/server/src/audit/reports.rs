//! What the log adds up to.

use axum::extract::State;
use serde::Deserialize;
use stockade_store::audit::Filter;
use stockade_store::audit::leaks::{Leaks, leaks_among};
use stockade_store::audit::traffic::{self, Traffic};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::view::{operator_only, parsed};
use crate::extract::{Json, Query};
use crate::runs::Sight;
use crate::{ApiError, App, Caller, blocking};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Covered {
    /// A sandbox's id.
    sandbox: Option<String>,
    /// An RFC 3339 time.
    since: Option<String>,
    /// For the operator's key: every owner's sandboxes, and those of `stockade run`.
    all: Option<bool>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(leaks)).routes(routes!(by_host))
}

/// Say whether any credential left your sandboxes
#[utoipa::path(get, path = "/audit/leaks", tag = "audit", params(Covered),
    responses((status = OK, body = Object, description = "As `stockade audit leaks --json`")))]
async fn leaks(
    State(app): State<App>,
    caller: Caller,
    Query(covered): Query<Covered>,
) -> Result<Json<Leaks>, ApiError> {
    blocking(move || {
        let (Filter { sandbox, since, .. }, sight) = covered.check(&app, &caller)?;
        Ok(Json(leaks_among(&app.home, sandbox, since, |name| sight.includes(name))?))
    })
    .await
}

/// Count your sandboxes' traffic by host and verdict
#[utoipa::path(get, path = "/audit/traffic", tag = "audit", params(Covered),
    responses((status = OK, body = Object, description = "`totals`, `hosts`, `other_hosts` and \
        `periods`, each with `allow`, `deny`, `redact` and `flag`, and `period_seconds`")))]
async fn by_host(
    State(app): State<App>,
    caller: Caller,
    Query(covered): Query<Covered>,
) -> Result<Json<Traffic>, ApiError> {
    blocking(move || {
        let (filter, sight) = covered.check(&app, &caller)?;
        Ok(Json(traffic::traffic(&app.home, filter, |name| sight.includes(name))?))
    })
    .await
}

impl Covered {
    fn check(self, app: &App, caller: &Caller) -> Result<(Filter, Sight), ApiError> {
        let sight = match (self.all.unwrap_or(false), &self.sandbox) {
            (true, _) if caller.is_operator => Sight::Everything,
            (true, _) => return Err(operator_only()),
            (false, Some(id)) => Sight::Only([app.sandbox_record(caller, id)?.id].into()),
            (false, None) => Sight::own(app, caller)?,
        };
        let since = parsed("since", self.since)?;
        Ok((Filter { sandbox: self.sandbox, since, ..Filter::default() }, sight))
    }
}
