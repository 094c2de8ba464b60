//! The worldview on disk: a line with the version, then one line for each start and each claim.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::Endpoint;
use stockade_store::Home;

use super::claim::Entry;
use super::map::Map;
use crate::RuntimeError;

const VERSION: u32 = 1;
/// Some 100,000 usual claims. All of the file is read at a start.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Version(u32),
    Start { scope_hash: String, endpoints: Vec<Endpoint> },
    Claim(Box<Entry>),
}

/// The audit log lets one engagement of a name run at a time, so there is one writer.
pub(super) struct Journal {
    file: File,
    length: u64,
}

pub(super) fn path(home: &Home, engagement: &str) -> PathBuf {
    home.state_dir().join("engagements").join(engagement).join("worldview.jsonl")
}

/// Also gives the length of the whole lines. What follows them was cut off by a crash.
pub(super) fn read(path: &Path) -> Result<Option<(Map, u64)>, RuntimeError> {
    let mut bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(RuntimeError::io("read the worldview"))?,
    };
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    let mut map = Map::default();
    for (index, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
        match (index, serde_json::from_slice(line)) {
            (0, Ok(Line::Version(VERSION))) => {}
            (0, Ok(Line::Version(newer))) if newer > VERSION => {
                return Err(RuntimeError::refused(
                    format!("{} has version {newer}, from a newer Stockade", path.display()),
                    "Upgrade Stockade. The file was left as it is.",
                ));
            }
            (1.., Ok(Line::Start { endpoints, .. })) => map.declared = endpoints,
            (1.., Ok(Line::Claim(entry))) => map.add(*entry),
            _ => {
                return Err(RuntimeError::refused(
                    format!("line {} of {} is damaged", index + 1, path.display()),
                    "Remove that line, or set the file aside with `stockade engage --fresh`.",
                ));
            }
        }
    }
    Ok(Some((map, bytes.len() as u64)))
}

impl Journal {
    /// With `fresh`, an earlier file is renamed and kept.
    pub fn open(
        path: &Path,
        fresh: bool,
        scope_hash: &str,
        endpoints: &[Endpoint],
    ) -> Result<(Self, Map), RuntimeError> {
        let failed = RuntimeError::io("write the worldview");
        if fresh && path.exists() {
            let now = jiff::Timestamp::now().as_millisecond();
            fs::rename(path, path.with_extension(format!("{now}.jsonl"))).map_err(&failed)?;
        }
        let (mut map, length) = read(path)?.unwrap_or_default();
        let folder = path.parent().unwrap_or(path);
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
            let mut journal = Self { file, length };
            if length == 0 {
                journal.write(&Line::Version(VERSION))?;
                File::open(folder)?.sync_all()?;
            }
            let (scope_hash, endpoints) = (scope_hash.into(), endpoints.into());
            journal.write(&Line::Start { scope_hash, endpoints }).map(|()| journal)
        };
        map.declared = endpoints.into();
        Ok((open().map_err(&failed)?, map))
    }

    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        if self.length >= MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.write(&Line::Claim(Box::new(entry.clone())))
    }

    fn write(&mut self, line: &Line) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        // A write that failed may have left half a line.
        self.file.set_len(self.length)?;
        self.file.write_all(&bytes)?;
        self.file.sync_data()?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}
