//! A review's changes as a list.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use serde::{Serialize, Serializer};
use stockade_sandbox::transfer::{ChangeSet, Item, Kind, Shape};

use super::flags::Flags;
use super::folding::Folding;
use super::patch::MAX_SHOWN_BYTES;
use super::roles::Roles;
use super::{Review, lossy, lossy_option};

/// Paths are relative to the workspace, and the agent chose them: escape them for a terminal.
#[derive(Debug, Clone, Serialize)]
pub struct Change {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub status: Status,
    /// Where it was before it was renamed.
    #[serde(serialize_with = "lossy_option")]
    pub from: Option<PathBuf>,
    pub kind: Kind,
    pub old_kind: Option<Kind>,
    #[serde(serialize_with = "octal")]
    pub mode: Option<u32>,
    #[serde(serialize_with = "octal")]
    pub old_mode: Option<u32>,
    pub size: Option<u64>,
    /// The user has changed it too, so it will not be applied.
    pub conflict: bool,
    /// Why it is applied only when named.
    pub flag: Option<&'static str>,
    /// The folder of build output, or the `.git`, that it is folded into.
    #[serde(serialize_with = "lossy_option")]
    pub group: Option<PathBuf>,
    /// It is a link that may lead out of the workspace.
    pub points_out: bool,
    /// It is deleted, and its content has gone to this file, which is flagged or in conflict.
    #[serde(skip)]
    pub moved_to: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Modified,
    Deleted,
    Renamed,
}

impl Review {
    /// In the order of their paths.
    pub fn changes(&self) -> Vec<Change> {
        let Some(set) = &self.set else { return Vec::new() };
        let items = set.items();
        let folding = Folding::new(set);
        let groups: Vec<_> = items.iter().map(|item| folding.group(&item.path)).collect();
        let unfolded =
            items.iter().zip(&groups).map(|(item, group)| group.as_ref().unwrap_or(&item.path));
        let roles = Roles::new(set, &self.pending, unfolded.map(PathBuf::as_path));
        let flags = Flags::new(set, &self.pending.workspace, roles);
        let describe = |(item, group): (&Item, Option<PathBuf>)| {
            Change::new(item, flags.reason(item, group.as_deref()), group)
        };
        with_renames(set, &items, items.iter().zip(groups).map(describe).collect())
    }

    /// The subjects of the commits that the agent made in the repository with this `.git`.
    pub fn commits(&self, git_folder: &Path) -> Vec<String> {
        let log = git_folder.join("logs/HEAD");
        let Some(set) = self.set.as_ref().filter(|set| set.has(&log)) else { return Vec::new() };
        let [old, new] = [set.read_old(&log, MAX_SHOWN_BYTES), set.read_new(&log, MAX_SHOWN_BYTES)]
            .map(|bytes| String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned());
        let old: HashSet<_> = old.lines().collect();
        let subject = |line: &str| {
            let (action, subject) = line.split_once('\t')?.1.split_once(": ")?;
            action.starts_with("commit").then(|| subject.to_owned())
        };
        new.lines().filter(|line| !old.contains(line)).filter_map(subject).collect()
    }
}

impl Change {
    fn new(item: &Item, flag: Option<&'static str>, group: Option<PathBuf>) -> Self {
        let Item { path, before, after, conflict, points_out } = item.clone();
        Self {
            status: match (before, after) {
                (_, None) => Status::Deleted,
                (None, _) => Status::Added,
                _ => Status::Modified,
            },
            from: None,
            kind: after.or(before).map_or(Kind::File, |shape| shape.kind),
            old_kind: before.map(|shape| shape.kind),
            mode: after.map(|shape| shape.mode),
            old_mode: before.map(|shape| shape.mode),
            size: after.map(|shape| shape.size),
            path,
            conflict,
            flag,
            group,
            points_out,
            moved_to: None,
        }
    }

    /// Both of them, for a rename.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.path].into_iter().chain(&self.from).map(PathBuf::as_path)
    }

    /// The `.git` that goes with this change, if it removes a repository.
    pub fn removed_repository(&self) -> Option<&Path> {
        let git = self.group.as_deref().filter(|group| group.ends_with(".git"))?;
        (self.status == Status::Deleted && self.path == git.join("HEAD")).then_some(git)
    }

    /// Whether a plain `apply` would pass over it.
    fn waits(&self) -> bool {
        self.conflict || self.flag.is_some()
    }

    pub fn is_within(&self, folder: &Path) -> bool {
        self.paths().any(|path| path.starts_with(folder))
    }
}

/// Joins each added file with a deleted one that has the same content.
fn with_renames(set: &ChangeSet, items: &[Item], mut changes: Vec<Change>) -> Vec<Change> {
    let candidates = |status, shape: fn(&Item) -> Option<Shape>| -> Vec<(usize, u64)> {
        let is_plain = |change: &Change| {
            (change.kind == Kind::File && change.status == status)
                && (status != Status::Deleted || !change.waits())
                && change.group.is_none()
        };
        let plain = changes.iter().enumerate().filter(|(_, change)| is_plain(change));
        plain
            .filter_map(|(at, _)| Some((at, shape(&items[at])?.size)))
            .filter(|(_, size)| *size > 0)
            .collect()
    };
    let deleted = candidates(Status::Deleted, |item| item.before);
    let mut added = candidates(Status::Added, |item| item.after);
    let replaced = candidates(Status::Modified, |item| item.after);
    added.extend(replaced.into_iter().filter(|(at, _)| changes[*at].waits()));
    added.sort_by_key(|(at, _)| changes[*at].waits());
    let [deleted_sizes, added_sizes] =
        [&deleted, &added].map(|list| list.iter().map(|(_, size)| *size).collect::<HashSet<_>>());
    let hash = |bytes: Option<Vec<u8>>| Some(digest(&SHA256, &bytes?).as_ref().to_vec());

    let mut sources: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, _) in deleted.into_iter().rev().filter(|(_, size)| added_sizes.contains(size)) {
        if let Some(hash) = hash(set.read_old(&items[at].path, MAX_SHOWN_BYTES)) {
            sources.entry(hash).or_default().push(at);
        }
    }
    let mut joined = HashSet::new();
    for (at, _) in added.into_iter().filter(|(_, size)| deleted_sizes.contains(size)) {
        let hash = hash(set.read_new(&items[at].path, MAX_SHOWN_BYTES));
        if let Some(source) = hash.and_then(|hash| sources.get_mut(&hash)?.pop()) {
            if changes[at].waits() {
                // They stay apart, so that the diff shows what the flagged file would hold.
                changes[source].moved_to = Some(changes[at].path.clone());
                continue;
            }
            let Change { path, old_kind, old_mode, .. } = changes[source].clone();
            let (status, from) = (Status::Renamed, Some(path));
            changes[at] = Change { status, from, old_kind, old_mode, ..changes[at].clone() };
            joined.insert(source);
        }
    }
    let kept = changes.into_iter().enumerate().filter(|(at, _)| !joined.contains(at));
    kept.map(|(_, change)| change).collect()
}

fn octal<S: Serializer>(mode: &Option<u32>, to: S) -> Result<S::Ok, S::Error> {
    mode.map(|mode| format!("{mode:03o}")).serialize(to)
}
