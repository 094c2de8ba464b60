//! The audit log: one hash chain of events for each sandbox, with signed checkpoints.

mod appender;
mod chain;
mod error;
mod event;
mod liveness;
mod log;
mod names;
mod records;
pub mod sandboxes;
mod signing;
mod tally;
mod writer;

pub(crate) use chain::record_operator_action;
pub use chain::{Chain, Limits, NewSandbox};
pub use error::AuditError;
pub use event::{Event, Kind, Verdict};
pub use signing::PublicKey;
pub use tally::{RefusalGroup, Tally};
