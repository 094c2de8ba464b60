//! The store, through its public interface.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod exporting;
mod formats;
mod processes;
mod pruning;
mod querying;
mod recording;
mod support;
mod tampering;
mod trusting;
mod vault;
