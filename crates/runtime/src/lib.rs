//! Wires one contained agent together.
