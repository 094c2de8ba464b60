//! Wires one contained agent together. Every front end goes through [`Run`].

mod activity;
pub mod agents;
mod backend;
mod capture;
pub mod control;
pub mod demo;
pub mod doctor;
pub mod engagement;
mod environment;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod handle;
mod home_files;
pub mod images;
mod known;
mod launch;
pub mod learning;
mod leftovers;
mod limit_watch;
pub mod mcp;
pub mod models;
mod output_lines;
mod packages;
pub mod policy_files;
mod policy_source;
mod publish;
pub mod review;
mod run;
pub mod shared;
pub mod snapshots;
mod supervisor;
mod wall_link;
mod watches;

pub use backend::vm::setup as vm_setup;
pub use error::RuntimeError;
pub use handle::{
    Attached, Exec, FileError, FileReader, Files, Pipe, ProcessControl, SandboxHandle,
};
pub use launch::{Launch, allow_many_descriptors, reserve_descriptors};
pub use leftovers::clear_leftovers;
pub use limit_watch::Reached;
pub use run::{Outcome, Run, Summary};
pub use stockade_gateway::run_if_evaluator;
