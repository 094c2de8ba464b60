//! The store's one mutable file: which image each name and each pin points to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Result, SandboxError, Step};
use crate::stored_format::format_version;

pub(super) const FORMAT_VERSION: u32 = 1;
const INDEX_FILE: &str = "index.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    version: u32,
    pub names: BTreeMap<String, Digest>,
    /// By holder.
    pub pins: BTreeMap<String, Digest>,
}

impl Index {
    /// Needs no lock, since the file is replaced whole.
    pub fn read(store: &Path) -> Result<Self> {
        let path = store.join(INDEX_FILE);
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                Ok(Self { version: FORMAT_VERSION, names: BTreeMap::new(), pins: BTreeMap::new() })
            }
            read => parse(&path, &read.step(format_args!("read {}", path.display()))?),
        }
    }

    /// The caller holds the store's lock.
    pub fn write(&self, store: &Path) -> Result<()> {
        let replace = || {
            let next = store.join("index.next");
            write_json(&next, self)?;
            fs::rename(next, store.join(INDEX_FILE))?;
            File::open(store)?.sync_all()
        };
        replace().step(format_args!("write the list of images in {}", store.display()))
    }

    pub fn names_of(&self, id: &Digest) -> Vec<String> {
        keys_for(&self.names, id)
    }

    pub fn holders_of(&self, id: &Digest) -> Vec<String> {
        keys_for(&self.pins, id)
    }
}

fn keys_for(map: &BTreeMap<String, Digest>, id: &Digest) -> Vec<String> {
    map.iter().filter(|(_, value)| *value == id).map(|(key, _)| key.clone()).collect()
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&serde_json::to_vec_pretty(value)?)?;
    file.sync_all()
}

/// Looks at the version first, so that a newer format is not reported as damage.
pub(super) fn parse<T: DeserializeOwned>(path: &Path, json: &[u8]) -> Result<T> {
    let damaged = |cause: serde_json::Error| {
        SandboxError::new(
            format!("{} is damaged: {cause}", path.display()),
            "Remove it, then pull, import or build the image again.",
        )
    };
    if let Some(version) = format_version(json).filter(|version| *version > FORMAT_VERSION) {
        return Err(SandboxError::new(
            format!(
                "{} has format {version}, and this Stockade knows only {FORMAT_VERSION}",
                path.display()
            ),
            "Upgrade Stockade.",
        ));
    }
    serde_json::from_slice(json).map_err(damaged)
}
