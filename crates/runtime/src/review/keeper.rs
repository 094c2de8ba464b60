//! Looks after the workspace's overlay while the sandbox runs: it makes files of another group
//! writable, and shows the guest the host's edits, which an overlay would go on hiding.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use stockade_sandbox::namespace::OverlayHandle;
use stockade_sandbox::transfer::{Layer, Survey};

use crate::watches::{Change, WatchId, Watches};

/// Entries that are surveyed between looks at the bell.
const STEP: usize = 128;
/// A run that is over by then needs no watches.
const BEFORE_WATCHING: Duration = Duration::from_millis(30);
/// Between refreshes, each of which makes the guest's next lookups slower.
const REST: Duration = Duration::from_millis(100);
/// Between refreshes where not every folder can be watched.
const BLIND_REST: Duration = Duration::from_secs(2);
const MAX_NOTED: usize = 100_000;

/// Dropping it stops the thread, and waits for it.
pub(super) struct Keeper {
    bell: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

struct Work {
    workspace: PathBuf,
    layer: Layer,
    overlay: Arc<OverlayHandle>,
    bell: OwnedFd,
    watched: HashMap<WatchId, PathBuf>,
    max_watches: usize,
    is_blind: bool,
    noted: HashSet<PathBuf>,
}

impl Keeper {
    /// Deals with what the survey has found so far before it returns.
    pub fn start(
        workspace: PathBuf,
        layer: Layer,
        overlay: Arc<OverlayHandle>,
        mut survey: Survey,
    ) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC)?;
        let (watched, max_watches, is_blind, noted) = Default::default();
        let ear = bell.try_clone()?;
        let work =
            Work { workspace, layer, overlay, bell: ear, watched, max_watches, is_blind, noted };
        work.adopt_foreign(&mut survey);
        let thread = Builder::new().name("workspace".into()).spawn(move || work.run(survey))?;
        Ok(Self { bell, thread: Some(thread) })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Work {
    fn run(mut self, mut survey: Survey) {
        let mut has_more = true;
        while has_more && self.goes_on_after(Some(Duration::ZERO), None) {
            has_more = survey.advance(STEP);
            self.adopt_foreign(&mut survey);
        }
        if !self.goes_on_after(Some(BEFORE_WATCHING), None) {
            return;
        }
        let watches = Watches::new().ok();
        // The index of secrets may take a share too.
        (self.max_watches, self.is_blind) = (Watches::fair_share() / 2, watches.is_none());
        if let Some(watches) = &watches {
            self.watch(watches, Path::new(""), survey);
        }
        loop {
            // After a failure the guest merely goes on seeing the older files.
            let _ = self.overlay.refresh();
            let goes_on = self.goes_on_after(Some(REST), None)
                && self.goes_on_after(self.is_blind.then_some(BLIND_REST), watches.as_ref());
            watches.iter().for_each(|watches| self.take_changes(watches));
            if !goes_on {
                return;
            }
        }
    }

    fn adopt_foreign(&self, survey: &mut Survey) {
        let found = std::mem::take(&mut survey.foreign);
        // One that fails stays readable, and a write to it gives EOVERFLOW.
        if found.iter().filter(|path| self.layer.adopt(&self.overlay, path).is_ok()).count() > 0 {
            let _ = self.overlay.refresh();
        }
    }

    fn watch(&mut self, watches: &Watches, top: &Path, survey: Survey) {
        for folder in survey.folders {
            let folder: PathBuf = top.join(folder).components().collect();
            let path = self.workspace.join(&folder);
            let path = path.to_str().filter(|_| self.watched.len() < self.max_watches);
            match path.and_then(|path| watches.add(path)) {
                Some(watch) => _ = self.watched.insert(watch, folder),
                None => self.is_blind = true,
            }
        }
    }

    fn take_changes(&mut self, watches: &Watches) {
        let mut new = Vec::new();
        for change in watches.take() {
            let (watch, name, is_folder) = match change {
                Change::File(watch, name) => (watch, name, false),
                Change::Folder(watch, name) => (watch, name, true),
                Change::Gone(watch) => {
                    self.watched.remove(&watch);
                    continue;
                }
                Change::Unknown => {
                    self.is_blind = true;
                    continue;
                }
                Change::Writing(..) => continue,
            };
            let Some(path) = self.watched.get(&watch).map(|folder| folder.join(name)) else {
                continue;
            };
            if is_folder && let Ok(mut survey) = Survey::new(&self.workspace.join(&path), &[]) {
                while survey.advance(STEP) {}
                self.watch(watches, &path, survey);
            }
            if self.noted.len() < MAX_NOTED && self.noted.insert(path.clone()) {
                new.push(path);
            }
        }
        if !new.is_empty() {
            // Edits show in the files' times too. Only removals, and a clock set back, depend on this.
            let _ = self.layer.note_host_changes(new.iter().map(PathBuf::as_path));
        }
    }

    /// Waits for that long, or for a change. Returns false once the bell has rung.
    fn goes_on_after(&self, longest: Option<Duration>, watches: Option<&Watches>) -> bool {
        let sources = [self.bell.as_fd()].into_iter().chain(watches.map(AsFd::as_fd));
        let mut waits: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let longest = longest.and_then(|time| Timespec::try_from(time).ok());
        // An interrupted wait only means one more round.
        let _ = poll(&mut waits, longest.as_ref());
        waits[0].revents().is_empty()
    }
}
