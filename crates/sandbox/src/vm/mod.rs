//! The microVM back end.

pub mod kit;
