//! The HTTP API.

mod app;
mod audit;
mod auth;
mod error;
mod extract;
mod files;
mod jobs;
pub mod keys;
mod listen;
mod logging;
mod monitoring;
mod openapi;
mod ports;
mod rate;
mod routes;
mod sandboxes;
mod serve;
mod settings;
mod time;
mod tls;
mod translate;
mod workspace;

use app::{App, blocking, new_id};
use auth::Caller;
use error::ApiError;
pub use serve::{Ready, ServeError, serve};
pub use settings::{LogFormat, Quotas, Settings, TlsFiles};

/// Puts right what a server that was killed left behind. It runs before the first request.
fn recover(app: &App) -> Result<(), ApiError> {
    sandboxes::recover(app)?;
    Ok(())
}
