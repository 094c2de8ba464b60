//! `stockade mcp pins`, `accept` and `forget`.

use std::process::ExitCode;

use serde_json::json;
use stockade_runtime::mcp::describe_change;
use stockade_store::pins::PinFile;
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, can_ask, confirm, tell};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the servers whose descriptions are pinned, or show what one of them has changed.
    Pins {
        server: Option<String>,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Show what a server has changed, and pin that in place of the old.
    Accept {
        server: String,
        /// Do not ask, even on a terminal.
        #[arg(long, short)]
        yes: bool,
    },
    /// Drop a server's pins, so that its next use is its first.
    Forget { server: String },
}

pub fn run(action: Action) -> Outcome {
    let files = PinFile::all(&Home::discover().map_err(Failure::check)?).map_err(Failure::check)?;
    let find = |server: &str| {
        files.iter().find(|file| file.server() == server).ok_or_else(|| {
            Failure::input(format!(
                "no server is pinned as {}; `stockade mcp pins` lists them",
                escape(server)
            ))
        })
    };
    match action {
        Action::Pins { server: None, json } => list(&files, json)?,
        Action::Pins { server: Some(server), json: true } => {
            list(std::slice::from_ref(find(&server)?), true)?
        }
        Action::Pins { server: Some(server), .. } => _ = show_changes(find(&server)?)?,
        Action::Accept { server, yes } => accept(find(&server)?, yes)?,
        Action::Forget { server } => {
            find(&server)?.forget().map_err(Failure::check)?;
            tell(format_args!("Forgot {server}."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(files: &[PinFile], json: bool) -> Result<(), Failure> {
    let read = files.iter().map(|file| Ok((file.server(), file.read().map_err(Failure::check)?)));
    let servers = read.collect::<Result<Vec<_>, Failure>>()?;
    if json {
        let servers = servers.iter().map(|(server, pins)| {
            json!({ "server": server, "command": pins.command, "pinned": pins.pinned, "changed": pins.changed })
        });
        return output::json(&Vec::from_iter(servers));
    }
    if servers.is_empty() {
        tell("No server has been used yet. Run one with `stockade mcp -- CMD`.");
        return Ok(());
    }
    let heading = ["SERVER", "PINNED", "CHANGED", "COMMAND"];
    let rows = servers.iter().map(|(server, pins)| {
        let (pinned, changed) = (pins.pinned.len().to_string(), pins.changed.len().to_string());
        [escape(server), pinned, changed, escape(&pins.command.join(" "))]
    });
    output::listing(heading, rows)
}

fn show_changes(file: &PinFile) -> Result<stockade_store::pins::Pins, Failure> {
    let pins = file.read().map_err(Failure::check)?;
    if pins.changed.is_empty() {
        tell(format_args!("Nothing has changed in {}.", file.server()));
    }
    for (item, seen) in &pins.changed {
        output::line(describe_change(item, pins.pinned.get(item), seen))?;
    }
    Ok(pins)
}

fn accept(file: &PinFile, yes: bool) -> Result<(), Failure> {
    let changed = show_changes(file)?.changed;
    if changed.is_empty() {
        return Ok(());
    }
    if !yes && can_ask() && !confirm("Accept these changes?")? {
        return Err(Failure::check("nothing was accepted"));
    }
    file.accept(&changed).map_err(Failure::check)?;
    tell("Accepted. A client sees a withheld tool when it next lists them.");
    Ok(())
}
