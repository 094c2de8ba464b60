//! Makes the guest's changes on the host, wherever the host's version is still the one sent.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{AtFlags, FileType, Mode, fchmod, fstat, unlinkat};
use rustix::process::geteuid;

use super::baseline::Baseline;
use super::changes::{Changes, Content, Version};
use super::path::TreePath;
use super::place::Drafter;
use super::report::{Reason, Report};
use super::set_aside::SetAside;
use super::state::State;
use super::tree::{Facts, Tree};
use super::wire::PERMISSIONS;
use crate::error::{Result, SandboxError, Step};

/// Applies what `send_changes` sent, which may be hostile, to the baseline's source.
///
/// Nothing is applied until the whole stream has arrived and proved sound. If it does not, the
/// source is left as it was, and the files that arrived whole go to `set_aside`.
pub fn apply_changes(
    baseline: &Baseline,
    input: impl Read,
    set_aside: &Path,
    max_bytes: u64,
) -> Result<Report> {
    baseline.check_version()?;
    let (spool, mut set_aside) = SetAside::make(set_aside, baseline.source())
        .and_then(|made| Ok((made.spool()?, made)))
        .step(format_args!("make {}", set_aside.display()))?;
    let mut changes = Changes::new(Content::Spool(spool));
    let received = changes.receive(input, max_bytes);
    match received.and_then(|()| Applier::new(baseline, &changes, Drafter::new()?)) {
        Ok(applier) => Ok(Applier { set_aside: Some(set_aside), ..applier }.apply().0),
        Err(cause) => {
            for (path, version) in &changes.written {
                // The error below names the folder only if something could be kept in it.
                let _ = set_aside.keep(&changes, path, version);
            }
            let kept = set_aside.used().map_or_else(String::new, |folder| {
                format!(" The files that arrived whole are in {}.", folder.display())
            });
            Err(SandboxError::new(
                format!(
                    "could not copy the changes to {} out: {cause}",
                    baseline.source().display()
                ),
                format!("It is as you left it.{kept}"),
            ))
        }
    }
}

pub(super) struct Applier<'a> {
    baseline: &'a Baseline,
    changes: &'a Changes,
    tree: Tree,
    /// Whom new entries are given to, when we are root.
    owner: Option<(u32, u32)>,
    drafter: Drafter,
    /// `None` if what is not applied stays where it is.
    set_aside: Option<SetAside>,
    /// The permissions that folders get at the end. Until then their owner can write to them.
    modes: BTreeMap<TreePath, u32>,
    report: Report,
    unapplied: BTreeMap<TreePath, Reason>,
}

type Outcome<T = ()> = std::result::Result<T, Reason>;

impl<'a> Applier<'a> {
    pub fn new(baseline: &'a Baseline, changes: &'a Changes, drafter: Drafter) -> io::Result<Self> {
        let tree = Tree::open(baseline.source(), baseline.is_folder())?;
        let top = tree.facts(&TreePath::default())?;
        let owner = top.map(|top| top.owner).filter(|_| geteuid().is_root());
        let (set_aside, modes, report, unapplied) = Default::default();
        Ok(Self { baseline, changes, tree, owner, drafter, set_aside, modes, report, unapplied })
    }

    /// Also returns all that was not applied. It can be run again if it is interrupted.
    pub fn apply(mut self) -> (Report, BTreeMap<TreePath, Reason>) {
        let changes = self.changes;
        // Removals come last, so that a moved file is never in neither place. Only what lies in
        // a folder that becomes a file or a link must go first.
        let (in_the_way, others): (Vec<_>, Vec<_>) =
            changes.removed.iter().rev().partition(|path| {
                let nearest = path.parents().find_map(|parent| changes.written.get(&parent));
                nearest.is_some_and(|version| !version.is_folder())
            });
        self.remove_all(in_the_way);

        let mut all_kept = changes.unread.is_empty();
        for (path, version) in &changes.written {
            let Err(mut reason) = self.write(path, version) else { continue };
            if let Some(set_aside) = &mut self.set_aside
                && let Err(cause) = set_aside.keep(changes, path, version)
            {
                (reason, all_kept) = (Reason::Lost(cause.to_string()), false);
            }
            self.note(path, reason);
        }
        for path in &changes.unread {
            self.note(
                path,
                Reason::Lost(
                    "it is unreadable, nested too deep, or has over 1 GiB of holes".into(),
                ),
            );
        }

        if all_kept {
            self.remove_all(others);
        } else {
            let reason =
                Reason::Failed("it was not removed, as a lost file may be its copy".into());
            others.into_iter().for_each(|path| self.note(path, reason.clone()));
        }
        for (path, mode) in std::mem::take(&mut self.modes).into_iter().rev() {
            if let Err(cause) = self.set_folder_mode(&path, mode) {
                self.note(&path, cause.into());
            }
        }
        let set_aside = self.set_aside.and_then(|folder| folder.used());
        (Report { set_aside, ..self.report }, self.unapplied)
    }

    fn write(&mut self, path: &TreePath, version: &Version) -> Outcome {
        let (before, new) = (self.baseline.entries.get(path), Some(&version.state));
        if version.is_folder() && before == new {
            return Ok(());
        }
        // The guest makes a mount point where another share covers this one.
        if self.baseline.hidden.contains(path) && version.is_bare() {
            return Ok(());
        }
        self.check_allowed(path, new)?;
        let facts = self.tree.facts(path)?;
        let now = facts.map(|facts| self.state(path, facts, before)).transpose()?;
        let now = now.as_ref();

        if let (true, Some(State::Folder { .. })) = (version.is_folder(), now) {
            let half_made = State::Folder { mode: version.attributes.mode | Mode::RWXU.bits() };
            if now == before || now != new && now == Some(&half_made) {
                self.modes.insert(path.clone(), version.attributes.mode);
                self.report.written += 1;
            }
            return Ok(());
        }
        let is_made = self.changes.content.matches(path, version, now);
        if !State::allows(before, now, version.is_folder()) {
            // It is no conflict if both made the same change, or the guest only touched the file.
            return if is_made || before == new { Ok(()) } else { Err(Reason::ChangedOnHost) };
        }
        if is_made && facts.is_some_and(|facts| facts.attributes == version.attributes) {
            return Ok(());
        }
        self.replace(path, version, facts)?;
        self.report.written += 1;
        if let State::Link { target } = &version.state
            && may_point_out(self.baseline.source(), path, target.as_path())
        {
            self.report.add_outward_link(path.as_path().into());
        }
        Ok(())
    }

    /// `seen` is the entry as it was when it was compared.
    fn replace(&mut self, path: &TreePath, version: &Version, seen: Option<Facts>) -> Outcome {
        let (folder, name) = self.locate_for_writing(path)?;
        // A file that is shared through its group stays so.
        let uid = self.owner.map_or(geteuid().as_raw(), |(uid, _)| uid);
        let shared = seen.filter(|_| !version.is_folder()).map(|facts| (uid, facts.owner.1));
        let draft = self
            .drafter
            .write(folder.as_fd(), &self.changes.content, path, version, shared.or(self.owner))
            .map_err(|cause| Reason::Failed(cause.to_string()))?;
        self.check_untouched(path, seen)?;
        match seen.map(|facts| facts.kind) {
            Some(FileType::Directory) => {
                unlinkat(&folder, &name, AtFlags::REMOVEDIR)?;
                self.modes.remove(path);
            }
            Some(_) if version.is_folder() => unlinkat(&folder, &name, AtFlags::empty())?,
            _ => {}
        }
        draft.rename(&name)?;
        if version.is_folder() {
            self.modes.insert(path.clone(), version.attributes.mode);
        }
        Ok(())
    }

    fn remove_all(&mut self, paths: Vec<&TreePath>) {
        for path in paths {
            if let Err(reason) = self.remove(path) {
                self.note(path, reason);
            }
        }
    }

    fn remove(&mut self, path: &TreePath) -> Outcome {
        // The guest can remove only what it was given.
        let Some(before) = self.baseline.entries.get(path) else { return Ok(()) };
        self.check_allowed(path, None)?;
        let facts = match self.tree.facts(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => None,
            // The link that takes its folder's place is there already.
            Err(_) if self.has_link_above(path) => None,
            facts => facts?,
        };
        let Some(facts) = facts else { return Ok(()) };
        if self.state(path, facts, Some(before))? != *before {
            return Err(Reason::ChangedOnHost);
        }
        let (folder, name) = self.locate_for_writing(path)?;
        self.check_untouched(path, Some(facts))?;
        let is_folder = facts.kind == FileType::Directory;
        unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        self.modes.remove(path);
        self.report.removed += 1;
        Ok(())
    }

    fn has_link_above(&self, path: &TreePath) -> bool {
        path.parents().any(|parent| match self.changes.written.get(&parent).map(|new| &new.state) {
            Some(State::Link { target }) => self.tree.link(&parent).is_ok_and(|now| now == *target),
            _ => false,
        })
    }

    /// `new` is `None` for a removal.
    fn check_allowed(&self, path: &TreePath, new: Option<&State>) -> Outcome {
        let is_folder = matches!(new, Some(State::Folder { .. }));
        let keeps_the_top = match self.baseline.is_folder() {
            true => is_folder || !path.is_top(),
            false => path.is_top() && matches!(new, Some(State::File { .. })),
        };
        // A link in the place of a folder above a hidden path would redirect it.
        let touches = |hidden: &TreePath| {
            path.may_be_within(hidden) || !is_folder && hidden.may_be_within(path)
        };
        if keeps_the_top && !self.baseline.hidden.iter().any(touches) {
            Ok(())
        } else {
            Err(Reason::Protected)
        }
    }

    /// Comparing and copying take a while, and the user may have saved the file since.
    fn check_untouched(&self, path: &TreePath, seen: Option<Facts>) -> Outcome {
        if self.tree.facts(path)? == seen { Ok(()) } else { Err(Reason::ChangedOnHost) }
    }

    fn state(&self, path: &TreePath, facts: Facts, before: Option<&State>) -> io::Result<State> {
        match self.modes.get(path).filter(|_| facts.is_folder()) {
            // One that we have opened up counts as it was.
            Some(&mode) => Ok(State::Folder { mode }),
            None => State::beside(before, &self.tree, path, facts),
        }
    }

    /// Opens up a read-only folder for the time being, as the guest must have done.
    fn locate_for_writing(&mut self, path: &TreePath) -> io::Result<(OwnedFd, OsString)> {
        let (folder, name) = self.tree.locate(path)?;
        let mode = fstat(&folder)?.st_mode & PERMISSIONS;
        if let Some(parent) = path.parent().filter(|_| mode & Mode::WUSR.bits() == 0) {
            self.set_folder_mode(&parent, mode | Mode::WUSR.bits())?;
            self.modes.entry(parent).or_insert(mode);
        }
        Ok((folder, name))
    }

    /// Leaves the setgid and sticky bits as the host has them.
    fn set_folder_mode(&self, path: &TreePath, mode: u32) -> io::Result<()> {
        let folder = self.tree.folder(path)?;
        let special = fstat(&folder)?.st_mode & !PERMISSIONS;
        Ok(fchmod(folder, Mode::from_raw_mode(special | mode))?)
    }

    fn note(&mut self, path: &TreePath, reason: Reason) {
        self.report.add_unapplied(path.as_path().into(), reason.clone());
        self.unapplied.insert(path.clone(), reason);
    }
}

/// Judged by its text alone. A `..` after a name counts, since that name may be a link.
pub(super) fn may_point_out(source: &Path, link: &TreePath, target: &Path) -> bool {
    let (target, depth) = match target.strip_prefix(source) {
        Ok(inside) => (inside, 0),
        Err(_) => (target, link.parents().count().saturating_sub(1)),
    };
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    let climbed = std::iter::from_fn(|| steps.next_if_eq(&Component::ParentDir)).count();
    climbed > depth || steps.any(|step| !matches!(step, Component::Normal(_)))
}
