//! Which placeholder stands for which value. One value keeps one placeholder for the map's life.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::placeholder;
use super::recall::{Recall, is_distinctive};
use super::value::Value;
use crate::detect::DataType;

/// Past either limit a new value gets a placeholder with no number, which is never restored.
pub const MAX_MAP_VALUES: usize = 50_000;
pub const MAX_MAP_BYTES: usize = 2 << 20;
/// Placeholder-like strings whose numbers are kept free. Further ones are given stand-ins.
const MAX_RESERVED: usize = 10_000;
/// Destinations whose replies are restored: one bit each.
const MAX_DESTINATIONS: usize = u128::BITS as usize;
/// Fingerprints of reasoning texts and of findings that are reported once. The oldest goes first.
const MAX_FINGERPRINTS: usize = 4096;
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    #[error("the saved redactions are damaged; start without them")]
    Damaged,
    #[error(
        "the saved redactions are version {0}, and this Stockade reads {FORMAT_VERSION}; upgrade it"
    )]
    Version(u32),
}

#[derive(Default)]
pub(super) struct Map {
    entries: Vec<Entry>,
    by_value: HashMap<Value, usize>,
    by_placeholder: BTreeMap<String, usize>,
    bytes: usize,
    /// The last number tried for each label.
    numbers: HashMap<String, u32>,
    reserved: BTreeSet<String>,
    destinations: Vec<String>,
    /// Made when first needed after a change.
    recall: Option<Arc<Recall>>,
    fingerprints: (VecDeque<u64>, HashSet<u64>),
    hasher: RandomState,
}

struct Entry {
    placeholder: String,
    value: Value,
    /// `None` for a stand-in: its value is text that was itself spelled like a placeholder.
    kind: Option<DataType>,
    /// A bit for each of `destinations`.
    sent_to: u128,
}

pub(super) struct Issued {
    pub placeholder: String,
    pub is_new: bool,
}

impl Map {
    /// The placeholder for `value`, which is about to be sent to `destination`.
    pub fn issue(&mut self, value: &str, kind: Option<&DataType>, destination: &str) -> Issued {
        let known = self.by_value.get(value).copied();
        let index = known.or_else(|| {
            let label = kind.map_or_else(|| placeholder::label(value).into(), DataType::label);
            let placeholder = self.has_room(value).then(|| self.next_placeholder(label))?;
            Some(self.insert(placeholder, value, kind.cloned(), 0))
        });
        let Some(index) = index else {
            let placeholder = kind.map(|kind| placeholder::unnumbered(&kind.label()));
            return Issued { placeholder: placeholder.unwrap_or(value.into()), is_new: false };
        };
        if self.bit(destination) == 0 && self.destinations.len() < MAX_DESTINATIONS {
            self.destinations.push(destination.to_owned());
        }
        self.entries[index].sent_to |= self.bit(destination);
        Issued { placeholder: self.entries[index].placeholder.clone(), is_new: known.is_none() }
    }

    /// Keeps a placeholder-like string from being issued. False if it has been already.
    pub fn reserve(&mut self, text: &str) -> bool {
        let is_free = !self.by_placeholder.contains_key(text);
        if is_free && self.reserved.len() < MAX_RESERVED && !self.reserved.contains(text) {
            self.reserved.insert(text.to_owned());
        }
        is_free
    }

    pub fn has_sent_to(&self, destination: &str) -> bool {
        self.bit(destination) != 0
    }

    /// A host is told only what it was given a placeholder for, so it cannot draw on another's.
    pub fn value(&self, placeholder: &str, destination: &str) -> Option<Value> {
        let entry = &self.entries[*self.by_placeholder.get(placeholder)?];
        (entry.sent_to & self.bit(destination) != 0).then(|| entry.value.clone())
    }

    pub fn starts_a_placeholder(&self, text: &str) -> bool {
        let mut later =
            self.by_placeholder.range::<str, _>((Bound::Excluded(text), Bound::Unbounded));
        later.next().is_some_and(|(placeholder, _)| placeholder.starts_with(text))
    }

    /// Finds the values again where no pattern would, as when the model has moved one.
    pub fn recall(&mut self) -> Arc<Recall> {
        let recalled = self.entries.iter().filter_map(|entry| {
            let kind = entry.kind.as_ref().filter(|kind| is_distinctive(&entry.value, kind))?;
            Some((entry.value.clone(), kind.clone()))
        });
        let make = || Arc::new(Recall::new(recalled.collect()));
        self.recall.get_or_insert_with(make).clone()
    }

    /// Returns whether it is new.
    pub fn remember(&mut self, thing: impl Hash) -> bool {
        let print = self.hasher.hash_one(thing);
        let (order, set) = &mut self.fingerprints;
        if !set.insert(print) {
            return false;
        }
        order.push_back(print);
        if order.len() > MAX_FINGERPRINTS {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
        true
    }

    pub fn remembers(&self, thing: impl Hash) -> bool {
        self.fingerprints.1.contains(&self.hasher.hash_one(thing))
    }

    pub fn export(&self) -> Zeroizing<Vec<u8>> {
        let entries = self.entries.iter().map(|entry| SavedEntry {
            placeholder: entry.placeholder.clone(),
            value: entry.value.clone(),
            kind: entry.kind.as_ref().map(DataType::to_string),
            sent_to: entry.sent_to,
        });
        let saved = Saved {
            version: FORMAT_VERSION,
            entries: entries.collect(),
            reserved: self.reserved.clone(),
            destinations: self.destinations.clone(),
        };
        // Sized for the worst case, since growing would leave copies of the values behind.
        let texts = self.entries.len() + self.reserved.len() + 2 * self.destinations.len() + 1;
        let mut bytes = Zeroizing::new(Vec::with_capacity(6 * self.bytes + 256 * texts));
        serde_json::to_writer(&mut *bytes, &saved).expect("plain data is written to memory");
        bytes
    }

    pub fn import(bytes: &[u8]) -> Result<Self, ImportError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = serde_json::from_slice(bytes).map_err(|_| ImportError::Damaged)?;
        if version != FORMAT_VERSION {
            return Err(ImportError::Version(version));
        }
        let Saved { entries, reserved, destinations, .. } =
            serde_json::from_slice(bytes).map_err(|_| ImportError::Damaged)?;
        if reserved.len() > MAX_RESERVED || destinations.len() > MAX_DESTINATIONS {
            return Err(ImportError::Damaged);
        }
        let mut map = Self { reserved, destinations, ..Self::default() };
        for SavedEntry { placeholder, value, kind, sent_to } in entries {
            if !map.has_room(&value) {
                return Err(ImportError::Damaged);
            }
            let kind =
                kind.map(|name| DataType::named(&name).unwrap_or(DataType::Custom(name.into())));
            map.insert(placeholder, &value, kind, sent_to);
        }
        Ok(map)
    }

    fn has_room(&self, value: &str) -> bool {
        self.entries.len() < MAX_MAP_VALUES && self.bytes + value.len() <= MAX_MAP_BYTES
    }

    fn next_placeholder(&mut self, label: String) -> String {
        let number = self.numbers.entry(label.clone()).or_default();
        loop {
            *number += 1;
            let candidate = placeholder::numbered(&label, *number);
            if !self.reserved.contains(&candidate) && !self.by_placeholder.contains_key(&candidate)
            {
                return candidate;
            }
        }
    }

    fn insert(
        &mut self,
        placeholder: String,
        value: &str,
        kind: Option<DataType>,
        sent_to: u128,
    ) -> usize {
        let (index, value) = (self.entries.len(), Value::from(value.to_owned()));
        self.recall.take_if(|_| kind.as_ref().is_some_and(|kind| is_distinctive(&value, kind)));
        self.bytes += value.len();
        self.by_value.insert(value.clone(), index);
        self.by_placeholder.insert(placeholder.clone(), index);
        self.entries.push(Entry { placeholder, value, kind, sent_to });
        index
    }

    fn bit(&self, destination: &str) -> u128 {
        self.destinations.iter().position(|sent| sent == destination).map_or(0, |at| 1 << at)
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    entries: Vec<SavedEntry>,
    reserved: BTreeSet<String>,
    destinations: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SavedEntry {
    placeholder: String,
    value: Value,
    #[serde(rename = "type")]
    kind: Option<String>,
    sent_to: u128,
}
