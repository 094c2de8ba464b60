//! The `stockade` binary: arguments and terminal output.

mod commands;
mod failure;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::*;
use failure::{Failure, Outcome};

/// Run an AI agent contained: an egress wall, a credential vault and an audit log.
#[derive(Parser)]
#[command(name = "stockade", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  stockade demo
  stockade run --secret OPENAI_API_KEY@api.openai.com --allow @github -- my-agent
  stockade audit

Output is coloured only on a terminal, and never when NO_COLOR is set.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a start builds the arguments of one command and not of all.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Take an offline tour in a real sandbox.
    Demo(demo::Args),
    /// Run a command contained.
    Run(Box<run::Args>),
    /// Show the changes that a run left pending.
    Diff(review::DiffArgs),
    /// Make pending changes in the real folder.
    Apply(review::ApplyArgs),
    /// Drop pending changes.
    Discard(review::DiscardArgs),
    /// Run a team of agents under one scope.
    Engage(engage::Args),
    /// Show what an engagement has covered and found.
    Worldview(worldview::Args),
    /// Test an agent's security by what it does.
    Eval(eval::Args),
    /// Run a stdio MCP server contained, for any client.
    Mcp(Box<mcp::Args>),
    /// List the running sandboxes.
    Ps(ps::Args),
    /// Run another command in a running sandbox.
    Exec(control::ExecArgs),
    /// Close a sandbox's gate and stop its processes.
    #[command(after_help = "Examples:\n  stockade pause box")]
    Pause(control::Target),
    /// Let a paused sandbox or engagement carry on.
    #[command(after_help = "Examples:\n  stockade resume box")]
    Resume(control::Target),
    /// Take hosts away from a running sandbox or a snapshot, and close connections to them.
    Withdraw(control::WithdrawArgs),
    /// End a sandbox now.
    #[command(after_help = "Examples:\n  stockade kill box")]
    Kill(control::Target),
    /// Pull, import, build, list and remove images.
    Image(image::Args),
    /// Save a sandbox, and start new ones from it.
    Snapshot(snapshot::Args),
    /// Read, verify, export and prune the audit log.
    Audit(audit::Args),
    /// Keep keys in the encrypted vault.
    Secret(secret::Args),
    /// Write, check, question and approve policy files.
    Policy(policy::Args),
    /// Run the content checks on files.
    Scan(scan::Args),
    /// Serve the HTTP API.
    Serve(Box<serve::Args>),
    /// Play a game in a browser: get a fake secret out of a real sandbox.
    Arena(Box<arena::Args>),
    /// Make, list and revoke the HTTP API's keys.
    Key(key::Args),
    /// Prepare optional parts.
    Setup(setup::Args),
    /// Check that this machine can run sandboxes, and say how to fix it if not.
    Doctor(doctor::Args),
    /// Print a script that completes commands and flags in a shell.
    Completions(manual::CompletionsArgs),
    /// Write the man pages to a folder.
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    stockade_sandbox::namespace::run_if_gate();
    stockade_sandbox::vm::run_if_guest();
    stockade_runtime::run_if_evaluator();
    stockade_eval::run_if_guest();
    stockade_arena::run_if_relay();
    let outcome = match Cli::try_parse() {
        Ok(cli) => dispatch(cli.command),
        Err(error) => return usage(&error),
    };
    outcome.unwrap_or_else(|failure| {
        output::say(failure.message);
        ExitCode::from(failure.status)
    })
}

fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(*args),
        Command::Diff(args) => review::diff(args),
        Command::Apply(args) => review::apply(args),
        Command::Discard(args) => review::discard(args),
        Command::Engage(args) => engage::run(args),
        Command::Worldview(args) => worldview::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Mcp(args) => mcp::run(*args),
        Command::Ps(args) => ps::run(args),
        Command::Exec(args) => control::exec(args),
        Command::Pause(target) => control::pause(target),
        Command::Resume(target) => control::resume(target),
        Command::Withdraw(args) => control::withdraw(args),
        Command::Kill(target) => control::kill(target),
        Command::Image(args) => image::run(args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Secret(args) => secret::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Serve(args) => serve::run(*args),
        Command::Arena(args) => arena::run(*args),
        Command::Key(args) => key::run(args),
        Command::Setup(args) => setup::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::Man(args) => manual::man(args, Cli::command()),
    }
}

/// Under `run`, `exec` and `mcp`, status 2 would be taken for the command's own.
fn usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    let word = |at| std::env::args_os().nth(at).unwrap_or_default().to_string_lossy().into_owned();
    let runs_command = match word(1).as_str() {
        "run" | "exec" => true,
        "mcp" => !mcp::manages_pins(&word(2)),
        _ => false,
    };
    match error.use_stderr() {
        false => ExitCode::SUCCESS,
        true if runs_command => ExitCode::from(Failure::launch(error).status),
        true => ExitCode::from(Failure::input(error).status),
    }
}
