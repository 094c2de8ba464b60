//! Describes files, and walks folders.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The guest's own account of a file. A link is described by what it leads to, if that exists.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileEntry {
    /// Absolute.
    pub path: String,
    pub is_folder: bool,
    pub size: u64,
    pub mode: u32,
    /// In seconds since 1970.
    pub modified: i64,
    pub link: Option<String>,
}

impl FileEntry {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path).or_else(|_| fs::symlink_metadata(path))?;
        let absolute: PathBuf = std::path::absolute(path)?.components().collect();
        Ok(Self {
            path: absolute.to_string_lossy().into(),
            is_folder: found.is_dir(),
            size: found.len(),
            mode: found.mode() & 0o7777,
            modified: found.mtime(),
            link: fs::read_link(path).ok().map(|to| to.to_string_lossy().into()),
        })
    }
}

/// Links to folders are not entered, and what goes or is closed below the top is passed over.
pub(super) fn list(folder: &Path, depth: u32, out: &mut impl Write) -> io::Result<()> {
    for (path, kind) in children(folder)? {
        let Ok(entry) = FileEntry::of(&path) else { continue };
        super::answer(out, &entry)?;
        if depth > 1 && kind.is_dir() {
            let _ = list(&path, depth - 1, out);
        }
    }
    Ok(())
}

/// Sockets, FIFOs and devices are left out.
pub(super) fn pack(top: &Path, out: &mut impl Write) -> io::Result<()> {
    let mut waiting = children(top)?;
    waiting.reverse();
    let mut tar = tar::Builder::new(out);
    tar.follow_symlinks(false);
    tar.sparse(false);
    while let Some((path, kind)) = waiting.pop() {
        if kind.is_dir() || kind.is_file() || kind.is_symlink() {
            tar.append_path_with_name(&path, path.strip_prefix(top).map_err(io::Error::other)?)?;
        }
        if kind.is_dir() {
            waiting.extend(children(&path)?.into_iter().rev());
        }
    }
    tar.finish()
}

/// By name.
pub(super) fn children(folder: &Path) -> io::Result<Vec<(PathBuf, fs::FileType)>> {
    let entries = fs::read_dir(folder)?.flatten();
    let mut found: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect();
    found.sort_by(|left, right| left.0.cmp(&right.0));
    Ok(found)
}
