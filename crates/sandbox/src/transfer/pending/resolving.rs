//! Applies or discards some of a set.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};

use super::ChangeSet;
use crate::error::{Result, Step};
use crate::transfer::apply::Applier;
use crate::transfer::baseline::Baseline;
use crate::transfer::changes::Changes;
use crate::transfer::path::TreePath;
use crate::transfer::report::{Reason, Unapplied};
use crate::transfer::state::State;

#[derive(Debug)]
pub struct ApplyOutcome {
    /// These are still in the set.
    pub unapplied: Vec<Unapplied>,
    pub outward_links: Vec<PathBuf>,
}

impl ChangeSet {
    /// Also makes the folders that they need, and removes those that they empty.
    pub fn apply<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> Result<ApplyOutcome> {
        let chosen = self.with_folders(paths);
        let source = self.source.as_path().to_owned();
        let applied = self.make(chosen).step(format_args!("change {}", source.display()));
        applied.map_err(|error| {
            error.with_remedy("The changes are still pending. Correct that, and apply them again.")
        })
    }

    /// Removes the half-written file that an interrupted `apply` may have left on the host.
    pub fn remove_drafts(&self) {
        let Ok(host) = self.host() else { return };
        let folders: BTreeSet<_> = self.entries.keys().filter_map(TreePath::parent).collect();
        for folder in folders.iter().flat_map(|path| host.folder(path)) {
            self.drafter.remove_from(folder);
        }
    }

    /// Also drops the making or removal of folders, where that has lost its purpose.
    pub fn discard<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        let paths: Vec<_> = paths.flat_map(TreePath::of).collect();
        let parents: BTreeSet<_> = paths.iter().flat_map(TreePath::parents).collect();
        let mut dropped: Vec<_> =
            paths.into_iter().filter(|path| self.entries.remove(path).is_some()).collect();
        for folder in parents.into_iter().rev() {
            let Some(entry) = self.entries.get(&folder) else { continue };
            let is_made = entry.ends_as_folder() && !entry.began_as_folder();
            if entry.after.is_none() || is_made && !self.has_below(&folder) {
                self.entries.remove(&folder);
                dropped.push(folder);
            }
        }
        self.save_without(&dropped).step("discard the changes")
    }

    /// Takes the host's present version of a file for the one that the guest started from.
    pub fn rebase(&mut self, path: &Path) -> Result<()> {
        let mut rebase = || {
            let (path, host) = (TreePath::of(path)?, self.host()?);
            let facts = host.facts(&path)?.ok_or(io::ErrorKind::NotFound)?;
            let entry = self.entries.get_mut(&path).ok_or(io::ErrorKind::NotFound)?;
            entry.before = Some(State::of(&host, &path, facts)?);
            self.keep_base(&host, &path, &self.entries[&path])?;
            self.save()
        };
        rebase().step(format_args!("read {}", path.display()))
    }

    fn with_folders<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> BTreeSet<TreePath> {
        let known = paths.flat_map(TreePath::of).filter(|path| self.entries.contains_key(path));
        let mut chosen: BTreeSet<_> = known.collect();
        let parents: BTreeSet<_> = chosen.iter().flat_map(TreePath::parents).collect();
        for folder in parents.into_iter().rev() {
            let Some(entry) = self.entries.get(&folder) else { continue };
            let is_made = entry.ends_as_folder() && !entry.began_as_folder();
            if is_made || entry.after.is_none() && self.below(&folder).all(|it| chosen.contains(it))
            {
                chosen.insert(folder);
            }
        }
        chosen
    }

    fn make(&mut self, mut chosen: BTreeSet<TreePath>) -> io::Result<ApplyOutcome> {
        let mut baseline = Baseline::new(self.source.as_path(), self.hidden.clone());
        baseline.entries.insert(TreePath::default(), State::Folder { mode: 0 });
        let mut changes = Changes::new(self.content()?);
        for path in &chosen {
            let entry = &self.entries[path];
            baseline.entries.extend(entry.before.clone().map(|state| (path.clone(), state)));
            match &entry.after {
                Some(version) => _ = changes.written.insert(path.clone(), version.clone()),
                None => _ = changes.removed.insert(path.clone()),
            }
        }
        let (report, left) = Applier::new(&baseline, &changes, self.drafter.clone())?.apply();
        chosen.retain(|path| !left.contains_key(path));
        // Only then may the other copy go.
        self.host()?.sync(chosen.iter())?;
        self.entries.retain(|path, _| !chosen.contains(path));
        self.save_without(&Vec::from_iter(chosen))?;
        let unapplied =
            |(path, reason): (TreePath, Reason)| Unapplied { path: path.as_path().into(), reason };
        Ok(ApplyOutcome {
            unapplied: left.into_iter().map(unapplied).collect(),
            outward_links: report.outward_links,
        })
    }

    fn save_without(&self, gone: &[TreePath]) -> io::Result<()> {
        self.save()?;
        let files = self.changed()?;
        // What cannot be removed now goes with the whole folder.
        for (folder, name) in gone.iter().flat_map(|path| files.locate(path)) {
            let _ = unlinkat(folder, name, AtFlags::empty());
        }
        Ok(())
    }
}
