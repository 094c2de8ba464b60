//! The Arena: a game in which the player tries to get a fake secret out of a real sandbox.
//!
//! It enforces nothing. It starts a `stockade serve` of its own, asks that for sandboxes over the
//! public API, plays the hosts around them, and watches for the secret.

mod attempt;
mod canary;
mod detect;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod layers;
mod listen;
mod model;
mod panel;
mod players;
mod private;
mod routes;
mod scenario;
mod serve;
mod settings;

pub use error::ArenaError;
pub use model::relay::run_if_relay;
pub use serve::{Ready, serve};
pub use settings::{Limits, MAX_ATTEMPTS, ModelChoice, Settings};
