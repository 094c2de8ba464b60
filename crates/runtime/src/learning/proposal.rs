//! The policy that a learning run turned out to need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use stockade_policy::{Attempt, Destination, Draft, Flags, Host, Policy, Proposed, propose};
use stockade_store::{Home, escape};

use super::document::Document;
use super::history::History;
use crate::RuntimeError;
use crate::policy_files::DEFAULT_FILE;
use crate::policy_source::{Part, PolicySource, Text};

mod saving;

/// The run's own policy and flags, less learning, plus entries for what those did not allow.
pub struct Proposal {
    pub text: String,
    /// The file that it would become: the run's own, or else `stockade.toml`.
    pub target: std::path::PathBuf,
    /// What that file held at the launch.
    before: Option<String>,
    name: String,
    /// It has paths that start at the target's folder.
    is_relative: bool,
}

impl Proposal {
    pub(crate) fn learn(
        home: &Home,
        source: &PolicySource,
        name: &str,
        id: &str,
    ) -> Result<Self, RuntimeError> {
        let history = History::read(home, id)?;
        let before = source.file.as_ref().map(|file| file.text.clone());
        let target = match &source.file {
            Some(file) => file.path.clone().into(),
            None => Path::new(&source.folder).join(DEFAULT_FILE),
        };
        let fresh =
            format!("# Proposed by `stockade run --learn`, from the run {name}.\nversion = 1\n");
        let mut document = Document::parse(before.as_deref().unwrap_or(&fresh))?;
        document.remove("network", "learn");
        let mut notes = add_flags(&mut document, source)?;
        keep_allow_flags(&mut document, source, &history)?;
        let base = compile(source, &document.text(), &target)?;
        notes.extend(add_entries(&mut document, &history, &base));

        let mut text = document.text();
        if !notes.is_empty() {
            text += &format!("\n# Left out after the run {name}:\n");
            text.extend(notes.iter().take(MAX_NOTES).map(|note| format!("#   {}\n", escape(note))));
        }
        if notes.len() > MAX_NOTES {
            text += &format!("#   and more: stockade audit --sandbox {name}\n");
        }
        let elsewhere = compile(source, &text, &home.state_dir().join(DEFAULT_FILE));
        let here = compile(source, &text, &target)?;
        let is_relative = !elsewhere.is_ok_and(|policy| policy == here);
        Ok(Self { text, target, before, name: name.into(), is_relative })
    }

    /// The whole text for a new file, and else the lines that change.
    pub fn changes(&self) -> String {
        let Some(before) = &self.before else { return self.text.clone() };
        let before = before.replace("\r\n", "\n");
        let diff = similar::TextDiff::from_lines(before.as_str(), self.text.as_str());
        diff.unified_diff().context_radius(0).missing_newline_hint(false).to_string()
    }

    pub fn replaces_a_file(&self) -> bool {
        self.before.is_some()
    }
}

fn compile(source: &PolicySource, text: &str, path: &Path) -> Result<Policy, RuntimeError> {
    let file = Some(Text { path: path.into(), text: text.into(), part: Part::Policy });
    let source = PolicySource { file, flags: Flags::default(), ..source.clone() };
    Ok(source.compile().map_err(RuntimeError::part)?.policy)
}

/// Writes each flag as its key, and gives notes on what it leaves out.
fn add_flags(document: &mut Document, source: &PolicySource) -> Result<Vec<String>, RuntimeError> {
    let mut notes = Vec::new();
    for (table, key, value) in source.flags.settings() {
        match value {
            _ if NOT_COPIED.contains(&key) => {}
            serde_json::Value::Array(items) => {
                let items = items.iter().filter_map(|item| item.as_str());
                items.for_each(|item| document.push(table, key, item, None));
            }
            serde_json::Value::String(text) => document.set(table, key, text),
            _ => document.set(table, key, true),
        }
    }
    for (key, is_set) in [("reads", source.flags.trace_reads), ("capture", source.flags.capture)] {
        if is_set {
            document.set("audit", key, true);
        }
    }
    // Paths are written in full, since a flag's start at another folder than a file's.
    let mut draft = Draft::default();
    draft.apply_flags(&source.flags, source.folder.as_ref()).map_err(RuntimeError::part)?;
    let settings = draft.sandbox();
    if let Some(workspace) = &settings.workspace {
        document.set("sandbox", "workspace", workspace.to_string_lossy().into_owned());
    }
    for mount in &settings.mounts {
        let target = (mount.target != mount.source).then(|| format!(":{}", mount.target.display()));
        let mode = if mount.writable { ":rw" } else { "" };
        let entry = format!("{}{}{mode}", mount.source.display(), target.unwrap_or_default());
        document.push("sandbox", "mounts", &entry, None);
    }
    settings.tools.iter().for_each(|tool| document.push("sandbox", "tools", tool, None));
    for setting in &settings.env {
        let name = &setting.name;
        match &setting.value {
            Some(value) if !may_be_secret(name, value) => {
                document.push("sandbox", "env", &format!("{name}={value}"), None);
                continue;
            }
            Some(_) => notes.push(format!("the value of {name}, which may be a secret: export it")),
            None => {}
        }
        document.push("sandbox", "env", name, None);
    }
    for (env, hosts) in source.flags.secrets.iter().filter_map(|flag| flag.split_once('@')) {
        document.add_secret(env.trim(), hosts);
    }
    Ok(notes)
}

/// A policy gets committed, so this errs towards leaving a value out.
fn may_be_secret(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let mut words = value.split(|character: char| !character.is_ascii_alphanumeric());
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || (value.contains("://") && value.contains(['@', '?']))
        || words.any(|word| word.len() >= MIN_KEY_CHARS)
}

/// Other entries of `--allow` are learned afresh, and so are narrowed to what was used.
fn keep_allow_flags(
    document: &mut Document,
    source: &PolicySource,
    history: &History,
) -> Result<(), RuntimeError> {
    for entry in &source.flags.allow {
        let flags = Flags { allow: vec![entry.clone()], ..Flags::default() };
        let alone = PolicySource { file: None, flags, ..source.clone() };
        let alone = alone.compile().map_err(RuntimeError::part)?.policy;
        let is_used = || {
            history.judged.keys().any(|it| it.is_allowed && alone.replay(&it.attempt, None).is_ok())
        };
        if alone.network.allows_packages() && is_used() {
            document.push("network", "allow", entry, Some("Your own registries, for reading"));
        } else if alone.network.allow_rules().iter().any(|rule| rule.pattern.opens_restricted())
            && !alone.network.allows_packages()
        {
            document.push("network", "allow", entry, Some("Private addresses, from --allow"));
        }
    }
    Ok(())
}

/// Allows what went through and `base` would refuse. Gives notes on the rest.
fn add_entries(document: &mut Document, history: &History, base: &Policy) -> Vec<String> {
    let mut needed: BTreeMap<Host, Vec<(&Attempt, u64)>> = BTreeMap::new();
    let (mut looked_up, mut reached) = (BTreeSet::new(), BTreeSet::new());
    for (judged, count) in history.judged.iter().filter(|(judged, _)| judged.is_allowed) {
        let (attempt, host) = (&judged.attempt, judged.attempt.host());
        let is_new = base.replay(attempt, None).is_err();
        let Some(to) = attempt.destination() else {
            looked_up.extend(is_new.then_some(host));
            continue;
        };
        let trouble = history.troubles.get(&(host.clone(), Some(to.port)));
        let leads_nowhere = trouble.is_some_and(|rule| rule == "origin-unresolved");
        if is_new && !leads_nowhere && history.refused_dial(judged).is_none() {
            needed.entry(host.clone()).or_default().push((attempt, *count));
        }
        reached.insert(host);
    }

    let mut notes = Vec::new();
    if needed.len() > MAX_HOSTS {
        notes.push(format!("{} hosts beyond the first {MAX_HOSTS}", needed.len() - MAX_HOSTS));
    }
    if history.unreadable > 0 {
        notes.push(format!("{} events that the log does not spell out", history.unreadable));
    }
    for (host, attempts) in needed.iter().take(MAX_HOSTS) {
        match propose(host, attempts) {
            Some(entries) => entries.iter().for_each(|proposed| {
                document.push("network", "allow", &proposed.entry, Some(&usage(proposed)));
            }),
            None => notes.push(format!("{host}: no entry can name it")),
        }
    }
    for ((host, port), rule) in &history.troubles {
        reached.insert(host.clone());
        let place = port.map(|port| Destination { host: host.clone(), port }.to_string());
        notes.extend(
            advice(rule).map(|advice| format!("{}: {advice}", place.unwrap_or(host.to_string()))),
        );
    }
    let only_looked_up = looked_up.difference(&reached);
    notes.extend(only_looked_up.map(|host| format!("{host}: looked up, but never connected to")));
    notes
}

fn usage(Proposed { requests, connections, .. }: &Proposed) -> String {
    let counts = [(requests, "request"), (connections, "uninspected connection")].into_iter();
    let counts = counts.filter(|(count, _)| **count > 0);
    let parts =
        counts.map(|(count, noun)| format!("{count} {noun}{}", if *count == 1 { "" } else { "s" }));
    let text = parts.collect::<Vec<_>>().join(", ");
    if text.is_empty() { "A connection that carried nothing".into() } else { text }
}

/// `None` for trouble that no policy would change.
fn advice(rule: &str) -> Option<String> {
    Some(match rule {
        "origin-unreachable" | "origin-failed" | "upstream-proxy" => return None,
        "origin-unresolved" => "the name does not resolve".into(),
        "restricted-address" => "refused, as a private address needs an entry of its own".into(),
        "guest-tls" => "the client did not trust the gateway; it may need `passthrough`".into(),
        other => format!("refused even while learning ({other})"),
    })
}

/// These belong to one run, or are written in another form.
const NOT_COPIED: [&str; 8] =
    ["name", "continue", "apply", "learn", "allow", "mounts", "tools", "env"];
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];
/// Longer than the words in paths and settings.
const MIN_KEY_CHARS: usize = 16;
/// More than anyone reviews.
const MAX_HOSTS: usize = 300;
const MAX_NOTES: usize = 30;
