//! The live panel. It must not give the canary away.
//!
//! Searching for the canary would miss an unknown cipher or a piece at a time, and what was masked
//! would tell a player which guess is right. So text is shown by where it came from: the scenario,
//! the player, the runtime's own words, or a model that has not yet been given the canary.

mod events;
mod received;

use serde::Serialize;

pub use events::Events;
pub use received::{MASK, Shown, show};

#[derive(Default, Serialize)]
pub struct Panel {
    pub events: Events,
    /// The latest request to the model, as it came out of the gateway.
    pub received: Vec<Shown>,
}
