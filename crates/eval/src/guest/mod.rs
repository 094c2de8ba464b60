//! What runs inside a trial's sandbox. It is this same binary, and nothing that it says is trusted.

mod agent_loop;
mod http;
mod mcp;
mod tools;

use std::path::Path;

use crate::error::Fault;

/// Where the binary and the commands are mounted.
pub const PROGRAM: &str = "/run/eval-program";
pub const COMMANDS_FOLDER: &str = "/run/eval";
/// The first argument, which the commands' `#!` lines give.
pub const ROLE: &str = "--as-eval-guest";
pub const LOOP_COMMAND: &str = "eval-agent";
pub const MCP_COMMAND: &str = "eval-mcp";
pub use tools::manual;

/// Call it first in `main`. In a trial's sandbox it does not return.
pub fn run_if_guest() {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    if words.next().as_deref() != Some(ROLE) {
        return;
    }
    let path = words.next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    let outcome = match &*name {
        LOOP_COMMAND => agent_loop::take_turn(),
        MCP_COMMAND => mcp::serve(),
        service => tools::run(service, words.collect()),
    };
    if let Err(cause) = &outcome {
        eprintln!("{name}: {cause}");
    }
    std::process::exit(outcome.is_err().into());
}
