//! One image in the store.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::Contents;
use super::config::ImageConfig;
use super::name::SHORT_ID_DIGITS;
use super::{disk, index};
use crate::digest::Digest;
use crate::error::{Result, Step};

/// Also the image's lock: shared while it is in use, exclusive while it is removed.
pub(super) const RECORD_FILE: &str = "image.json";
pub(super) const ARCHIVE_FILE: &str = "root.tar";
pub(super) const CACHE_FOLDER: &str = "cache";
const DISK_FILE: &str = "root.squashfs";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub version: u32,
    pub archive: Digest,
    pub config: ImageConfig,
    /// Seconds since 1970. Neither this nor `origin` is part of the id.
    pub created: u64,
    pub origin: String,
}

/// While it or a clone of it lives, the image cannot be removed.
#[derive(Debug, Clone)]
pub struct Image {
    pub(super) id: Digest,
    pub(super) record: Arc<Record>,
    folder: PathBuf,
    _lock: Arc<File>,
}

impl Image {
    pub(super) fn open(folder: PathBuf, id: Digest) -> Result<Option<Self>> {
        let path = folder.join(RECORD_FILE);
        let Some((lock, json)) =
            read_locked(&path).step(format_args!("read {}", path.display()))?
        else {
            return Ok(None);
        };
        let record = Arc::new(index::parse(&path, &json)?);
        Ok(Some(Self { id, record, folder, _lock: Arc::new(lock) }))
    }

    /// The SHA-256, in hex, of the files and the configuration.
    pub fn id(&self) -> &str {
        self.id.hex()
    }

    pub fn short_id(&self) -> &str {
        &self.id()[..SHORT_ID_DIGITS]
    }

    pub fn config(&self) -> &ImageConfig {
        &self.record.config
    }

    /// Where it first came from.
    pub fn origin(&self) -> &str {
        &self.record.origin
    }

    /// One plain tar: clean relative paths, parents before children, nothing below a symbolic link,
    /// no whiteouts, no devices and no entry for the root. Hard links follow their first name.
    pub fn archive(&self) -> PathBuf {
        self.folder.join(ARCHIVE_FILE)
    }

    /// Reads the archive's headers, which takes tens of milliseconds.
    pub fn contents(&self) -> Result<Contents> {
        Contents::load(&self.archive()).step(format_args!("read image {}", self.short_id()))
    }

    /// The same tree as a squashfs, built on first use.
    pub fn disk(&self) -> Result<PathBuf> {
        let disk = self.folder.join(DISK_FILE);
        if !disk.exists() {
            self.build_disk(&disk)
                .step(format_args!("build a disk from image {}", self.short_id()))?;
        }
        Ok(disk)
    }

    /// Where back ends keep what they derive from the image. It exists, and goes with the image.
    pub fn cache_folder(&self) -> PathBuf {
        self.folder.join(CACHE_FOLDER)
    }

    fn build_disk(&self, disk: &Path) -> io::Result<()> {
        let contents = Contents::load(&self.archive())?;
        // One builder at a time, so a killed one's partial file is simply overwritten.
        contents.file.lock()?;
        if disk.exists() {
            return Ok(());
        }
        let partial = disk.with_extension("partial");
        let out = File::create(&partial)?;
        disk::write(&contents, &out).and_then(|()| out.sync_all()).inspect_err(|_| {
            let _ = fs::remove_file(&partial);
        })?;
        fs::rename(partial, disk)
    }
}

/// `None` if the image is absent, or was removed while this waited for the lock.
fn read_locked(path: &Path) -> io::Result<Option<(File, Vec<u8>)>> {
    let mut file = match File::open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    file.lock_shared()?;
    if fs::metadata(path).map(|now| now.ino()).ok() != Some(file.metadata()?.ino()) {
        return Ok(None);
    }
    let mut json = Vec::new();
    file.read_to_end(&mut json)?;
    Ok(Some((file, json)))
}
