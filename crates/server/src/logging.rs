//! The server's own log, on standard error. It holds no keys, queries or bodies.

use std::io::{self, IsTerminal, stderr};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tracing::Level;

use crate::log_queue::{self, Enqueue, Flush};
use crate::{ApiError, App, Caller, LogFormat};

/// Of an id that a client made up.
const MAX_ID_CHARACTERS: usize = 32;

pub fn start(format: LogFormat) -> io::Result<Flush> {
    let log = tracing_subscriber::fmt()
        .with_writer(|| Enqueue)
        .with_target(false)
        .with_max_level(Level::INFO)
        .log_internal_errors(false);
    // It fails only if there is a log already.
    let _ = match format {
        LogFormat::Text => log.try_init(),
        LogFormat::Json => log.json().flatten_event(true).try_init(),
        LogFormat::Off => Ok(()),
    };
    log_queue::start()
}

impl Default for LogFormat {
    fn default() -> Self {
        if stderr().is_terminal() { Self::Text } else { Self::Json }
    }
}

/// Middleware: one line for each request, once its status is known.
pub async fn log_request(State(app): State<App>, request: Request, next: Next) -> Response {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;

    let route = route.as_ref().map(MatchedPath::as_str);
    let sandbox = uri.path().strip_prefix("/sandboxes/").and_then(|rest| rest.split('/').next());
    let sandbox = sandbox.filter(|id| id.starts_with("sbx-") && id.len() <= MAX_ID_CHARACTERS);
    let owner = response.extensions().get::<Caller>().map(|caller| caller.owner.as_str());
    app.metrics.observe(&method, route, response.status().as_u16(), started.elapsed());
    let (method, status) = (method.as_str(), response.status().as_u16());
    let ms = (started.elapsed().as_secs_f64() * 1e4).round() / 10.0;
    match response.extensions().get::<ApiError>() {
        // The message of a 4xx may quote the request.
        Some(ApiError { message: error, .. }) if status >= 500 => {
            tracing::error!(method, route, sandbox, owner, status, ms, error, "request");
        }
        error => {
            let code = error.map(|error| error.code);
            tracing::info!(method, route, sandbox, owner, status, ms, code, "request");
        }
    }
    response
}
