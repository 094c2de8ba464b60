//! Leases on a volume's paths. They are advisory: they stop no read or write.

use axum::extract::State;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::tree::Inside;
use super::{Volume, failure};
use crate::extract::{Json, Path, Query};
use crate::holdings::Held;
use crate::time::Time;
use crate::translate::refused;
use crate::{ApiError, App, Caller, blocking, new_id};

const DEFAULT_SECONDS: u32 = 30;
const MAX_SECONDS: u32 = 24 * 60 * 60;
const MAX_LEASES: usize = 1000;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    token: String,
    ttl_seconds: u32,
    expires_at: Time,
}

#[derive(Deserialize, ToSchema)]
struct LockRequest {
    path: String,
    /// To renew or release.
    #[serde(default)]
    token: String,
    /// The default is 30.
    ttl_seconds: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LockedPath {
    path: String,
}

#[derive(Serialize, ToSchema)]
struct LockStatus {
    held: bool,
    expires_in_ms: u64,
}

#[derive(Serialize, ToSchema)]
struct Released {
    released: bool,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(acquire_lock, release_lock, get_lock))
        .routes(routes!(renew_lock))
}

/// Take a lease on a path
#[utoipa::path(post, path = "/volumes/{id}/locks", tag = "volumes", params(("id" = String, Path)),
    request_body = LockRequest, responses((status = 200, body = Lease)))]
async fn acquire_lock(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<LockRequest>,
) -> Result<Json<Lease>, ApiError> {
    let lease = request.lease(new_id("lease"))?;
    change(app, caller, id, request, |held| match held {
        Some(_) => Err(taken()),
        None => Ok(held.insert(lease).clone()),
    })
    .await
}

/// Extend a lease
#[utoipa::path(post, path = "/volumes/{id}/locks/renew", tag = "volumes", params(("id" = String, Path)),
    request_body = LockRequest, responses((status = 200, body = Lease)))]
async fn renew_lock(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<LockRequest>,
) -> Result<Json<Lease>, ApiError> {
    let lease = request.lease(request.token.clone())?;
    change(app, caller, id, request, |held| match held {
        Some(old) if old.token == lease.token => Ok(held.insert(lease).clone()),
        Some(_) => Err(taken()),
        None => Err(ApiError::conflict("the lease has run out; acquire it again")),
    })
    .await
}

/// Give a lease up
#[utoipa::path(delete, path = "/volumes/{id}/locks", tag = "volumes", params(("id" = String, Path)),
    request_body = LockRequest, responses((status = 200, body = Released)))]
async fn release_lock(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<LockRequest>,
) -> Result<Json<Released>, ApiError> {
    let token = request.token.clone();
    change(app, caller, id, request, move |held| match held {
        Some(lease) if lease.token != token => Err(taken()),
        _ => Ok(Released { released: held.take().is_some() }),
    })
    .await
}

/// Tell whether a path is leased
#[utoipa::path(get, path = "/volumes/{id}/locks", tag = "volumes", params(("id" = String, Path), LockedPath),
    responses((status = 200, body = LockStatus)))]
async fn get_lock(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(LockedPath { path }): Query<LockedPath>,
) -> Result<Json<LockStatus>, ApiError> {
    let volume = Volume::get(&app, &caller, &id)?;
    let lease = volume.leases.get(&Inside::parse(path).map_err(failure)?.shown());
    let expires_in_ms = lease.map_or(0, Lease::milliseconds_left);
    Ok(Json(LockStatus { held: expires_in_ms > 0, expires_in_ms }))
}

/// `change` gets the path's lease, if one is running.
async fn change<T: Send + 'static>(
    app: App,
    caller: Caller,
    id: String,
    request: LockRequest,
    change: impl FnOnce(&mut Option<Lease>) -> Result<T, ApiError> + Send + 'static,
) -> Result<Json<T>, ApiError> {
    let path = Inside::parse(request.path).map_err(failure)?.shown();
    blocking(move || {
        Volume::change(&app, &caller, &id, |Volume { leases, .. }, _| {
            leases.retain(|_, lease| lease.milliseconds_left() > 0);
            let mut held = leases.remove(&path);
            let result = change(&mut held)?;
            leases.extend(held.map(|lease| (path, lease)));
            if leases.len() > MAX_LEASES {
                return Err(ApiError::too_many(format!(
                    "a volume has at most {MAX_LEASES} leases"
                )));
            }
            Ok(Json(result))
        })
    })
    .await
}

impl LockRequest {
    fn lease(&self, token: String) -> Result<Lease, ApiError> {
        let ttl_seconds = self.ttl_seconds.filter(|given| *given > 0).unwrap_or(DEFAULT_SECONDS);
        if ttl_seconds > MAX_SECONDS {
            return Err(refused(
                "ttl_seconds",
                format!("it is at most {MAX_SECONDS}; renew the lease"),
            ));
        }
        let expires_at = Time(Time::now().0 + SignedDuration::from_secs(ttl_seconds.into()));
        Ok(Lease { token, ttl_seconds, expires_at })
    }
}

impl Lease {
    fn milliseconds_left(&self) -> u64 {
        self.expires_at.0.duration_since(Time::now().0).as_millis().try_into().unwrap_or(0)
    }
}

fn taken() -> ApiError {
    ApiError::conflict("someone else holds the lease on that path")
}
