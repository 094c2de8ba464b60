//! The guest agent: PID 1 of a sandbox. It starts commands and reaps orphans.
//!
//! It enforces nothing, and the supervisor treats what it says as hostile.

mod client;
pub mod files;
pub(crate) mod init;
mod protocol;

pub(crate) use client::FarEnds;
pub use client::{Agent, Ending, Process};
pub use protocol::{Command, Stream, Streams, TerminalSettings};
pub(crate) use protocol::{FIRST_INHERITED, ProcessEvent, ProcessRequest};
