//! Applies or discards a review's changes.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_sandbox::LockedFolder;
use stockade_sandbox::transfer::{ChangeSet, Reason};
use stockade_store::audit::record_operator_action;
use stockade_store::{Event, Kind, Verdict, escape};

use super::store::{self, Claim};
use super::{Change, Review, Status, git_index, lossy};
use crate::RuntimeError;

const CONFLICT: &str = "you changed it too";
const GIT_CONFLICT: &str = "your repository has moved on, and git's own files must stay in step";
const MAYBE_MOVED: &str =
    "it may have been moved to a file that cannot be read; name it to delete it";
const REPOSITORY_REMOVED: &str = "it would delete the repository's history";

#[derive(Debug, Default, Serialize)]
pub struct ApplyReport {
    /// How many changes were made.
    pub applied: usize,
    /// These are still pending.
    pub left: Vec<Left>,
    /// The new links that may lead out of the workspace.
    pub outward_links: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Left {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub reason: String,
    /// It was passed over only because it was not named.
    pub flagged: bool,
}

impl Review {
    /// The changes at or below these paths, or all of them if none is given. A path is absolute, or
    /// relative to the workspace.
    pub fn select(&self, paths: &[PathBuf]) -> Result<Vec<Change>, RuntimeError> {
        let (paths, mut changes) = (self.relative(paths), self.changes());
        if let Some(path) = paths.iter().find(|path| !changes.iter().any(|it| it.is_within(path))) {
            let name = &self.pending.name;
            return Err(RuntimeError::invalid(
                format!("{name} has no pending change at {}", escape(&path.to_string_lossy())),
                format!("`stockade diff --stat {name}` lists them."),
            ));
        }
        changes.retain(|it| paths.is_empty() || paths.iter().any(|path| it.is_within(path)));
        Ok(changes)
    }

    /// Applies what [`Self::select`] gives. A flagged change needs its very own path.
    pub fn apply(&mut self, paths: &[PathBuf]) -> Result<ApplyReport, RuntimeError> {
        let (_turn, folder) = self.claim()?;
        let (changes, named) = (self.select(paths)?, self.relative(paths));
        let (chosen, mut left) = choose(&changes, &named, !self.unread().is_empty());
        let set = self.set.as_mut().ok_or_else(gone)?;
        let outcome = set.apply(chosen.iter().flat_map(|change| change.paths()))?;
        let failed: HashSet<_> = outcome.unapplied.iter().map(|it| &*it.path).collect();
        let made = || chosen.iter().filter(|change| !change.paths().any(|it| failed.contains(it)));
        let shown = |change: &&Change| change.path.to_string_lossy().into_owned();
        let flagged: Vec<_> = made().filter(|change| change.flag.is_some()).map(shown).collect();
        let outward = made().filter(|change| change.points_out && change.group.is_none());
        left.extend(outcome.unapplied.iter().map(|it| Left {
            path: it.path.clone(),
            reason: match &it.reason {
                Reason::ChangedOnHost => CONFLICT.into(),
                other => other.to_string(),
            },
            flagged: false,
        }));
        let applied = ApplyReport {
            applied: made().count(),
            left,
            outward_links: outward.map(shown).collect(),
        };
        let event = Event::new(Kind::Sandbox, Verdict::Allow, "review.apply");
        let event = event.detail("applied", applied.applied).detail("left", applied.left.len());
        self.conclude(folder, event.detail("flagged", flagged))?;
        Ok(applied)
    }

    /// Drops what [`Self::select`] gives, and returns how many changes that was.
    pub fn discard(&mut self, paths: &[PathBuf]) -> Result<usize, RuntimeError> {
        let (_turn, folder) = self.claim()?;
        let changes = self.select(paths)?;
        if let Some(set) = &self.set {
            set.remove_drafts();
        }
        match self.set.as_mut().filter(|_| !paths.is_empty()) {
            Some(set) => set.discard(changes.iter().flat_map(Change::paths))?,
            None => self.set = None,
        }
        let event = Event::new(Kind::Sandbox, Verdict::Allow, "review.discard");
        self.conclude(folder, event.detail("discarded", changes.len()))?;
        Ok(changes.len())
    }

    /// Locks the folder, and reads the changes afresh.
    fn claim(&mut self) -> Result<(Claim, LockedFolder), RuntimeError> {
        let mut claim = Claim::wait(&self.folder).map_err(|_| gone())?;
        // A run that continued this one has made changes that the caller has not seen.
        if store::read_record(&self.folder)?.is_none_or(|now| now.id != self.pending.id) {
            return Err(gone());
        }
        let name = &self.pending.name;
        let folder = claim.folder.take().filter(|_| !self.pending.running).ok_or_else(|| {
            let remedy = format!("Wait for it to end, or run `stockade kill {name}`.");
            RuntimeError::refused(format!("{name} is still running"), remedy)
        })?;
        self.set = ChangeSet::load(&self.folder)?;
        if let Some(set) = &mut self.set {
            git_index::overlook_refreshes(set, None)?;
        }
        Ok((claim, folder))
    }

    fn conclude(&mut self, folder: LockedFolder, event: Event) -> Result<(), RuntimeError> {
        if self.set.is_none() || self.is_empty() && self.unread().is_empty() {
            self.set = None;
            store::remove(folder)?;
        }
        let event = event.detail("run", &*self.pending.name).detail("run_id", &*self.pending.id);
        // It is the user's own act, and it is done. Discarding is also how a full disk is freed.
        let _ = record_operator_action(&self.home, event);
        Ok(())
    }

    fn relative(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let inside = |path: &PathBuf| {
            let full = stockade_policy::without_dots(&self.pending.workspace.join(path));
            full.strip_prefix(&self.pending.workspace).map_or(full.clone(), Path::to_owned)
        };
        paths.iter().map(inside).collect()
    }
}

/// What is to be applied, and what is held back.
fn choose<'a>(
    changes: &'a [Change],
    named: &[PathBuf],
    has_unread: bool,
) -> (Vec<&'a Change>, Vec<Left>) {
    let stuck = changes.iter().filter(|change| change.conflict && change.flag.is_none());
    let diverged: HashSet<_> = stuck.filter_map(repository_state).collect();
    let is_named = |path: &Path| named.iter().any(|name| name == path);
    let removed: BTreeSet<_> = changes
        .iter()
        .filter_map(Change::removed_repository)
        .filter(|git| !is_named(git))
        .collect();
    let held = |path: &Path, reason| Left { path: path.into(), reason, flagged: true };
    let mut left: Vec<_> = removed.iter().map(|git| held(git, REPOSITORY_REMOVED.into())).collect();
    let mut chosen = Vec::new();
    for change in changes {
        let is_named = change.paths().any(is_named);
        if !is_named && change.group.as_deref().is_some_and(|group| removed.contains(group)) {
            continue;
        }
        if let Some(to) = change.moved_to.as_ref().filter(|_| !is_named) {
            let reason = format!("it was moved to {}, which must arrive first", to.display());
            left.push(held(&change.path, reason));
            continue;
        }
        let (reason, flagged) = match change.flag {
            _ if is_named => (None, false),
            Some(reason) => (Some(reason), true),
            None if change.conflict => (Some(CONFLICT), false),
            None if repository_state(change).is_some_and(|it| diverged.contains(it)) => {
                (Some(GIT_CONFLICT), false)
            }
            None => {
                ((has_unread && change.status == Status::Deleted).then_some(MAYBE_MOVED), false)
            }
        };
        match reason {
            Some(reason) => {
                left.push(Left { path: change.path.clone(), reason: reason.into(), flagged })
            }
            None => chosen.push(change),
        }
    }
    (chosen, left)
}

/// The `.git` whose branches, index or the like this changes. New objects can always be added.
fn repository_state(change: &Change) -> Option<&Path> {
    let git = change.group.as_deref().filter(|group| group.ends_with(".git"))?;
    let is_new_object =
        change.status == Status::Added && change.path.starts_with(git.join("objects"));
    (!is_new_object).then_some(git)
}

fn gone() -> RuntimeError {
    RuntimeError::invalid(
        "those changes have been applied, discarded or continued meanwhile",
        "`stockade diff --list` lists what is pending.",
    )
}
