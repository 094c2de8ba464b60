//! What the log adds up to.

use std::time::{Duration, Instant};

use axum::extract::State;
use serde::Deserialize;
use stockade_store::AuditError;
use stockade_store::audit::Filter;
use stockade_store::audit::leaks::{Leaks, leaks_among};
use stockade_store::audit::traffic::{self, Traffic};
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::view::{operator_only, parsed};
use crate::extract::{Json, Query};
use crate::runs::Sight;
use crate::{ApiError, App, Caller, blocking};

/// Each keeps a core busy. An owner's further ones wait.
pub const REPORTS_PER_OWNER: usize = 2;
/// For reading the events of one report.
const PATIENCE: Duration = Duration::from_secs(30);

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
    let report = covered.report(app, caller, |app, filter, sight, goes_on| {
        leaks_among(&app.home, filter, |name| sight.includes(name), goes_on)
    });
    report.await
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
    let report = covered.report(app, caller, |app, filter, sight, goes_on| {
        traffic::traffic(&app.home, filter, |name| sight.includes(name), goes_on)
    });
    report.await
}

impl Covered {
    /// The reading stops when it has taken too long, or the client has left.
    async fn report<T, F>(self, app: App, caller: Caller, read: F) -> Result<Json<T>, ApiError>
    where
        T: Send + 'static,
        F: FnOnce(&App, Filter, Sight, &dyn Fn() -> bool) -> Result<Option<T>, AuditError>,
        F: Send + 'static,
    {
        let place = app.reports.of(&caller.owner).acquire_owned().await;
        let unwanted = CancellationToken::new();
        let _while_wanted = unwanted.clone().drop_guard();
        blocking(move || {
            let (_place, deadline) = (place, Instant::now() + PATIENCE);
            let goes_on = || !unwanted.is_cancelled() && Instant::now() < deadline;
            let (filter, sight) = self.check(&app, &caller)?;
            read(&app, filter, sight, &goes_on)?.map(Json).ok_or_else(|| {
                let message = "the log has too many events to add up. Choose a shorter period \
                    (`since`), or one `sandbox`";
                ApiError::unprocessable(message).code("too_many_events")
            })
        })
        .await
    }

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
