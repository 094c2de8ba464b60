//! `stockade ps`

use std::process::ExitCode;

use serde_json::json;
use stockade_runtime::control::{self, Listed};
use stockade_store::{Home, escape};

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

const MAX_COMMAND_CHARACTERS: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade ps
  stockade ps --all --json")]
pub struct Args {
    /// Also list sandboxes that have ended.
    #[arg(long, short)]
    all: bool,
    /// Print a JSON array.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let sandboxes = control::list(&home, args.all).map_err(Failure::check)?;
    if args.json {
        let array: serde_json::Value = sandboxes.iter().map(to_json).collect();
        output::json(&array)?;
    } else if sandboxes.is_empty() {
        say("no sandbox is running");
    } else {
        let header = ["NAME", "STATE", "BACKEND", "STARTED", "COMMAND"];
        output::listing(header, sandboxes.iter().map(to_row))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(Listed { record, activity }: &Listed) -> serde_json::Value {
    let mut object = json!(record);
    object["state"] = activity.as_str().into();
    object
}

fn to_row(Listed { record, activity }: &Listed) -> [String; 5] {
    let started = output::local_time(record.started);
    let command: String = record.command.join(" ").chars().take(MAX_COMMAND_CHARACTERS).collect();
    [&record.name, activity.as_str(), &record.backend, &started, &command].map(escape)
}
