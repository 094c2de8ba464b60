//! The guest agent: PID 1 of a sandbox. It starts commands and reaps orphans.
//!
//! It enforces nothing, and the supervisor treats what it says as hostile.

mod client;
pub(crate) mod init;
mod protocol;

pub use client::{Agent, Ending, Process};
pub(crate) use protocol::ProcessRequest;
pub use protocol::{Command, Stream, Streams, TerminalSettings};
