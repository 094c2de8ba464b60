//! Writes and moves files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::Path;

use rustix::fs::{Access, access};
use rustix::io::Errno;

/// The old contents stay until the new ones are whole, wherever the folder allows that.
pub(super) fn write(path: &Path, input: &File) -> io::Result<()> {
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(Errno::ISDIR.into());
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    make_parent(&path)?;
    let old = fs::metadata(&path).ok();
    if let Some(old) = &old {
        super::require_regular(old)?;
        access(&path, Access::WRITE_OK)?;
    }
    let staged = path.with_file_name(format!(".stockade-upload-{}", std::process::id()));
    let Some(file) = stage(&staged, old.as_ref()) else {
        return copy_chunks(input, &File::create(&path)?);
    };
    let outcome = copy_chunks(input, &file).and_then(|()| match fs::rename(&staged, &path) {
        // The file is a mount point.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            fs::copy(&staged, &path).map(drop)
        }
        renamed => renamed,
    });
    let _ = fs::remove_file(&staged);
    outcome
}

/// `None` if a new file could not stand in for the old one.
fn stage(staged: &Path, old: Option<&fs::Metadata>) -> Option<File> {
    if old.is_some_and(|old| old.nlink() > 1) {
        return None;
    }
    let file = File::create_new(staged).ok()?;
    let alike = old.map_or(Ok(()), |old| {
        fchown(&file, Some(old.uid()), Some(old.gid()))?;
        file.set_permissions(old.permissions())
    });
    alike.inspect_err(|_| _ = fs::remove_file(staged)).ok().map(|()| file)
}

fn copy_chunks(mut input: &File, mut file: &File) -> io::Result<()> {
    let mut chunk = Vec::new();
    loop {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        chunk.resize(u32::from_le_bytes(length) as usize, 0);
        if chunk.is_empty() {
            return Ok(());
        }
        input.read_exact(&mut chunk)?;
        file.write_all(&chunk)?;
    }
}

/// The home and /tmp are often different filesystems.
pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(from)?.file_type();
    make_parent(to)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            copy_tree(from, kind, to)?;
            if kind.is_dir() { fs::remove_dir_all(from) } else { fs::remove_file(from) }
        }
        renamed => renamed,
    }
}

fn copy_tree(from: &Path, kind: fs::FileType, to: &Path) -> io::Result<()> {
    if kind.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    let found = fs::metadata(from)?;
    if !kind.is_dir() {
        return super::require_regular(&found).and_then(|()| fs::copy(from, to).map(drop));
    }
    let children = super::listing::children(from)?;
    fs::create_dir(to)?;
    for (path, kind) in children {
        copy_tree(&path, kind, &to.join(path.file_name().unwrap_or_default()))?;
    }
    fs::set_permissions(to, found.permissions())
}

fn make_parent(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), fs::create_dir_all) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Errno::NOTDIR.into()),
        made => made,
    }
}
