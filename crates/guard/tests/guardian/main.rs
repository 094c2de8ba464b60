//! What the guardian is shown, its rules, and the holding of tool calls.

#![allow(clippy::unwrap_used)]

mod actions;
mod calls;
mod rules;
