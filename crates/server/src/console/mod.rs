//! The web console: files that call the API from a browser.
//!
//! The page keeps the key and sends it as a header. There is no cookie, so a browser has nothing
//! that it would send unasked, to the API or to a sandbox's port.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use stockade_web::{Asset, asset};

use crate::{ApiError, App};

const HOME: &str = "/console/";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[
            asset!(HOME, "assets/index.html"),
            $(asset!(concat!("/console/", $name), concat!("assets/", $name))),*
        ]
    };
}

const FILES: &[Asset] = files![
    "api.js",
    "changes.js",
    "console.css",
    "create.js",
    "defences.js",
    "engagements.js",
    "evaluations.js",
    "leaks.js",
    "main.js",
    "parts.js",
    "runs.js",
    "sandbox.js",
    "sandboxes.js",
    "scope.js",
    "sign-in.js",
    "timeline.js",
    "traffic.js",
    "trial.js",
];

/// They hold no data, and need no key.
pub fn pages(app: &App) -> Router<App> {
    let home = get(async || Redirect::temporary(HOME));
    let pages = stockade_web::assets(FILES).route("/", home.clone()).route("/console", home);
    // Browsers ask for it beside any page that names no icon, and log a 404 as an error.
    let pages = pages.route("/favicon.ico", get(async || StatusCode::NO_CONTENT));
    pages.route_layer(from_fn_with_state(app.hosts.clone(), stockade_web::guard))
}

/// Middleware for the API. Only a browser sends `Origin`, so other clients may name any host.
pub async fn check_browsers(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_browser = request.headers().contains_key(header::ORIGIN);
    // The server behind a port has its own idea of origins, and the key is needed all the same.
    match (is_browser && !crate::ports::is_for_port(&request)).then(|| app.hosts.check(&request)) {
        Some(Err(refusal)) => {
            ApiError::forbidden(refusal.message).code(refusal.code).into_response()
        }
        _ => next.run(request).await,
    }
}

/// One that a browser on this machine can open.
pub fn url(server_url: &str, address: SocketAddr) -> String {
    let is_any = address.ip().is_unspecified();
    let host = if is_any { format!("localhost:{}", address.port()) } else { address.to_string() };
    server_url.replace(&address.to_string(), &host) + HOME
}
