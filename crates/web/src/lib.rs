//! What the console and the Arena share: the look, the browser guards and the terminal.

mod assets;
mod guard;
pub mod terminal;

pub use assets::{Asset, assets};
pub use guard::{Hosts, Refusal, guard, socket_token};
