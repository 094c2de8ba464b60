//! The HTTP API and the web console.

mod app;
mod audit;
mod auth;
mod billing;
mod bodies;
mod console;
mod engagements;
mod error;
mod evaluations;
mod extract;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod governance;
mod holdings;
mod jobs;
pub mod keys;
mod listen;
mod log_queue;
mod logging;
mod monitoring;
mod openapi;
mod peers;
mod ports;
mod rate;
mod replies;
mod routes;
mod runs;
mod sandboxes;
mod scan;
mod serve;
mod settings;
mod shares;
mod snapshots;
mod spent_images;
mod templates;
mod time;
mod tls;
mod translate;
mod vault;
mod volumes;
mod workspace;

use app::{App, new_id};
use auth::Caller;
use error::ApiError;
pub use serve::{Ready, ServeError, serve};
pub use settings::{Judge, LogFormat, Quotas, Settings, TlsFiles};
use shares::blocking;

/// Puts right what a server that was killed left behind. It runs before the first request.
fn recover(app: &App) -> Result<(), ApiError> {
    sandboxes::recover(app)?;
    holdings::recover(app)?;
    Ok(())
}
