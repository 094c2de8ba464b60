//! What a run's record says about policy: the one that it needed, and what another would change.

mod document;
mod history;
mod proposal;
mod replay;

pub use proposal::Proposal;
pub use replay::{Change, Effect, Replay, replay};
