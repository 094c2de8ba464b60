//! `stockade doctor`

use std::process::ExitCode;

use stockade_runtime::doctor::{self, Check, Health};
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade doctor")]
pub struct Args {
    /// Print a JSON array.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let checks = doctor::examine(&home, &std::env::current_dir().map_err(Failure::check)?);
    if args.json {
        output::json(&serde_json::json!(checks))?;
    } else {
        checks.iter().map(describe).try_for_each(output::line)?;
    }
    Ok(ExitCode::from(u8::from(checks.iter().any(|check| check.status == Health::Failed))))
}

fn describe(Check { name, status, detail, fix }: &Check) -> String {
    let status = match status {
        Health::Ok => "ok",
        Health::Warning => "warning",
        Health::Failed => "FAILED",
    };
    // Later lines are not indented, so that commands in them can be pasted.
    let fix = fix.as_ref().map(|fix| format!("\n{:8} fix: {fix}", "")).unwrap_or_default();
    format!("{status:8} {name:11} {detail}{fix}")
}
