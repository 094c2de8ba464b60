//! `stockade diff`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde_json::json;
use stockade_runtime::review::{Change, Patch, Patched, Pending, Review, Reviews};
use stockade_store::{Home, escape};

use super::Target;
use super::summary::{self, Folded};
use crate::failure::{Failure, Outcome};
use crate::output::{self, counted, say, shown};

const HEADER: Style = Style::new().bold();
const HUNK: Style = AnsiColor::Cyan.on_default();
const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();
const NOTE: Style = AnsiColor::Yellow.on_default().bold();
/// Longer names push their own line out, and not the others.
const MAX_COLUMN: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stockade diff
  stockade diff --stat my-run
  stockade diff -- src/main.rs
  stockade diff --list")]
pub struct DiffArgs {
    #[command(flatten)]
    target: Target,
    /// Print a line for each file, with its added and removed lines.
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    /// Also show build output and git's own files, one by one.
    #[arg(long, short)]
    all: bool,
    /// List the runs that have pending changes, in any workspace.
    #[arg(long, short, conflicts_with_all = ["name", "paths", "stat", "all"])]
    list: bool,
}

pub fn diff(DiffArgs { target, stat, json, all, list }: DiffArgs) -> Outcome {
    if list {
        return list_runs(json);
    }
    let Some((review, paths)) = target.open()? else {
        match json {
            true => output::line(json!({ "run": null, "changes": [], "unread": [] }))?,
            false => say("no changes are pending in this workspace"),
        }
        return Ok(ExitCode::SUCCESS);
    };
    let changes = review.select(&paths)?;
    let is_opened = |group: &Path| {
        let group = review.pending().workspace.join(group);
        all || paths.iter().any(|path: &PathBuf| path.starts_with(&group))
    };
    let folded = Folded::new(&changes, is_opened);
    match (json, stat) {
        (true, _) => output::json(&to_json(&review, &folded))?,
        (_, true) => Screen::new().finish(|screen| screen.stat(&review, &folded))?,
        _ => show(&review, &folded)?,
    }
    if review.pending().running && !json {
        say(format_args!("{} is still running", review.pending().name));
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn show(review: &Review, folded: &Folded<'_>) -> Result<(), Failure> {
    Screen::new().finish(|screen| {
        folded.single.iter().try_for_each(|change| screen.patch(change, &review.patch(change)))
    })?;
    let groups = folded.group_lines(review);
    if !groups.is_empty() {
        say(format_args!("not shown without --all:\n  {}", groups.join("\n  ")));
    }
    summary::unread_lines(review).into_iter().for_each(say);
    Ok(())
}

fn to_json(review: &Review, folded: &Folded<'_>) -> serde_json::Value {
    let single = folded.single.iter().map(|&change| (change, Some(review.patch(change))));
    let all = single.chain(folded.groups.values().flatten().map(|&change| (change, None)));
    let changes: Vec<_> =
        all.map(|(change, patch)| Patched { change: change.clone(), patch }).collect();
    let unread: Vec<_> = review.unread().into_iter().map(Path::to_string_lossy).collect();
    json!({ "run": review.pending(), "changes": changes, "unread": unread })
}

fn list_runs(json: bool) -> Outcome {
    let home = Home::discover().map_err(Failure::check)?;
    let runs = Reviews::new(&home).list().into_iter();
    let runs: Vec<Pending> = runs.filter_map(|run| run.map_err(say).ok()).collect();
    let row = |run: &Pending| {
        let started = output::local_time(run.started);
        let state = if run.running { "running" } else { "ended" };
        [escape(&run.name), escape(&run.id), state.into(), started, shown(&run.workspace)]
    };
    if json {
        output::json(&json!(runs))?;
    } else if runs.is_empty() {
        say("no changes are pending");
    } else {
        let header = ["NAME", "ID", "STATE", "STARTED", "WORKSPACE"];
        output::listing(header, runs.iter().map(row))?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Screen {
    out: BufWriter<io::StdoutLock<'static>>,
    is_coloured: bool,
    /// Otherwise it is for a program, which needs the very bytes.
    is_for_reading: bool,
}

impl Screen {
    fn new() -> Self {
        let out = io::stdout();
        let is_coloured = AutoStream::choice(&out) != ColorChoice::Never;
        Self {
            is_for_reading: is_coloured || out.is_terminal(),
            is_coloured,
            out: BufWriter::new(out.lock()),
        }
    }

    fn finish(mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), Failure> {
        output::written(write(&mut self).and_then(|()| self.out.flush()))
    }

    fn patch(&mut self, change: &Change, patch: &Patch) -> io::Result<()> {
        // Tools that read patches pass over such a line.
        if change.flag.is_some() || change.conflict || change.points_out {
            writeln!(
                self.out,
                "{}",
                self.painted(NOTE, &format!("# {}", summary::change_line(change)))
            )?;
        }
        if !self.is_for_reading {
            return self.out.write_all(&patch.text);
        }
        let mut is_in_hunk = false;
        for line in String::from_utf8_lossy(&patch.text).split_terminator('\n') {
            is_in_hunk =
                line.starts_with("@@") || is_in_hunk && line.starts_with([' ', '+', '-', '\\']);
            let (style, line) = match line.as_bytes() {
                _ if !is_in_hunk => (HEADER, line.into()),
                [b'@', ..] => (HUNK, line.into()),
                [b'+', ..] => (ADDED, escape_code(line)),
                [b'-', ..] => (REMOVED, escape_code(line)),
                _ => (Style::new(), escape_code(line)),
            };
            writeln!(self.out, "{}", self.painted(style, &line))?;
        }
        Ok(())
    }

    fn stat(&mut self, review: &Review, folded: &Folded<'_>) -> io::Result<()> {
        let titles: Vec<_> = folded.single.iter().map(|change| summary::title(change)).collect();
        let width = titles.iter().map(|it| it.chars().count()).max().unwrap_or(0).min(MAX_COLUMN);
        let (mut added, mut removed) = (0, 0);
        for (change, title) in folded.single.iter().zip(titles) {
            let patch = review.patch(change);
            (added, removed) = (added + patch.added, removed + patch.removed);
            let counts = if patch.binary {
                "binary".into()
            } else {
                self.counts(patch.added, patch.removed)
            };
            let notes = summary::notes(change);
            let notes =
                if notes.is_empty() { notes } else { self.painted(NOTE, &format!("  {notes}")) };
            writeln!(self.out, "{title:width$} | {counts}{notes}")?;
        }
        for line in folded.group_lines(review).into_iter().chain(summary::unread_lines(review)) {
            writeln!(self.out, "{line}")?;
        }
        let count = folded.single.len() + folded.groups.values().map(Vec::len).sum::<usize>();
        writeln!(self.out, "{}, {}", counted(count, "change"), self.counts(added, removed))
    }

    fn counts(&self, added: usize, removed: usize) -> String {
        let added = self.painted(ADDED, &format!("+{added}"));
        format!("{added} {}", self.painted(REMOVED, &format!("-{removed}")))
    }

    fn painted(&self, style: Style, text: &str) -> String {
        if self.is_coloured { format!("{style}{text}{style:#}") } else { text.into() }
    }
}

/// Tabs and backslashes are everyday characters in code, and harmless.
fn escape_code(line: &str) -> String {
    let part = |part: &str| {
        let text = part.trim_end_matches(['\t', '\\']);
        escape(text) + &part[text.len()..]
    };
    line.split_inclusive(['\t', '\\']).map(part).collect()
}
