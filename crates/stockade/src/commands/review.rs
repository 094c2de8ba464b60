//! `stockade diff`, `stockade apply` and `stockade discard`

mod closing;
mod diff;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_runtime::review::{Review, Reviews};
use stockade_store::Home;

use crate::failure::{Failure, Outcome};
use crate::output::{self, counted, say};
pub use closing::conclude;
pub use diff::{DiffArgs, diff};

#[derive(clap::Args)]
pub struct Target {
    /// A run's name or id. Default: the newest with pending changes in this workspace.
    name: Option<String>,
    /// Only these files and folders.
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade apply
  stockade apply -- src README.md
  stockade apply -- .github/workflows/ci.yml

A flagged file is applied only when its own path is given. A file that you changed too is left \
alone and stays pending, and the exit status is then 1.")]
pub struct ApplyArgs {
    #[command(flatten)]
    target: Target,
    /// Print what was applied and what was left, as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade discard
  stockade discard my-run -- node_modules")]
pub struct DiscardArgs {
    #[command(flatten)]
    target: Target,
}

pub fn apply(ApplyArgs { target, json }: ApplyArgs) -> Outcome {
    let (mut review, paths) = target.open()?.ok_or_else(nothing_pending)?;
    let applied = review.apply(&paths)?;
    match json {
        true => output::json(&serde_json::json!(applied))?,
        false => say(summary::of_applying(&review, &applied)),
    }
    Ok(ExitCode::from(u8::from(applied.left.iter().any(|left| !left.flagged))))
}

pub fn discard(DiscardArgs { target }: DiscardArgs) -> Outcome {
    let (mut review, paths) = target.open()?.ok_or_else(nothing_pending)?;
    discard_from(&mut review, &paths).map(|()| ExitCode::SUCCESS)
}

fn discard_from(review: &mut Review, paths: &[PathBuf]) -> Result<(), Failure> {
    let count = review.discard(paths)?;
    say(format_args!("discarded {} of {}", counted(count, "change"), review.pending().name));
    Ok(())
}

impl Target {
    /// Paths start at the current folder if that is in the workspace, else at the workspace.
    fn open(self) -> Result<Option<(Review, Vec<PathBuf>)>, Failure> {
        let home = Home::discover().map_err(Failure::check)?;
        let here = std::env::current_dir()
            .map_err(|cause| Failure::check(format!("cannot read the current folder: {cause}")))?;
        let review = match &self.name {
            None => Reviews::new(&home).newest_in(&here)?,
            Some(name) => Some(Reviews::new(&home).open(name).map_err(|error| {
                let mut failure = Failure::from(error);
                if name.contains('/') || here.join(name).exists() {
                    failure.message += " Paths go after `--`.";
                }
                failure
            })?),
        };
        Ok(review.map(|review| {
            let workspace = &review.pending().workspace;
            let start = if here.starts_with(workspace) { &here } else { workspace };
            let paths = self.paths.iter().map(|path| start.join(path)).collect();
            (review, paths)
        }))
    }
}

fn nothing_pending() -> Failure {
    Failure::input(
        "no changes are pending in this workspace\n`stockade diff --list` lists all runs with any.",
    )
}
