//! Finds the exact secret values that a sandbox was given. This is a guardrail, not a wall.
//!
//! [`KnownSecrets`] collects the values, and hands out a [`Matcher`] for those it has so far. The
//! matcher keeps each value in every [`Form`], in a sorted table behind a filter. It searches the
//! data as it is, and again after each step of undoing escapes and line breaks.
//!
//! Not found: a part of a value, one encoding on top of another, and any other transformation.

pub mod extract;
mod forms;
mod index;
mod matcher;
mod parts;
mod secret;
mod stream;
mod table;
mod unescape;

pub use forms::Form;
pub use index::{CatchUp, IndexError, Indexer, KnownSecrets, MAX_VALUE_BYTES, MAX_VALUES};
pub use matcher::{MASK, MAX_HELD_BYTES, Match, Matcher};
pub use secret::{Secret, Source};
pub use stream::{KnownStream, Scanned};
