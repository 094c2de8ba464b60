//! Reads the operator's files, and writes results.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::Error;

const MAX_INPUT_BYTES: u64 = 4 << 20;
/// Of task and adapter files.
const VERSION: i64 = 1;

/// A file that the operator wrote.
pub fn read_input(path: &Path) -> Result<String, Error> {
    let found = fs::metadata(path).map_err(Error::file(path))?;
    if !found.is_file() || found.len() > MAX_INPUT_BYTES {
        return Err(Error::input(format!("{path:?} is not a regular file of up to 4 MiB")));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_INPUT_BYTES).read_to_end(&mut bytes));
    read.map_err(Error::file(path))?;
    let text = stockade_policy::decode_text(&bytes);
    if text.contains(char::REPLACEMENT_CHARACTER) && str::from_utf8(&bytes).is_err() {
        return Err(Error::input(format!("{path:?} is not UTF-8 or UTF-16; save it as UTF-8")));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The version is looked at first, since a newer file may have keys that are unknown here.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let said = |cause: toml::de::Error| cause.to_string().trim_end().to_owned();
    let table: toml::Table = toml::from_str(text).map_err(said)?;
    match table.get("version").and_then(toml::Value::as_integer) {
        Some(newer) if newer > VERSION => {
            Err(format!("it has version {newer}, and this Stockade reads {VERSION}; upgrade it"))
        }
        _ => toml::from_str(text).map_err(said),
    }
}

/// A reader sees the old file or the new one.
pub fn write_whole(path: &Path, content: &[u8]) -> Result<(), Error> {
    let write = || {
        let mut builder = tempfile::Builder::new();
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::file(path))
}
