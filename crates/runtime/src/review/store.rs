//! The folder of pending runs. Each has a folder, which its supervisor keeps locked.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_sandbox::transfer::{ChangeSet, Layer, read_versioned};
use stockade_sandbox::{LockedFolder, WorkFolder};
use stockade_store::{Home, sandboxes};

use super::{Pending, Review, git_index};
use crate::RuntimeError;

const FORMAT_VERSION: u32 = 1;
const RECORD_FILE: &str = "review.json";
/// Whoever locks the folder briefly holds this first. So to its holder, a locked folder is running.
const TURN_FILE: &str = "turn";

type Result<T> = std::result::Result<T, RuntimeError>;

pub struct Reviews<'a> {
    home: &'a Home,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    id: String,
    name: String,
    workspace: OsString,
    started: jiff::Timestamp,
    #[serde(default)]
    policy_files: Vec<OsString>,
}

/// The right to change a run's folder.
pub(super) struct Claim {
    /// `None` while the run goes on.
    pub folder: Option<LockedFolder>,
    _turn: File,
}

impl<'a> Reviews<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home, folder: home.state_dir().join("reviews") }
    }

    /// Oldest first. One that cannot be read is an error in its place.
    pub fn list(&self) -> Vec<Result<Pending>> {
        let open = |found: Result<(PathBuf, Pending)>| self.open_folder(&found?.0);
        let reviews = self.records().into_iter().filter_map(|found| open(found).transpose());
        reviews.map(|review| review.map(|review| review.pending)).collect()
    }

    /// The newest with this name, or the one whose id starts so.
    pub fn open(&self, name: &str) -> Result<Review> {
        let is_named =
            |run: &Pending| run.name == name || name.len() >= 8 && run.id.starts_with(name);
        self.newest(is_named, |_| true)?.ok_or_else(|| {
            let what = format!("no run named {name:?} has pending changes");
            RuntimeError::invalid(what, "`stockade diff --list` lists those that do.")
        })
    }

    /// The newest that has changed the workspace in which `folder` lies.
    pub fn newest_in(&self, folder: &Path) -> Result<Option<Review>> {
        self.newest(|run| folder.starts_with(&run.workspace), |review| !review.is_empty())
    }

    fn newest(
        &self,
        is_wanted: impl Fn(&Pending) -> bool,
        is_usable: impl Fn(&Review) -> bool,
    ) -> Result<Option<Review>> {
        let mut unreadable = None;
        for found in self.records().into_iter().rev() {
            match found {
                Ok((folder, run)) if is_wanted(&run) => {
                    if let Some(review) = self.open_folder(&folder)?.filter(&is_usable) {
                        return Ok(Some(review));
                    }
                }
                Ok(_) => {}
                Err(error) => unreadable = Some(error),
            }
        }
        // It may be the one that is wanted.
        unreadable.map_or(Ok(None), Err)
    }

    /// Records what crashed runs left, and returns the ended runs in `workspace`, oldest first.
    /// It waits for nobody, and reads no list of changes that it need not. Begin a chain beforehand.
    pub(super) fn sweep(&self, workspace: &Path) -> Vec<(PathBuf, Pending)> {
        let mut ended = Vec::new();
        let running = sandboxes::unended_ids(self.home).unwrap_or_default();
        let records = self.records().into_iter().flatten();
        for (folder, run) in records.filter(|(_, run)| !running.contains(&run.id)) {
            let claim = Claim::take(&folder, |turn| Ok(turn.try_lock()?));
            let Ok(Claim { folder: Some(locked), _turn }) = claim else { continue };
            let is_settled = ChangeSet::is_in(&folder) && matches!(Layer::open(&folder), Ok(None));
            let is_pending = is_settled || !matches!(settle(locked, None), Ok(None));
            if is_pending && run.workspace == workspace {
                ended.push((folder, run));
            }
        }
        ended
    }

    pub(super) fn create(&self) -> io::Result<LockedFolder> {
        LockedFolder::create(&self.folder, "run-")
    }

    /// `None` if it has gone, or turns out to have ended with no changes.
    fn open_folder(&self, folder: &Path) -> Result<Option<Review>> {
        let Ok(claim) = Claim::wait(folder) else { return Ok(None) };
        let Some(mut pending) = read_record(folder)? else { return Ok(None) };
        pending.running = claim.folder.is_none();
        let set = match claim.folder {
            Some(locked) => settle(locked, None)?,
            None => match Layer::open(folder)? {
                Some(layer) => Some(layer.glimpse()?),
                None => ChangeSet::load(folder)?,
            },
        };
        let exists = pending.running || set.is_some();
        Ok(exists.then(|| Review { home: self.home.clone(), folder: folder.into(), pending, set }))
    }

    /// Oldest first. It clears away folders that have no record.
    fn records(&self) -> Vec<Result<(PathBuf, Pending)>> {
        let entries = self.folder.canonicalize().and_then(fs::read_dir).into_iter().flatten();
        let read = |folder: PathBuf| match read_record(&folder) {
            Ok(None) => {
                let locked = LockedFolder::adopt(folder);
                // Its maker may have written the record, and ended, since.
                let is_bare = |locked: &LockedFolder| !locked.path().join(RECORD_FILE).exists();
                drop(locked.filter(is_bare).map(WorkFolder::from));
                None
            }
            found => found.map(|run| run.map(|run| (folder, run))).transpose(),
        };
        let mut all: Vec<_> = entries.flatten().filter_map(|entry| read(entry.path())).collect();
        all.sort_by_key(|found| found.as_ref().ok().map(|(_, run)| run.started));
        all
    }
}

impl Claim {
    pub fn wait(folder: &Path) -> io::Result<Self> {
        Self::take(folder, File::lock)
    }

    fn take(folder: &Path, lock: impl Fn(&File) -> io::Result<()>) -> io::Result<Self> {
        let turn = File::options().create(true).append(true).open(folder.join(TURN_FILE))?;
        lock(&turn)?;
        Ok(Self { folder: LockedFolder::adopt(folder.into()), _turn: turn })
    }
}

/// Records an ended run's changes. If there are none, it removes the folder.
pub(super) fn settle(folder: LockedFolder, first_index: Option<File>) -> Result<Option<ChangeSet>> {
    let mut set = match Layer::open(folder.path())? {
        Some(layer) => Some(layer.settle()?),
        None => ChangeSet::load(folder.path())?.inspect(ChangeSet::sweep),
    };
    if let Some(set) = &mut set {
        git_index::overlook_refreshes(set, first_index)?;
    }
    let set = set.filter(|set| !set.is_empty() || set.unread().next().is_some());
    match &set {
        Some(_) => File::open(folder.path().join(RECORD_FILE))
            .and_then(|record| record.sync_all())
            .map_err(RuntimeError::io("record the changes"))?,
        None => remove(folder)?,
    }
    Ok(set)
}

/// Without its record it is no longer pending, even if the rest is interrupted.
pub(super) fn remove(folder: LockedFolder) -> Result<()> {
    fs::remove_file(folder.path().join(RECORD_FILE))
        .map_err(RuntimeError::io("remove the run's changes"))?;
    drop(WorkFolder::from(folder));
    Ok(())
}

pub(super) fn write_record(folder: &Path, run: &Pending) -> io::Result<()> {
    let Pending { id, name, workspace, started, policy_files, .. } = run.clone();
    let (workspace, policy_files) =
        (workspace.into(), policy_files.into_iter().map(Into::into).collect());
    let record = Record { version: FORMAT_VERSION, id, name, workspace, started, policy_files };
    let draft = folder.join(RECORD_FILE).with_extension("new");
    fs::write(&draft, serde_json::to_vec(&record)?)?;
    fs::rename(draft, folder.join(RECORD_FILE))
}

pub(super) fn read_record(folder: &Path) -> Result<Option<Pending>> {
    let record = read_versioned(&folder.join(RECORD_FILE), FORMAT_VERSION)?;
    Ok(record.map(|Record { id, name, workspace, started, policy_files, .. }| Pending {
        id,
        name,
        workspace: workspace.into(),
        started,
        running: false,
        policy_files: policy_files.into_iter().map(Into::into).collect(),
    }))
}
