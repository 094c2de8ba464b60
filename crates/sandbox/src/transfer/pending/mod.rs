//! A guest's changes, kept on disk until they are applied or discarded.
//!
//! In their folder, `changes.json` lists them, `layer-*/files` holds the guest's versions, and
//! `base` holds the host's earlier versions, each named by its hash.

mod laying;
mod receiving;
mod resolving;
mod viewing;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::changes::Version;
use super::path::{Bytes, TreePath};
use super::place::Drafter;
use super::state::State;
use super::tree::Tree;
use crate::digest::sha256;
use crate::error::{Result, SandboxError, Step};
use crate::namespace::remove_tree;
use crate::stored_format::format_version;
pub use resolving::ApplyOutcome;
pub use viewing::{Item, Kind, Shape};

pub(super) const FORMAT_VERSION: u32 = 1;
pub(super) const FILES_FOLDER: &str = "files";
const LIST_FILE: &str = "changes.json";
const BASE_FOLDER: &str = "base";
const LAYER_PREFIX: &str = "layer-";
/// A larger file is not shown line by line, so its earlier version is of no use.
const MAX_BASE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChangeSet {
    version: u32,
    #[serde(skip)]
    folder: PathBuf,
    source: Bytes,
    hidden: Vec<TreePath>,
    layer: String,
    drafter: Drafter,
    pub(super) entries: BTreeMap<TreePath, Entry>,
    /// What the guest wrote and nobody could read.
    pub(super) unread: BTreeSet<TreePath>,
}

/// `None` stands for absence.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub before: Option<State>,
    pub after: Option<Version>,
}

impl ChangeSet {
    pub(super) fn new(
        folder: &Path,
        source: &Path,
        hidden: Vec<TreePath>,
        layer: String,
    ) -> io::Result<Self> {
        let (folder, source, drafter) = (folder.into(), Bytes::of(source), Drafter::new()?);
        let (entries, unread) = Default::default();
        Ok(Self {
            version: FORMAT_VERSION,
            folder,
            source,
            hidden,
            layer,
            drafter,
            entries,
            unread,
        })
    }

    /// `None` if the folder has no list.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let stored = read_versioned(&folder.join(LIST_FILE), FORMAT_VERSION)?;
        Ok(stored.map(|stored| Self { folder: folder.into(), ..stored }))
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(LIST_FILE).exists()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has(&self, path: &Path) -> bool {
        TreePath::of(path).is_ok_and(|path| self.entries.contains_key(&path))
    }

    pub fn unread(&self) -> impl Iterator<Item = &Path> {
        self.unread.iter().map(TreePath::as_path)
    }

    /// Holds the guest's version of each file, at its own path.
    pub fn files(&self) -> PathBuf {
        self.folder.join(&self.layer).join(FILES_FOLDER)
    }

    /// Removes the layers that no change is in any longer.
    pub fn sweep(&self) {
        self.sweep_sparing(None);
    }

    fn sweep_sparing(&self, other: Option<&Self>) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_in_use = [self].into_iter().chain(other).any(|set| set.layer == name);
            if name.starts_with(LAYER_PREFIX) && !is_in_use {
                // The next sweep tries again.
                let _ = remove_tree(&entry.path());
            }
        }
    }

    /// Records a new set, with the earlier versions of the files that it edits.
    pub(super) fn save_new(&self) -> io::Result<()> {
        // The workspace may have gone. The changes are then all that is left of it.
        if let Ok(host) = self.host() {
            let mut edited = self.entries.iter().filter(|(_, entry)| entry.after.is_some());
            edited.try_for_each(|(path, entry)| self.keep_base(&host, path, entry))?;
        }
        self.changed()?.sync(self.entries.keys())?;
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(self.folder.join(LIST_FILE))?;
        File::open(&self.folder)?.sync_all()
    }

    fn keep_base(&self, host: &Tree, path: &TreePath, entry: &Entry) -> io::Result<()> {
        let Some(State::File { sha256: hash, .. }) = &entry.before else { return Ok(()) };
        let (place, mut bytes) = (self.base(hash), Vec::new());
        let opened = host.file(path).ok().filter(|(_, facts)| facts.size <= MAX_BASE_BYTES);
        let Some((file, _)) = opened.filter(|_| !place.exists()) else { return Ok(()) };
        file.take(MAX_BASE_BYTES).read_to_end(&mut bytes)?;
        let is_wanted = !bytes.contains(&0) || path.as_path().ends_with(".git/index");
        if is_wanted && sha256(&bytes) == *hash {
            fs::create_dir_all(self.folder.join(BASE_FOLDER))?;
            fs::write(place, bytes)?;
        }
        Ok(())
    }

    fn base(&self, sha256: &str) -> PathBuf {
        self.folder.join(BASE_FOLDER).join(sha256)
    }

    fn host(&self) -> io::Result<Tree> {
        Tree::open(self.source.as_path(), true)
    }

    fn changed(&self) -> io::Result<Tree> {
        Tree::open(&self.files(), true)
    }

    /// Adds an entry, unless it changes nothing.
    pub(super) fn add(&mut self, path: TreePath, before: Option<State>, after: Option<Version>) {
        if before.as_ref() != after.as_ref().map(|version| &version.state) {
            self.entries.insert(path, Entry { before, after });
        }
    }

    /// Leaves out what was made only so that something could be mounted at these paths.
    pub(super) fn forget_mount_points(&mut self, points: &[TreePath]) {
        for point in points {
            for path in [point.clone()].into_iter().chain(point.parents()) {
                let is_bare = self.entries.get(&path).is_some_and(|entry| {
                    entry.before.is_none() && entry.after.as_ref().is_some_and(Version::is_bare)
                });
                if is_bare && !self.has_below(&path) {
                    self.entries.remove(&path);
                }
            }
        }
    }

    fn has_below(&self, folder: &TreePath) -> bool {
        self.below(folder).next().is_some()
    }

    fn below<'a>(&'a self, folder: &'a TreePath) -> impl Iterator<Item = &'a TreePath> {
        let later = self.entries.range(folder..).map(|(path, _)| path);
        let alike = later.take_while(|path| path.as_bytes().starts_with(folder.as_bytes()));
        alike.filter(move |path| *path != folder && path.as_path().starts_with(folder.as_path()))
    }
}

impl Entry {
    pub fn ends_as_folder(&self) -> bool {
        self.after.as_ref().is_some_and(Version::is_folder)
    }

    fn began_as_folder(&self) -> bool {
        self.before.as_ref().is_some_and(State::is_folder)
    }
}

/// Makes a layer's folder with its empty `files`, and returns its name.
pub(super) fn new_layer(folder: &Path) -> io::Result<String> {
    let layer = tempfile::Builder::new().prefix(LAYER_PREFIX).tempdir_in(folder)?.keep();
    fs::create_dir(layer.join(FILES_FOLDER))?;
    Ok(layer.file_name().unwrap_or_default().to_string_lossy().into_owned())
}

/// Reads JSON whose `version` is at most `newest`. `None` if there is no such file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json.step(format_args!("read {}", path.display()))?,
    };
    if format_version(&json) > Some(newest) {
        let what = format!("{} was written by a newer Stockade", path.display());
        return Err(SandboxError::new(what, "Upgrade Stockade."));
    }
    serde_json::from_slice(&json).map(Some).map_err(|cause| {
        SandboxError::new(
            format!("{} is damaged: {cause}", path.display()),
            "Take what you need from layer-*/files beside it, and then remove the folder that it is in.",
        )
    })
}
