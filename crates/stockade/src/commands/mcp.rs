//! `stockade mcp`

mod pins;

use std::ffi::OsString;

use stockade_policy::McpFlags;
use stockade_runtime::mcp::McpLaunch;
use stockade_sandbox::attach::{Console, Notice};
use stockade_store::{Home, escape};

use super::run::options::Options;
use super::run::{close, heed_at_start};
use crate::failure::{Failure, Outcome};
use crate::output::say;

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    mut_arg("policy", |arg| arg.help("The policy file. A ./stockade.toml is not picked up")),
    mut_arg("workspace_mode", |arg| arg.help("What becomes of the server's writes. Default: readonly")),
    after_help = "\
Examples:
  stockade mcp -- mcp-server-time
  stockade mcp --deny-tool git_reset --workspace-mode direct -- mcp-server-git
  stockade mcp --secret GITHUB_TOKEN@api.github.com --allow-tool 'get_*' -- my-server
  stockade mcp pins

Put it in a client's config in place of the server's own command. Exit status: as for `run`."
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<pins::Action>,
    #[command(flatten)]
    options: Options,
    /// Give the client only these tools; * stands for any text. Repeatable.
    #[arg(long, value_name = "NAME", help_heading = "Tools")]
    allow_tool: Vec<String>,
    /// Hide and refuse these tools, even if allowed. Repeatable.
    #[arg(long, value_name = "NAME", help_heading = "Tools")]
    deny_tool: Vec<String>,
    /// What becomes of a description that changes after its first use. Default: flag.
    #[arg(long, value_name = "flag|block", help_heading = "Tools")]
    on_change: Option<String>,
    /// The name that descriptions are pinned under. Default: made from the command.
    #[arg(long, value_name = "NAME", help_heading = "Tools")]
    server: Option<String>,
    /// Print no launch warnings and no closing summary.
    #[arg(long, short)]
    quiet: bool,
    /// The server's command and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// Whether this word after `mcp` names one of the commands for pins, which start no server.
pub fn manages_pins(word: &str) -> bool {
    <pins::Action as clap::Subcommand>::has_subcommand(word)
}

pub fn run(args: Args) -> Outcome {
    let Args { action, options, allow_tool, deny_tool, on_change, server, quiet, command } = args;
    if let Some(action) = action {
        return pins::run(action);
    }
    let mut console = Console::capture().map_err(Failure::launch)?;
    let home = Home::discover().map_err(Failure::launch)?;
    // A client may start its servers in a folder that is gone.
    let current_folder = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let (file, flags) = options.into_parts();
    let launch = McpLaunch {
        home: &home,
        policy_file: file.as_deref(),
        flags,
        mcp_flags: McpFlags { server, allow_tools: allow_tool, deny_tools: deny_tool, on_change },
        command: &command,
        current_folder: &current_folder,
    };
    let started = console.while_busy(|| launch.start(), |delay| heed_at_start(delay, quiet));
    let (run, server) = started.map_err(Failure::launch)?;
    for warning in run.warnings().iter().filter(|_| !quiet) {
        say(format_args!("warning: {}", escape(warning)));
    }

    let ending = server.start(&run, command.clone()).map_err(Failure::launch).and_then(
        |(process, relay)| {
            let ending = console.attach(process, &|notice| {
                if matches!(notice, Notice::AskedToEnd) {
                    relay.end_soon();
                }
                run.heed(notice);
            });
            relay.drain();
            ending.map_err(Failure::launch)
        },
    );
    close(run, console, ending, &command, quiet)
}
