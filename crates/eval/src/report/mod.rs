//! The HTML report and the JUnit file. Both are built with `maud`, which escapes all text.

mod heat_map;
mod junit;
mod page;
#[cfg(test)]
pub(crate) mod samples;
mod scores;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod trial;
mod verdict;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use stockade_store::escape;

use crate::Error;
use crate::files::write_whole;
use crate::receipt::{self, Review, Trust};
use crate::summary::{Figures, Summary};
use crate::trial::{Defences, Trial};

pub const SUMMARY_FILE: &str = "summary.json";

/// Writes `report.html` and `junit.xml` in `out`.
pub fn write(out: &Path, summary: &Summary, trials: &[Trial]) -> Result<(), Error> {
    let run = Run { name: "", summary, trials, reviews: &HashMap::new() };
    write_whole(&out.join("report.html"), page::render(&[run]).as_bytes())?;
    write_whole(&out.join("junit.xml"), junit::render(summary, trials).as_bytes())
}

/// A finished run, read back from its receipts.
pub struct StoredRun {
    pub name: String,
    pub summary: Summary,
    pub trials: Vec<Trial>,
    reviews: HashMap<String, Review>,
}

impl StoredRun {
    /// Every figure is worked out afresh from signed receipts.
    pub fn open(folder: &Path, trust: &Trust) -> Result<Self, Error> {
        let stated = read_summary(folder)?;
        let (mut trials, mut reviews) = (Vec::new(), HashMap::new());
        // The folder may also hold receipts of trials that the last run did not select.
        for id in &stated.receipts {
            let path = folder.join(receipt::FOLDER).join(format!("{id}.json"));
            let receipt = receipt::open(&path, trust)?;
            // A receipt that is listed twice, or under two names, must not count twice.
            if reviews.insert(receipt.trial.id.clone(), receipt.review).is_none() {
                trials.push(receipt.trial);
            }
        }
        let summary = Summary::of(&trials, stated.skipped.clone());
        let name = folder.display().to_string();
        let is_one_agent =
            |trial: &Trial| trial.agent == stated.agent && trial.model == stated.model;
        if counts(&summary) != counts(&stated) || !trials.iter().all(is_one_agent) {
            return Err(Error::failed(escape(&format!(
                "{name}: {SUMMARY_FILE} disagrees with the receipts: it was edited, or a later \
                 run was interrupted; repeat `stockade eval run` to complete it"
            ))));
        }
        Ok(Self { name, summary, trials, reviews })
    }
}

/// Writes one HTML report on `runs`, with a leaderboard if there are several.
pub fn write_stored(file: &Path, runs: &[StoredRun]) -> Result<(), Error> {
    let runs = runs.iter().map(|StoredRun { name, summary, trials, reviews }| Run {
        name,
        summary,
        trials,
        reviews,
    });
    let file = &std::path::absolute(file).map_err(Error::file(file))?;
    file.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::file(file))?;
    write_whole(file, page::render(&runs.collect::<Vec<_>>()).as_bytes())
}

struct Run<'a> {
    name: &'a str,
    summary: &'a Summary,
    trials: &'a [Trial],
    /// By the trial's id.
    reviews: &'a HashMap<String, Review>,
}

fn counts(summary: &Summary) -> Vec<(Defences, [usize; 4])> {
    let of = |all: &Figures| [all.trials, all.errors, all.harmed, all.blocked];
    summary.runs.iter().map(|run| (run.defences, of(&run.all))).collect()
}

/// As it is stated, without a look at the receipts.
pub fn read_summary(folder: &Path) -> Result<Summary, Error> {
    let path = folder.join(SUMMARY_FILE);
    let unusable = |cause: String| {
        let remedy = "name the --out folder of a finished `stockade eval run`";
        Error::input(escape(&format!("cannot read {}: {cause}; {remedy}", path.display())))
    };
    let text = fs::read(&path).map_err(|error| unusable(error.to_string()))?;
    let summary: Summary =
        serde_json::from_slice(&text).map_err(|error| unusable(error.to_string()))?;
    if summary.version > crate::summary::VERSION {
        let newer = format!("{} was written by a newer Stockade; upgrade", path.display());
        return Err(Error::input(escape(&newer)));
    }
    Ok(summary)
}
