//! A few lines on what a run changed, and on what came of applying it.

use std::collections::BTreeMap;
use std::path::Path;

use stockade_runtime::review::{ApplyReport, Change, Kind, Left, Review, Status};
use stockade_store::escape;

use crate::output::{counted, shown};

/// Of each list. `stockade diff --stat` has the rest.
const MAX_LINES: usize = 20;
const MAX_COMMITS: usize = 5;
const MAX_SUBJECT_CHARACTERS: usize = 72;

/// Changes as they are shown: one by one, or folded by folder.
pub struct Folded<'a> {
    pub single: Vec<&'a Change>,
    pub groups: BTreeMap<&'a Path, Vec<&'a Change>>,
}

impl<'a> Folded<'a> {
    /// A flagged change is never folded.
    pub fn new(changes: &'a [Change], is_opened: impl Fn(&Path) -> bool) -> Self {
        let mut folded = Self { single: Vec::new(), groups: BTreeMap::new() };
        for change in changes {
            match change.group.as_deref().filter(|group| change.flag.is_none() && !is_opened(group))
            {
                Some(group) => folded.groups.entry(group).or_default().push(change),
                None => folded.single.push(change),
            }
        }
        folded
    }

    pub fn group_lines(&self, review: &Review) -> Vec<String> {
        let line = |(group, changes): (&&Path, &Vec<&Change>)| {
            let what = match group.ends_with(".git") {
                true if changes.iter().any(|change| change.removed_repository().is_some()) => {
                    "flagged: the repository is deleted".into()
                }
                true => commits(&review.commits(group)),
                false => "build output".into(),
            };
            let conflicts = match changes.iter().filter(|change| change.conflict).count() {
                0 => String::new(),
                count => format!("; {}", counted(count, "conflict")),
            };
            let deleted = match changes.iter().filter(|it| it.status == Status::Deleted).count() {
                0 => String::new(),
                count => format!("; {count} deleted"),
            };
            format!(
                "* {}/  ({}: {what}{deleted}{conflicts})",
                shown(group),
                counted(changes.len(), "file")
            )
        };
        self.groups.iter().map(line).collect()
    }
}

pub fn of_changes(review: &Review, changes: &[Change]) -> String {
    let (run, folded) = (review.pending(), Folded::new(changes, |_| false));
    let (noted, plain): (Vec<&Change>, Vec<_>) =
        folded.single.iter().partition(|change| change.flag.is_some() || change.conflict);
    let mut lines = vec![format!(
        "{} made {} in {}",
        run.name,
        counted(changes.len(), "change"),
        shown(&run.workspace)
    )];
    lines.extend(capped(plain.into_iter().map(change_line).collect()));
    lines.extend(capped(folded.group_lines(review)));
    lines.extend(capped(noted.into_iter().map(change_line).collect()));
    lines.extend(unread_lines(review));
    lines.join("\n  ")
}

pub fn of_applying(review: &Review, applied: &ApplyReport) -> String {
    let run = review.pending();
    let (flagged, failed): (Vec<&Left>, Vec<_>) = applied.left.iter().partition(|it| it.flagged);
    let listed = |left: &[&Left], label| {
        capped(
            left.iter()
                .map(|it| format!("{label} {}: {}", shown(&it.path), escape(&it.reason)))
                .collect(),
        )
    };
    let mut lines = vec![format!(
        "applied {} to {}",
        counted(applied.applied, "change"),
        shown(&run.workspace)
    )];
    let link =
        |path: &String| format!("the new link {} may point out of the workspace", escape(path));
    lines.extend(capped(applied.outward_links.iter().map(link).collect()));
    lines.extend(listed(&failed, "not applied:"));
    if let Some(files) = review.files().filter(|_| !failed.is_empty()) {
        lines
            .push(format!("your versions are untouched, and the agent's are in {}", shown(&files)));
    }
    lines.extend(listed(&flagged, "flagged:"));
    if !flagged.is_empty() {
        lines
            .push(format!("read each, then apply it by name: stockade apply {} -- PATH", run.name));
    }
    lines.extend(unread_lines(review));
    if review.files().is_some() {
        lines.push(format!(
            "the rest is pending: stockade diff {0}, or stockade discard {0}",
            run.name
        ));
    }
    lines.join("\n  ")
}

pub fn unread_lines(review: &Review) -> Vec<String> {
    let line = |path| {
        format!("! {}  (cannot be applied: unreadable, too deep or mostly holes)", shown(path))
    };
    capped(review.unread().into_iter().map(line).collect())
}

pub fn change_line(change: &Change) -> String {
    let notes = notes(change);
    let notes = if notes.is_empty() { notes } else { format!("  ({notes})") };
    format!("{}{notes}", title(change))
}

pub fn title(change: &Change) -> String {
    let letter = match change.status {
        Status::Added => 'A',
        Status::Modified => 'M',
        Status::Deleted => 'D',
        Status::Renamed => 'R',
    };
    let from = change.from.as_deref().map_or(String::new(), |from| format!("{} -> ", shown(from)));
    let slash = if change.kind == Kind::Folder { "/" } else { "" };
    format!("{letter} {from}{}{slash}", shown(&change.path))
}

pub fn notes(change: &Change) -> String {
    let modes = change.old_mode.zip(change.mode).filter(|_| change.old_kind == Some(change.kind));
    let notes = [
        modes.filter(|(old, new)| old != new).map(|(old, new)| format!("mode {old:o} to {new:o}")),
        change.points_out.then(|| "a link that may point out of the workspace".into()),
        change.flag.map(|reason| format!("flagged: {reason}")),
        change.conflict.then(|| "conflict: you changed it too".into()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn commits(subjects: &[String]) -> String {
    if subjects.is_empty() {
        return "git's own data".into();
    }
    let short = |subject: &String| {
        format!("\"{}\"", escape(&subject.chars().take(MAX_SUBJECT_CHARACTERS).collect::<String>()))
    };
    let listed: Vec<_> = subjects.iter().take(MAX_COMMITS).map(short).collect();
    format!("{}, {}", counted(subjects.len(), "commit"), listed.join(", "))
}

fn capped(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES - 1).len();
        lines.push(format!("and {more} more"));
    }
    lines
}
