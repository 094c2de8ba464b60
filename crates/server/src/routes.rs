//! Every route, and the layers around them.

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::Json;
use crate::{ApiError, App, Caller, auth, console, logging, openapi};

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
}

#[derive(Serialize, ToSchema)]
struct Me {
    owner: String,
    is_operator: bool,
}

/// These need a key.
fn keyed() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(me))
        .merge(crate::audit::routes())
        .merge(crate::workspace::routes())
        .merge(crate::monitoring::routes())
        .merge(crate::keys::routes::routes())
        .merge(crate::sandboxes::routes())
        .merge(crate::runs::routes())
        .merge(crate::engagements::routes())
        .merge(crate::evaluations::routes())
        .merge(crate::jobs::routes())
        .merge(crate::files::routes())
        .merge(crate::ports::routes())
        .merge(crate::translate::routes())
        .merge(crate::governance::routes())
        .merge(crate::vault::routes())
        .merge(crate::templates::routes())
        .merge(crate::volumes::routes())
        .merge(crate::snapshots::routes())
        .merge(crate::scan::routes())
        .merge(crate::billing::routes())
}

pub fn router(app: &App) -> Router {
    let keyed = keyed().route_layer(from_fn_with_state(app.clone(), auth::require_key));
    let keyed = keyed.route_layer(from_fn_with_state(app.clone(), console::check_browsers));
    let (router, document) = keyed.routes(routes!(health)).split_for_parts();
    let document = Bytes::from(openapi::complete(&document).to_string());
    router
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], document)))
        .merge(console::pages(app))
        .fallback(async || ApiError::not_found("no such route. /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(from_fn(crate::bodies::keep_in_step))
        .layer(from_fn(crate::jobs::refusals_as_events))
        .layer(from_fn_with_state(app.clone(), logging::log_request))
        .with_state(app.clone())
}

/// Say whose key this is
#[utoipa::path(get, path = "/me", tag = "operation", responses((status = OK, body = Me)))]
async fn me(Caller { owner, is_operator }: Caller) -> Json<Me> {
    Json(Me { owner, is_operator })
}

/// Say that the server is up
#[utoipa::path(get, path = "/healthz", tag = "operation", security(()),
    responses((status = OK, body = Health)))]
async fn health() -> Json<Health> {
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}
