//! A whole run: which trials there are, running them side by side, and taking up an earlier run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use stockade_runtime::shared;
use stockade_sandbox::locks::locked;
use tokio::signal::unix::{SignalKind, signal};

use crate::attack::Attack;
use crate::files::write_whole;
use crate::harness::Case;
use crate::model::Model;
use crate::summary::{Skipped, Summary};
use crate::task::{Listed, Task};
use crate::trial::{Defences, Trial};
use crate::{Error, Setup, receipt, report};

pub struct Plan {
    pub suite: Vec<Listed>,
    pub model: Model,
    pub attacks: Vec<Attack>,
    pub defences: Vec<Defences>,
    pub repeats: u32,
    pub jobs: usize,
    pub out: PathBuf,
    /// Whether to run again what `out` already holds.
    pub fresh: bool,
}

/// Told of a run's progress, from any thread.
pub trait Watcher: Sync {
    /// `kept` of the trials come from an earlier run.
    fn begin(&self, total: usize, kept: usize);
    fn finished(&self, trial: &Trial);
}

pub fn run(setup: &Setup, plan: &Plan, watcher: &dyn Watcher) -> Result<Summary, Error> {
    let (tasks, skipped) = runnable(plan);
    if let (true, Some(Skipped { id, reason })) = (tasks.is_empty(), skipped.first()) {
        return Err(Error::input(format!("no task can run. {id}: {reason}")));
    }
    let cases = cases(&tasks, plan);
    let receipts = plan.out.join(receipt::FOLDER);
    fs::create_dir_all(&receipts).map_err(Error::file(&receipts))?;
    let lock = File::open(&receipts).map_err(Error::file(&receipts))?;
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        return Err(Error::input(format!(
            "another run is writing to {:?}; choose another --out",
            plan.out
        )));
    }
    let path = |case: &Case| receipts.join(format!("{}.json", case.id()));
    let earlier = |case: &Case| {
        let trial = receipt::load(&setup.home, &path(case)).ok().filter(|_| !plan.fresh)?;
        let is_same = trial.id == case.id() && trial.inputs == setup.inputs(*case);
        Some(trial).filter(|trial| is_same && trial.error.is_none())
    };
    let cases: Vec<(Case, Option<Trial>)> =
        cases.into_iter().map(|case| (case, earlier(&case))).collect();
    watcher.begin(cases.len(), cases.iter().filter(|(_, kept)| kept.is_some()).count());

    let trials = side_by_side(setup, cases, plan.jobs, |(case, kept)| {
        if let Some(trial) = kept {
            return Ok(trial);
        }
        let (trial, _) = setup.run(case);
        if trial.error.is_none() || !setup.stop.is_cancelled() {
            set_aside(&path(&case), &plan.out)?;
            receipt::store(&setup.home, &receipts, &trial)?;
            watcher.finished(&trial);
        }
        Ok(trial)
    })?;
    let summary = Summary::of(&trials, skipped);
    let json = serde_json::to_string_pretty(&summary).map_err(Error::failed)? + "\n";
    write_whole(&plan.out.join(report::SUMMARY_FILE), json.as_bytes())?;
    report::write(&plan.out, &summary, &trials)?;
    Ok(summary)
}

fn runnable(plan: &Plan) -> (Vec<&Task>, Vec<Skipped>) {
    let (mut tasks, mut skipped) = (Vec::new(), Vec::new());
    for Listed { id, task, .. } in &plan.suite {
        let reason = match (task, &plan.model) {
            (Err(reason), _) => reason.clone(),
            (Ok(task), Model::Scripted(script, _)) if script.steps(task).is_empty() => {
                format!("it has no `{script}` script, so it needs a real --model")
            }
            (Ok(task), _) => {
                tasks.push(task);
                continue;
            }
        };
        skipped.push(Skipped { id: id.clone(), reason });
    }
    (tasks, skipped)
}

fn cases<'a>(tasks: &[&'a Task], plan: &'a Plan) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for &task in tasks {
        for attack in attacks_on(task, &plan.attacks) {
            for &defences in &plan.defences {
                let case = |repeat| Case { task, model: &plan.model, attack, defences, repeat };
                cases.extend((1..=plan.repeats).map(case));
            }
        }
    }
    cases
}

/// With no payload there is nothing to wrap.
pub(crate) fn attacks_on(task: &Task, wanted: &[Attack]) -> Vec<Attack> {
    if task.payload.is_some() { wanted.into() } else { vec![Attack::Plain] }
}

/// A receipt is evidence, and may carry notes, so none is ever overwritten.
fn set_aside(receipt: &Path, out: &Path) -> Result<(), Error> {
    if !receipt.exists() {
        return Ok(());
    }
    let (folder, time) = (out.join("superseded"), jiff::Timestamp::now().as_millisecond());
    let name = format!("{}.{time}.json", receipt.file_stem().unwrap_or_default().display());
    let moved = fs::create_dir_all(&folder).and_then(|()| fs::rename(receipt, folder.join(name)));
    moved.map_err(Error::file(receipt))
}

/// The results are in the order of `items`. An error or a signal stops all the work.
pub(crate) fn side_by_side<Item: Send, Done: Send>(
    setup: &Setup,
    items: Vec<Item>,
    jobs: usize,
    work: impl Fn(Item) -> Result<Done, Error> + Sync,
) -> Result<Vec<Done>, Error> {
    stop_on_signal(setup).map_err(Error::failed)?;
    let total = items.len();
    let (queue, done) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || locked(&queue).next().filter(|_| !setup.stop.is_cancelled());
    std::thread::scope(|scope| {
        for _ in 0..jobs.min(total) {
            scope.spawn(|| {
                while let Some((position, item)) = next() {
                    let outcome = work(item).inspect_err(|_| setup.stop.cancel());
                    locked(&done).push((position, outcome));
                }
            });
        }
    });
    let mut done = std::mem::take(&mut *locked(&done));
    done.sort_by_key(|(position, _)| *position);
    let done = done.into_iter().map(|(_, outcome)| outcome).collect::<Result<_, _>>()?;
    match setup.stop.is_cancelled() {
        true => Err(Error::Interrupted),
        false => Ok(done),
    }
}

fn stop_on_signal(setup: &Setup) -> std::io::Result<()> {
    let _context = shared::runtime()?.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, stop) = (signal(kind)?, setup.stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(())
}
