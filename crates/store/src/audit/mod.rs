//! The audit log: one hash chain of events for each sandbox, with signed checkpoints.

mod appender;
mod chain;
mod chain_check;
mod entries;
mod error;
mod event;
mod export;
pub mod leaks;
mod liveness;
mod log;
mod names;
mod notary;
mod number_set;
mod prune;
mod query;
mod records;
mod report;
pub mod sandboxes;
mod signing;
mod tally;
pub mod traffic;
mod verify;
mod writer;

pub use chain::record_operator_action;
pub use chain::{Chain, Limits, NewSandbox, Receipt};
pub use error::AuditError;
pub use event::{Event, Kind, Verdict};
pub use export::{export, verify_export};
pub use log::OpeningLog;
pub use notary::{Notary, Signature};
pub use prune::{Pruned, prune};
pub use query::{Filter, Reader, StoredEvent, events, last_position};
pub use report::{Finding, Problem, Report, SandboxReport};
pub use signing::PublicKey;
pub use tally::{RefusalGroup, Tally};
pub use verify::{public_key, verify};
