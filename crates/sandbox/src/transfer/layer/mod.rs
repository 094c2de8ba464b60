//! What a namespace sandbox writes to in place of the workspace: an overlay's upper folder, or a
//! copy. `layer.json` describes it until it has been turned into a [`ChangeSet`].

mod choice;
mod copy;
mod foreign;
mod overlay;
mod settling;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, fchmod};
use serde::{Deserialize, Serialize};

use super::baseline::hidden_within;
use super::path::{Bytes, TreePath};
use super::pending::{ChangeSet, FILES_FOLDER, FORMAT_VERSION, new_layer, read_versioned};
use super::tree::{Facts, Tree};
use crate::error::{Result, Step};
pub use choice::obstacle_to_overlay;
pub use foreign::Survey;

const RECORD_FILE: &str = "layer.json";
const WORK_FOLDER: &str = "work";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layer {
    version: u32,
    #[serde(skip)]
    folder: PathBuf,
    name: String,
    kind: LayerKind,
    source: Bytes,
    hidden: Vec<TreePath>,
    mount_points: Vec<TreePath>,
    /// The guest saw no version of a file that is older than this.
    since: (i64, u32),
    /// What a copy lacks, since it could not be read.
    #[serde(skip)]
    uncopied: Vec<TreePath>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LayerKind {
    Overlay,
    Copy,
}

/// A path that the guest may have changed.
struct Found {
    /// In the layer. `None` if it has been removed.
    facts: Option<Facts>,
    host: OnHost,
}

#[derive(Clone, Copy)]
enum OnHost {
    Absent,
    /// It is still what the guest was given.
    Untouched(Facts),
    Changed,
}

#[derive(Default)]
struct Scan {
    found: BTreeMap<TreePath, Found>,
    unread: Vec<TreePath>,
}

impl Layer {
    /// Makes one in `folder`, holding any changes that are pending there. Both paths are canonical.
    pub fn begin(
        folder: &Path,
        kind: LayerKind,
        source: &Path,
        hidden: &[PathBuf],
        mount_points: &[PathBuf],
    ) -> Result<Self> {
        let earlier = ChangeSet::load(folder)?.inspect(ChangeSet::remove_drafts);
        let begin = || {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let inside = mount_points.iter().flat_map(|point| point.strip_prefix(source));
            let mut layer = Self {
                version: FORMAT_VERSION,
                folder: folder.into(),
                name: new_layer(folder)?,
                kind,
                source: Bytes::of(source),
                hidden: hidden_within(source, hidden),
                mount_points: inside.flat_map(TreePath::of).collect(),
                since: (now.as_secs() as i64, now.subsec_nanos()),
                uncopied: Vec::new(),
            };
            layer.fill(earlier.as_ref())?;
            // Renamed into place, so that nobody reads half of it.
            let draft = layer.path().join(RECORD_FILE);
            fs::write(&draft, serde_json::to_vec(&layer)?)?;
            fs::rename(draft, folder.join(RECORD_FILE)).map(|()| layer)
        };
        begin().step(format_args!("make a layer over {}", source.display())).map_err(|error| {
            error.with_remedy(
                "Check the free space in Stockade's state folder, or pass --workspace-mode direct.",
            )
        })
    }

    /// The one in `folder` that has not been settled, if there is one.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let stored = read_versioned(&folder.join(RECORD_FILE), FORMAT_VERSION)?;
        Ok(stored.map(|stored| Self { folder: folder.into(), ..stored }))
    }

    pub fn kind(&self) -> LayerKind {
        self.kind
    }

    /// Holds [`Self::files`], and an overlay's work folder.
    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub fn files(&self) -> PathBuf {
        self.path().join(FILES_FOLDER)
    }

    /// The names, in [`Self::path`], of an overlay's upper folder and its work folder.
    pub(crate) const OVERLAY_FOLDERS: [&str; 2] = [FILES_FOLDER, WORK_FOLDER];

    pub fn uncopied(&self) -> impl Iterator<Item = &Path> {
        self.uncopied.iter().map(TreePath::as_path)
    }

    fn fill(&mut self, earlier: Option<&ChangeSet>) -> io::Result<()> {
        let top = self.host()?.facts(&TreePath::default())?.ok_or(io::ErrorKind::NotFound)?;
        let mut modes = BTreeMap::from([(TreePath::default(), top.attributes.mode)]);
        match self.kind {
            LayerKind::Overlay => fs::create_dir(self.path().join(WORK_FOLDER))?,
            LayerKind::Copy => self.copy_source(&mut modes)?,
        }
        if let Some(earlier) = earlier {
            earlier.lay_over_folder(&self.files(), self.kind == LayerKind::Overlay, &mut modes)?;
        }
        let files = self.changed()?;
        for (path, mode) in modes.into_iter().rev() {
            // The earlier changes may have removed it.
            if let Ok(folder) = files.folder(&path) {
                fchmod(folder, Mode::from_raw_mode(mode))?;
            }
        }
        Ok(())
    }

    fn host(&self) -> io::Result<Tree> {
        Tree::open(self.source.as_path(), true)
    }

    fn changed(&self) -> io::Result<Tree> {
        Tree::open(&self.files(), true)
    }

    fn is_hidden(&self, path: &TreePath) -> bool {
        self.hidden.iter().any(|hidden| path.may_be_within(hidden))
    }
}
