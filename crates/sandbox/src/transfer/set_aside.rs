//! A folder for the guest's versions of whatever could not go in its proper place.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::changes::{Changes, Version};
use super::path::TreePath;
use super::place::Drafter;
use super::tree::Tree;

/// How many numbered names are tried when the folder holds the files of earlier runs.
const MAX_ALTERNATIVES: u32 = 1000;

/// The folder is removed again if nothing was put in it.
pub(super) struct SetAside {
    folder: PathBuf,
    tree: Tree,
    /// The name for the top of the tree, if that is a file.
    file_name: TreePath,
    drafter: Drafter,
    used: bool,
}

impl SetAside {
    /// Makes `wanted`, or a numbered sibling if it holds anything.
    pub fn make(wanted: &Path, source: &Path) -> io::Result<Self> {
        wanted.parent().map_or(Ok(()), fs::create_dir_all)?;
        let _ = fs::remove_dir(wanted);
        let numbered = (2..MAX_ALTERNATIVES).map(|n| wanted.with_added_extension(n.to_string()));
        for folder in std::iter::once(wanted.to_owned()).chain(numbered) {
            match DirBuilder::new().mode(0o700).create(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                made => made?,
            }
            let tree = Tree::open(&folder.canonicalize()?, true)?;
            let name = source.file_name().unwrap_or_default().as_encoded_bytes();
            return Ok(Self {
                folder,
                tree,
                file_name: TreePath::parse(name.into())?,
                drafter: Drafter::new()?,
                used: false,
            });
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// A file with no name, so that a crash leaves nothing behind.
    pub fn spool(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }

    /// Folders are kept only as far as they hold something.
    pub fn keep(
        &mut self,
        changes: &Changes,
        path: &TreePath,
        version: &Version,
    ) -> io::Result<()> {
        if version.is_folder() {
            return Ok(());
        }
        let place = if path.is_top() { &self.file_name } else { path };
        let (folder, name) = self.tree.make_way(place)?;
        self.drafter.write(folder.as_fd(), &changes.content, path, version, None)?.rename(&name)?;
        self.used = true;
        Ok(())
    }

    /// The folder, if anything was put in it.
    pub fn used(&self) -> Option<PathBuf> {
        self.used.then(|| self.folder.clone())
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
