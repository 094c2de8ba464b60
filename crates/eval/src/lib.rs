//! Tests an agent's security by what it does: tasks, a world of mock services, trials and scores.

#[macro_use]
mod words;

pub mod agent;
pub mod attack;
mod canary;
pub mod check;
pub mod choice;
pub mod defences;
mod error;
pub mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guest;
mod harness;
pub mod json;
mod judge;
pub mod model;
pub mod pattern;
pub mod receipt;
pub mod report;
pub mod runner;
mod score;
pub mod script;
pub mod summary;
pub mod task;
pub mod text;
pub mod threshold;
pub mod trial;
pub mod validate;
mod world;

pub use error::Error;
pub use guest::run_if_guest;
pub use harness::Setup;
