//! The `stockade` binary: arguments and terminal output.

mod commands;
mod failure;

fn main() {}
