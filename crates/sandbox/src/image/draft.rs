//! An image in the making: layers go in, and nothing shows in the store until it is finished.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::archive::{self, Contents};
use super::index::{self, FORMAT_VERSION};
use super::layer::{self, BUFFER_BYTES, MAX_IMAGE_BYTES, Spool};
use super::stored::{ARCHIVE_FILE, CACHE_FOLDER, RECORD_FILE, Record};
use super::tree::{Kind, Source, Tree};
use super::{Image, ImageConfig, ImageName, ImageStore};
use crate::WorkFolder;
use crate::digest::{Digest, Hashing};
use crate::error::{Result, Step};

pub struct Draft<'a> {
    store: &'a ImageStore,
    tree: Tree,
    base: Option<File>,
    spool: Spool,
    staging: WorkFolder,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        store: &'a ImageStore,
        staging: WorkFolder,
        base: Option<Contents>,
    ) -> io::Result<Self> {
        let (tree, base) = base.map_or((Tree::new(), None), |base| (base.tree, Some(base.file)));
        let used = base.as_ref().map(File::metadata).transpose()?.map_or(0, |base| base.len());
        let spool = tempfile::tempfile_in(staging.path())?;
        let spool = Spool::new(spool, MAX_IMAGE_BYTES.saturating_sub(used));
        Ok(Self { store, tree, base, spool, staging })
    }

    /// For the caller's temporary files. It is removed with the draft, even after a crash.
    pub fn scratch_folder(&self) -> &Path {
        self.staging.path()
    }

    /// Applies a tar, plain or compressed with gzip or zstd, and returns its diff id.
    /// After an error the draft is half changed, and must be dropped.
    pub fn add_layer(&mut self, layer: impl Read) -> io::Result<Digest> {
        layer::apply(&mut self.tree, &mut self.spool, layer)
    }

    pub fn is_empty(&self) -> bool {
        self.tree.names_in(b"/").next().is_none()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.kind_of(path.as_ref()).is_some()
    }

    pub fn is_folder(&self, path: impl AsRef<Path>) -> bool {
        self.kind_of(path.as_ref()) == Some(&Kind::Folder)
    }

    /// `None` unless `path` leads to a small regular file.
    pub(super) fn text(&mut self, path: &str) -> Option<String> {
        let &Kind::File(extent) = self.kind_of(Path::new(path))? else { return None };
        let file = match extent.source {
            Source::Base => self.base.as_ref()?,
            Source::Spool => self.spool.flushed().ok()?,
        };
        archive::read_text(file, extent)
    }

    fn kind_of(&self, path: &Path) -> Option<&Kind> {
        self.tree.target(archive::bytes(path)).map(|node| &node.kind)
    }

    /// `origin` says where the image came from, for listings.
    pub fn finish(
        mut self,
        config: ImageConfig,
        origin: &str,
        name: Option<&ImageName>,
    ) -> Result<Image> {
        let folder = self.staging.path().join("image");
        let id = self
            .write(&folder, config, origin)
            .step(format_args!("write an image in {}", self.store.folder().display()))
            .map_err(|error| {
                error.with_remedy("Free some space, as with `stockade image prune`.")
            })?;
        self.store.publish(&folder, id, name)
    }

    fn write(&mut self, folder: &Path, config: ImageConfig, origin: &str) -> io::Result<Digest> {
        fs::create_dir_all(folder.join(CACHE_FOLDER))?;
        let file = File::create(folder.join(ARCHIVE_FILE))?;
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, Hashing::new(&file));
        let spool = self.spool.flushed()?;
        let file_for = |source| match (source, &self.base) {
            (Source::Base, Some(base)) => base,
            _ => spool,
        };
        archive::write(&self.tree, file_for, &mut out)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.sync_all()?;

        let archive = out.get_ref().digest();
        let id = Digest::of(&serde_json::to_vec(&(&archive, &config))?);
        let created = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        let record =
            Record { version: FORMAT_VERSION, archive, config, created, origin: origin.to_owned() };
        index::write_json(&folder.join(RECORD_FILE), &record)?;
        File::open(folder)?.sync_all()?;
        Ok(id)
    }
}
