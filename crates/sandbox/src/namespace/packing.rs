//! Folders to tars and back. It runs where the folder is all that can be reached.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{CWD, FileType, Mode};
use serde::{Deserialize, Serialize};
use tar::{Builder, EntryType, Header};

use super::owners::Owners;
use crate::digest::sha256;
use crate::holes::{MAX_HOLE_BYTES, hole_bytes};

const BUFFER_BYTES: usize = 256 << 10;
const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// What Stockade itself put in a sandbox's root.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Additions {
    /// Each name with its SHA-256. A link in the image may have moved the file to another folder.
    pub files: Vec<(OsString, String)>,
    pub mount_points: Vec<PathBuf>,
}

/// The tar must be Stockade's own: parents come first, and no name leads out of `folder`.
pub(super) fn unpack(tar: File, folder: &Path, owners: Owners) -> io::Result<()> {
    for entry in tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, tar)).entries()? {
        let mut entry = entry?;
        let header = entry.header().clone();
        let path = folder.join(entry.path()?);
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        match header.entry_type() {
            EntryType::Directory => fs::create_dir(&path)?,
            EntryType::Symlink => symlink(link, &path)?,
            EntryType::Link => fs::hard_link(folder.join(link), &path)?,
            EntryType::Fifo => rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0)?,
            _ => {
                let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(&path)?);
                io::copy(&mut entry, &mut file)?;
                let modified = UNIX_EPOCH + Duration::from_secs(header.mtime()?);
                file.into_inner()?.set_modified(modified)?;
            }
        }
        let (uid, gid) = owners.on_disk(header.uid()? as u32, header.gid()? as u32);
        lchown(&path, Some(uid), Some(gid))?;
        // After the owner, since a change of owner clears the setuid bit.
        if !path.is_symlink() {
            fs::set_permissions(&path, Permissions::from_mode(header.mode()?))?;
        }
    }
    Ok(())
}

/// Writes the root folder as an OCI layer. Sockets and what is mounted below it stay out.
pub(super) fn pack(out: File, owners: Owners, left_out: &Additions) -> io::Result<()> {
    let mut packer = Packer {
        tar: Builder::new(BufWriter::with_capacity(BUFFER_BYTES, out)),
        first_names: HashMap::new(),
        owners,
    };
    let device = fs::metadata("/")?.dev();
    let mut kept: Vec<(PathBuf, Metadata)> = Vec::new();
    let mut folders = vec![PathBuf::from("/")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let found = path.symlink_metadata()?;
            if found.dev() == device && !left_out.has_file(&path, &found) {
                folders.extend(found.is_dir().then(|| path.clone()));
                kept.push((path, found));
            }
        }
    }
    let holes = kept.iter().map(|(_, found)| hole_bytes(found));
    if holes.fold(0, u64::saturating_add) > MAX_HOLE_BYTES {
        return Err(io::Error::other("sparse files have over 1 GiB of holes; remove them first"));
    }
    // Deepest first, so that a folder which held only a mount point goes too.
    kept.sort_by(|left, right| right.0.cmp(&left.0));
    let mut needed: Vec<(PathBuf, Metadata)> = Vec::new();
    for (path, found) in kept {
        let has_children = needed.last().is_some_and(|(next, _)| next.starts_with(&path));
        if has_children || !left_out.has_mount_point(&path, &found) {
            needed.push((path, found));
        }
    }
    needed.iter().rev().try_for_each(|(path, found)| packer.add(path, found))?;
    packer.tar.into_inner()?.flush()
}

impl Additions {
    fn has_file(&self, path: &Path, found: &Metadata) -> bool {
        const LARGEST: u64 = 32 << 20;
        let mut same_name = self.files.iter().filter(|(name, _)| path.file_name() == Some(name));
        found.is_file()
            && found.len() <= LARGEST
            && same_name.any(|(_, digest)| fs::read(path).is_ok_and(|now| sha256(&now) == *digest))
    }

    fn has_mount_point(&self, path: &Path, found: &Metadata) -> bool {
        let is_bare = found.is_dir() || (found.is_file() && found.len() == 0);
        is_bare && self.mount_points.iter().any(|point| point.starts_with(path))
    }
}

struct Packer {
    tar: Builder<BufWriter<File>>,
    /// By inode, for hard links.
    first_names: HashMap<u64, PathBuf>,
    owners: Owners,
}

impl Packer {
    fn add(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let (uid, gid) = self.owners.in_image(found.uid(), found.gid());
        let header = |kind, size| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_mode(found.mode() & 0o7777);
            header.set_uid(uid.into());
            header.set_gid(gid.into());
            header.set_mtime(found.mtime().max(0) as u64);
            header
        };
        let mut bare =
            |kind, name: &Path| self.tar.append_data(&mut header(kind, 0), name, io::empty());
        let kind = found.file_type();
        if kind.is_dir() {
            bare(EntryType::Directory, name)?;
            match rustix::fs::getxattr(path, OPAQUE_ATTRIBUTE, &mut [0; 1]) {
                Ok(_) => bare(EntryType::Regular, &name.join(".wh..wh..opq")),
                Err(_) => Ok(()),
            }
        } else if kind.is_char_device() {
            // The only device that a guest can cause is the overlay's mark for a removed file.
            let mut marker = OsString::from(".wh.");
            marker.push(name.file_name().unwrap_or_default());
            bare(EntryType::Regular, &name.with_file_name(marker))
        } else if kind.is_fifo() {
            bare(EntryType::Fifo, name)
        } else if kind.is_symlink() {
            self.tar.append_link(&mut header(EntryType::Symlink, 0), name, path.read_link()?)
        } else if !kind.is_file() {
            Ok(())
        } else if let Some(first) = self.first_names.get(&found.ino()) {
            self.tar.append_link(&mut header(EntryType::Link, 0), name, first)
        } else {
            self.first_names.extend((found.nlink() > 1).then(|| (found.ino(), name.into())));
            let content = File::open(path)?.chain(io::repeat(0)).take(found.len());
            self.tar.append_data(&mut header(EntryType::Regular, found.len()), name, content)
        }
    }
}
