//! The folder of images.
//!
//! An image appears and disappears by one rename, and the index is replaced by another, so a
//! process may be killed at any point. Writers take turns by a lock; readers do not take it.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::index::Index;
use super::name::{as_id_prefix, shortest_form};
use super::stored::{ARCHIVE_FILE, RECORD_FILE};
use super::{Draft, Image, ImageConfig, ImageName};
use crate::WorkFolder;
use crate::digest::Digest;
use crate::error::{Result, SandboxError, Step};
use crate::locks::lock_folder;

const IMAGES_FOLDER: &str = "sha256";
const STAGING_FOLDER: &str = "staging";

#[derive(Debug, Clone)]
pub struct ImageStore {
    folder: PathBuf,
}

#[derive(Debug, serde::Serialize)]
pub struct Listed {
    pub id: String,
    pub names: Vec<String>,
    /// Of the flattened archive.
    pub bytes: u64,
    /// Seconds since 1970.
    pub created: u64,
    pub origin: String,
    pub in_use: bool,
    pub pinned_by: Vec<String>,
    pub config: ImageConfig,
}

/// The right to change the store, with the index as it stands.
pub(super) struct Writer {
    pub index: Index,
    _lock: File,
    /// Declared after the lock, so that slow removals happen once it is released.
    pub trash: Vec<WorkFolder>,
}

impl ImageStore {
    /// Touches no file.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn open(&self, name_or_id: &str) -> Result<Image> {
        self.find(name_or_id)?.ok_or_else(|| no_such_image(name_or_id))
    }

    /// By name, id, or the first twelve or more digits of an id.
    pub fn find(&self, name_or_id: &str) -> Result<Option<Image>> {
        match self.resolve(&Index::read(&self.folder)?, name_or_id)? {
            Some(id) => Image::open(self.folder_of(&id), id),
            None => Ok(None),
        }
    }

    /// Starts an image, empty or on top of `base`.
    pub fn draft(&self, base: Option<&Image>) -> Result<Draft<'_>> {
        let writer = self.writer()?;
        let staging = self.staging(&writer)?;
        drop(writer);
        Draft::new(self, staging, base.map(Image::contents).transpose()?)
            .step(format_args!("start an image in {}", self.folder.display()))
    }

    /// Stores `base` with one more layer, which may be hostile.
    pub fn commit(
        &self,
        base: &Image,
        layer: impl Read,
        config: ImageConfig,
        name: Option<&str>,
    ) -> Result<Image> {
        let name = name.map(ImageName::parse).transpose()?;
        let mut draft = self.draft(Some(base))?;
        draft
            .add_layer(layer)
            .step("add the changes to the image")
            .map_err(|error| error.with_remedy("Nothing was stored."))?;
        draft.finish(config, &format!("changes to {}", base.short_id()), name.as_ref())
    }

    /// An image that had the name before keeps its id and its other names.
    pub fn set_name(&self, image: &Image, name: &ImageName) -> Result<()> {
        self.edit_index(|index| drop(index.names.insert(name.to_string(), image.id.clone())))
    }

    /// Keeps `image` from `rm` and `prune`. They show `holder` as the reason: `snapshot NAME`.
    pub fn pin(&self, image: &Image, holder: &str) -> Result<()> {
        self.edit_index(|index| drop(index.pins.insert(holder.to_owned(), image.id.clone())))
    }

    pub fn unpin(&self, holder: &str) -> Result<()> {
        self.edit_index(|index| drop(index.pins.remove(holder)))
    }

    /// Newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        // Telling whether an image is in use takes its lock, which must not mislead a removal.
        let writer = self.writer()?;
        let mut listed = Vec::new();
        for id in self.ids() {
            let in_use = self.claim(&id)?.is_none();
            let Some(image) = Image::open(self.folder_of(&id), id.clone())? else { continue };
            listed.push(Listed {
                id: image.id().to_owned(),
                names: writer.index.names_of(&id),
                bytes: self.bytes_of(&id),
                created: image.record.created,
                origin: image.record.origin.clone(),
                in_use,
                pinned_by: writer.index.holders_of(&id),
                config: image.config().clone(),
            });
        }
        listed.sort_by(|a, b| (b.created, &a.id).cmp(&(a.created, &b.id)));
        Ok(listed)
    }

    /// Moves a finished image in, unless the store has it already.
    pub(super) fn publish(
        &self,
        finished: &Path,
        id: Digest,
        name: Option<&ImageName>,
    ) -> Result<Image> {
        let mut writer = self.writer()?;
        let folder = self.folder_of(&id);
        if !folder.exists() {
            fs::rename(finished, &folder)
                .and_then(|()| File::open(self.folder.join(IMAGES_FOLDER))?.sync_all())
                .step(format_args!("store {}", folder.display()))?;
        }
        let image = Image::open(folder, id.clone())?.ok_or_else(|| no_such_image(id.hex()))?;
        if let Some(name) = name {
            writer.index.names.insert(name.to_string(), id);
        }
        writer.index.write(&self.folder)?;
        Ok(image)
    }

    pub(super) fn writer(&self) -> Result<Writer> {
        let lock = || {
            for part in [IMAGES_FOLDER, STAGING_FOLDER] {
                DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join(part))?;
            }
            lock_folder(&self.folder)
        };
        let lock = lock().step(format_args!("lock {}", self.folder.display()))?;
        let index = Index::read(&self.folder)?;
        let trash = WorkFolder::abandoned(&self.folder.join(STAGING_FOLDER), "");
        Ok(Writer { index, _lock: lock, trash })
    }

    pub(super) fn staging(&self, _: &Writer) -> Result<WorkFolder> {
        let parent = self.folder.join(STAGING_FOLDER);
        WorkFolder::create(&parent, "work-")
            .step(format_args!("make a folder in {}", parent.display()))
    }

    /// The image's exclusive lock, or `None` while it is in use.
    pub(super) fn claim(&self, id: &Digest) -> Result<Option<File>> {
        let path = self.folder_of(id).join(RECORD_FILE);
        // An image that has lost its record is in use by nobody, and can still be removed.
        let file = File::open(&path).or_else(|_| File::open(self.folder_of(id)));
        let file = file.step(format_args!("open {}", path.display()))?;
        Ok(file.try_lock().is_ok().then_some(file))
    }

    pub(super) fn resolve(&self, index: &Index, name_or_id: &str) -> Result<Option<Digest>> {
        let Some(prefix) = as_id_prefix(name_or_id) else {
            return Ok(index.names.get(shortest_form(name_or_id)).cloned());
        };
        let mut matching = self.ids().into_iter().filter(|id| id.hex().starts_with(prefix));
        match (matching.next(), matching.next()) {
            (Some(_), Some(_)) => Err(SandboxError::new(
                format!("the ids of several images begin with {prefix}"),
                "Give more digits. `stockade image ls --json` shows whole ids.",
            )),
            (only, _) => Ok(only),
        }
    }

    pub(super) fn ids(&self) -> Vec<Digest> {
        let entries = fs::read_dir(self.folder.join(IMAGES_FOLDER)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Digest::from_hex(entry.file_name().to_str()?)).collect()
    }

    pub(super) fn folder_of(&self, id: &Digest) -> PathBuf {
        self.folder.join(IMAGES_FOLDER).join(id.hex())
    }

    pub(super) fn bytes_of(&self, id: &Digest) -> u64 {
        fs::metadata(self.folder_of(id).join(ARCHIVE_FILE)).map_or(0, |archive| archive.len())
    }

    fn edit_index(&self, edit: impl FnOnce(&mut Index)) -> Result<()> {
        let mut writer = self.writer()?;
        edit(&mut writer.index);
        writer.index.write(&self.folder)
    }
}

pub(super) fn no_such_image(name: &str) -> SandboxError {
    let remedy = match name {
        "base" | "python" | "node" => format!("Build it with `stockade image build {name}`."),
        _ => "See `stockade image ls`, or get it with `stockade image pull`, `import` or `build`."
            .to_owned(),
    };
    SandboxError::new(format!("there is no image {name:?}"), remedy)
}
