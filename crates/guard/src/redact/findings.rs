//! What was found in a request, in a form that is safe to log.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use stockade_policy::RedactAction;

use super::map::Issued;
use crate::detect::DataType;
use crate::known::Match;

/// For each action. Further known secrets are counted without their origin.
const MAX_GROUPS: usize = 64;
const MAX_COUNTED_VALUES: usize = 50_000;
const MAX_LISTED_PLACEHOLDERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Dns,
    Url,
    Header,
    /// A header or query parameter that logs the client in.
    Credential,
    Body,
    WebSocket,
}

/// Where a known secret came from, and how it was spelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub source: String,
    pub name: String,
    pub form: &'static str,
}

/// Values of one type and origin that met the same fate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub action: RedactAction,
    pub place: Place,
    pub kind: DataType,
    pub is_known: bool,
    pub origin: Option<Origin>,
    /// Distinct values.
    pub count: usize,
    /// Those of them that have never been replaced before.
    pub new: usize,
    /// The first few.
    pub placeholders: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What could not be read, such as "a git pack".
    pub not_inspected: BTreeSet<&'static str>,
}

impl Report {
    /// Why nothing may be sent.
    pub fn blocker(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.action == RedactAction::Block)
    }
}

/// One value that was found.
pub(super) struct Find<'a> {
    pub action: RedactAction,
    pub place: Place,
    pub kind: &'a DataType,
    pub known: Option<&'a Match>,
    pub value: &'a [u8],
}

#[derive(Default)]
pub(super) struct Findings {
    /// The key is a finding with nothing counted.
    groups: BTreeMap<Finding, Finding>,
    pub not_inspected: BTreeSet<&'static str>,
    /// Outlives a report, so that a stream tells of each value once.
    counted: HashSet<u64>,
    hasher: RandomState,
}

impl Findings {
    pub fn add(&mut self, find: Find, issued: Option<&Issued>) {
        let Find { action, place, kind, known, value } = find;
        let value = known.map_or(value, |found| found.secret.expose());
        let print = self.hasher.hash_one((action, place as u8, value));
        let is_full = self.counted.len() >= MAX_COUNTED_VALUES;
        if self.counted.contains(&print) || (!is_full && !self.counted.insert(print)) {
            return;
        }
        let has_room = self.groups.keys().filter(|key| key.action == action).count() < MAX_GROUPS;
        let origin = known.filter(|_| has_room).map(|found| Origin {
            source: found.secret.source.to_string(),
            name: found.secret.name.clone(),
            form: found.form.as_str(),
        });
        let (kind, is_known, placeholders) = (kind.clone(), known.is_some(), Vec::new());
        let key = Finding { action, place, kind, is_known, origin, count: 0, new: 0, placeholders };
        let group = self.groups.entry(key).or_insert_with_key(Finding::clone);
        group.count += 1;
        if let Some(issued) = issued {
            group.new += usize::from(issued.is_new);
            if group.placeholders.len() < MAX_LISTED_PLACEHOLDERS {
                group.placeholders.push(issued.placeholder.clone());
            }
        }
    }

    /// When something is blocked nothing leaves, so the rest is not worth telling.
    pub fn take(&mut self) -> Report {
        let mut report = Report {
            findings: std::mem::take(&mut self.groups).into_values().collect(),
            not_inspected: std::mem::take(&mut self.not_inspected),
        };
        if report.blocker().is_some() {
            report.findings.retain(|finding| finding.action == RedactAction::Block);
            report.not_inspected.clear();
        }
        report
    }
}
