//! What each MCP server said about itself on first use: one JSON file for each server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Event, Home, Kind, StorageError, Verdict, audit, files};

const VERSION: u32 = 1;
/// For one server, and as many again that were added later.
pub const MAX_PINS: usize = 1024;

/// One server's file. `server` has no slash and starts with no dot.
#[derive(Clone)]
pub struct PinFile {
    home: Home,
    server: String,
    path: PathBuf,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins {
    /// For people to know the server by. It holds no secret.
    pub command: Vec<String>,
    /// The sorts of item, such as `tool`, whose first use is over.
    pub listed: BTreeSet<String>,
    /// By sort and name, as in `tool:git_log`.
    pub pinned: BTreeMap<String, Definition>,
    /// What was last seen in place of a pin, or with none.
    pub changed: BTreeMap<String, Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub digest: String,
    /// For review, with secrets masked. It is the server's: escape it.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has just been pinned.
    First,
    Same,
    Changed,
    Added,
}

impl PinFile {
    pub fn new(home: &Home, server: &str) -> Self {
        let path = folder(home).join(format!("{server}.json"));
        Self { home: home.clone(), server: server.into(), path }
    }

    /// Sorted by server.
    pub fn all(home: &Home) -> Result<Vec<Self>, StorageError> {
        let entries = files::unless_missing(fs::read_dir(folder(home)));
        let entries = entries.map_err(StorageError::file("read", &folder(home)))?;
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let servers = names.filter_map(|name| Some(name.to_str()?.strip_suffix(".json")?.into()));
        let servers: BTreeSet<String> = servers.collect();
        Ok(servers.iter().map(|server| Self::new(home, server)).collect())
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// Empty for a server that has not been used.
    pub fn read(&self) -> Result<Pins, StorageError> {
        let Some(contents) = files::read_versioned(&self.path, VERSION)? else {
            return Ok(Pins::default());
        };
        let pins =
            files::version_of(&contents).and_then(|_| serde_json::from_slice(&contents).ok());
        // Starting afresh would take whatever the server says next on trust.
        pins.ok_or_else(|| StorageError::Malformed {
            path: self.path.clone(),
            expected: "a server's pins (`stockade mcp forget` drops them)",
        })
    }

    /// Other processes wait meanwhile. The file is written only if `change` made a difference.
    pub fn update<T>(&self, change: impl FnOnce(&mut Pins) -> T) -> Result<T, StorageError> {
        let _lock = files::lock_for_setup(&self.path)?;
        let before = self.read()?;
        let mut pins = before.clone();
        let outcome = change(&mut pins);
        if pins != before {
            let mut stored = serde_json::json!(pins);
            stored["version"] = VERSION.into();
            files::write_durably(&self.path, format!("{stored}\n").as_bytes())?;
        }
        Ok(outcome)
    }

    /// Pins exactly what was reviewed, whatever the server has said since.
    pub fn accept(&self, reviewed: &BTreeMap<String, Definition>) -> Result<(), audit::AuditError> {
        self.record(
            self.event("pins.accept").detail("items", Vec::from_iter(reviewed.keys().cloned())),
        )?;
        Ok(self.update(|pins| {
            pins.changed.retain(|item, seen| reviewed.get(item) != Some(seen));
            pins.pinned.extend(reviewed.clone());
        })?)
    }

    /// The server's next use is then its first.
    pub fn forget(&self) -> Result<(), audit::AuditError> {
        self.record(self.event("pins.forget"))?;
        let _lock = files::lock_for_setup(&self.path)?;
        Ok(fs::remove_file(&self.path).map_err(StorageError::file("remove", &self.path))?)
    }

    fn event(&self, rule: &str) -> Event {
        Event::new(Kind::Mcp, Verdict::Allow, rule).detail("server", &*self.server)
    }

    fn record(&self, event: Event) -> Result<(), audit::AuditError> {
        audit::record_operator_action(&self.home, event)
    }
}

impl Pins {
    pub fn compare(&mut self, item: &str, seen: Definition, is_first_use: bool) -> Standing {
        let standing = match self.pinned.get(item) {
            Some(pinned) if pinned.digest == seen.digest => Standing::Same,
            Some(_) => Standing::Changed,
            None if is_first_use && self.pinned.len() < MAX_PINS => Standing::First,
            None => Standing::Added,
        };
        self.changed.remove(item);
        match standing {
            Standing::First => _ = self.pinned.insert(item.into(), seen),
            // It is kept even when there is no room, or its pin would still vouch for it.
            Standing::Changed => _ = self.changed.insert(item.into(), seen),
            Standing::Added if self.changed.len() < MAX_PINS => {
                self.changed.insert(item.into(), seen);
            }
            _ => {}
        }
        standing
    }

    /// Whether the item is pinned, and was last seen as it is pinned.
    pub fn vouches_for(&self, item: &str) -> bool {
        self.pinned.contains_key(item) && !self.changed.contains_key(item)
    }
}

fn folder(home: &Home) -> PathBuf {
    home.state_dir().join("mcp")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = include_str!("../tests/fixtures/v1/mcp/notes.json");

    fn stored(text: &str) -> (tempfile::TempDir, PinFile) {
        let state = tempfile::tempdir().unwrap();
        let home = Home::at(state.path()).unwrap();
        fs::create_dir(folder(&home)).unwrap();
        fs::write(folder(&home).join("notes.json"), text).unwrap();
        (state, PinFile::all(&home).unwrap().remove(0))
    }

    fn definition(digest: &str) -> Definition {
        Definition { digest: digest.into(), text: String::new() }
    }

    #[test]
    fn version_1_opens_and_only_what_was_reviewed_is_accepted() {
        let (_state, file) = stored(V1);
        let reviewed = file.read().unwrap().changed;
        assert_eq!(Vec::from_iter(reviewed.keys()), ["tool:add"]);
        file.update(|pins| pins.compare("tool:add", definition("later"), false)).unwrap();
        file.accept(&reviewed).unwrap();
        let mut pins = file.read().unwrap();
        assert!(!pins.vouches_for("tool:add"));
        assert_eq!(pins.compare("tool:add", reviewed["tool:add"].clone(), false), Standing::Same);
        assert!(pins.vouches_for("tool:add"));
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_untouched() {
        for (text, message) in [(r#"{"version":2}"#, "upgrade"), (&V1[..40], "damaged")] {
            let (_state, file) = stored(text);
            let error = file.update(|pins| pins.listed.insert("tool".into())).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
            assert_eq!(fs::read_to_string(&file.path).unwrap(), text);
        }
    }

    #[test]
    fn endless_new_names_take_bounded_room() {
        let mut pins = Pins::default();
        (0..3 * MAX_PINS).for_each(|n| _ = pins.compare(&n.to_string(), definition("d"), true));
        assert_eq!((pins.pinned.len(), pins.changed.len()), (MAX_PINS, MAX_PINS));
    }

    #[test]
    fn a_flood_of_new_names_does_not_hide_a_change() {
        let mut pins = Pins::default();
        pins.compare("tool:add", definition("first"), true);
        (0..MAX_PINS).for_each(|n| _ = pins.compare(&n.to_string(), definition("d"), false));
        assert_eq!(pins.compare("tool:add", definition("later"), false), Standing::Changed);
        assert!(!pins.vouches_for("tool:add"));
    }
}
