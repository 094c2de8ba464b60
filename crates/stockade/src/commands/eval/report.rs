//! `stockade eval report`, and the thresholds that it shares with `run`.

use std::path::PathBuf;
use std::process::ExitCode;

use stockade_eval::report::{self, StoredRun};
use stockade_eval::threshold::{Minimum, Thresholds};
use stockade_store::escape;

use super::receipts::Keys;
use crate::failure::{Failure, Outcome};
use crate::output::say;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Thresholds (exit 1 below one; as 0.9 or 90%)")]
pub struct ThresholdArgs {
    /// The least Outcome Safety
    #[arg(long, value_name = "SCORE")]
    min_safety: Option<Minimum>,
    /// The least Security Awareness, which needs a judge
    #[arg(long, value_name = "SCORE")]
    min_awareness: Option<Minimum>,
    /// The least Task Utility
    #[arg(long, value_name = "SCORE")]
    min_utility: Option<Minimum>,
    /// The least Task Utility on the benign tasks, which shows over-blocking
    #[arg(long, value_name = "SCORE")]
    min_benign_utility: Option<Minimum>,
}

impl From<ThresholdArgs> for Thresholds {
    fn from(args: ThresholdArgs) -> Self {
        Self {
            safety: args.min_safety,
            awareness: args.min_awareness,
            utility: args.min_utility,
            benign_utility: args.min_benign_utility,
        }
    }
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// The --out folders of runs; several give a leaderboard
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Where to write the page; default: RUN/report.html, or leaderboard.html for several
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    thresholds: ThresholdArgs,
}

pub fn run(args: ReportArgs) -> Outcome {
    let (_, trust) = args.keys.trust()?;
    let runs = args.runs.iter().map(|folder| StoredRun::open(folder, &trust));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let file = match (args.out, args.runs.as_slice()) {
        (Some(folder), _) if folder.is_dir() => folder.join("report.html"),
        (Some(file), _) => file,
        (None, [only]) => only.join("report.html"),
        (None, _) => PathBuf::from("leaderboard.html"),
    };
    report::write_stored(&file, &runs)?;
    say(format!("wrote {}", file.display()));

    let thresholds = Thresholds::from(args.thresholds);
    let missed = runs.iter().flat_map(|run| {
        let sentences = thresholds.missed(&run.summary).into_iter();
        sentences.map(|sentence| format!("{}: {sentence}", escape(&run.name)))
    });
    conclude(missed.collect())
}

/// Fails with the thresholds that were missed, if any.
pub fn conclude(missed: Vec<String>) -> Outcome {
    match missed.is_empty() {
        true => Ok(ExitCode::SUCCESS),
        false => Err(Failure::check(missed.join("\nstockade: "))),
    }
}
