//! The files of an OCI layout or a `docker save` archive, in a folder or in a tar.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use stockade_sandbox::image::Digest;
use tar::EntryType;

use super::messages::{invalid, quoted};
use super::oci::Blobs;

pub(super) const DOCKER_LIST: &str = "manifest.json";
pub(super) const OCI_INDEX: &str = "index.json";
const OCI_MARKER: &str = "oci-layout";
/// A tar with more is a root filesystem.
const MAX_MEMBERS: usize = 20_000;
const MAX_MEMBER_DEPTH: usize = 4;
const MAX_LINKS_FOLLOWED: usize = 8;
/// The tar reader would keep a long name in memory, however long.
const MAX_NAME_BYTES: u64 = 1 << 20;

pub(super) enum Bundle {
    Folder(PathBuf),
    Tar { file: File, members: HashMap<PathBuf, Member>, top: PathBuf },
}

pub(super) enum Member {
    Data {
        offset: u64,
        length: u64,
    },
    /// Older versions of Docker store a repeated layer so.
    Link(PathBuf),
}

impl Bundle {
    pub fn in_folder(folder: &Path) -> io::Result<Option<Self>> {
        let folder = folder.canonicalize()?;
        let is_bundle = [DOCKER_LIST, OCI_MARKER].iter().any(|name| folder.join(name).exists());
        Ok(is_bundle.then_some(Self::Folder(folder)))
    }

    /// `None` if the tar holds something else. It may wrap the bundle in one folder.
    pub fn in_tar(file: &File) -> io::Result<Option<Self>> {
        let Some(members) = list(file) else { return Ok(None) };
        let marks_a_bundle = |path: &&PathBuf| {
            let has_layers =
                || members.keys().any(|other| other.extension() == Some("tar".as_ref()));
            path.components().count() <= 2
                && (path.ends_with(OCI_MARKER) || (path.ends_with(DOCKER_LIST) && has_layers()))
        };
        let tops = members.keys().filter(marks_a_bundle).filter_map(|marker| marker.parent());
        let Some(top) = tops.min().map(Path::to_owned) else { return Ok(None) };
        if !members.keys().all(|path| path.starts_with(&top)) {
            return Ok(None);
        }
        Ok(Some(Self::Tar { file: file.try_clone()?, members, top }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.open(name).is_ok()
    }

    /// Only one file of a tar can be read at a time.
    pub fn open(&self, name: &str) -> io::Result<Box<dyn Read + '_>> {
        let missing = || invalid(format!("it lacks the file {}", quoted(name)));
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name).canonicalize().map_err(|_| missing())?;
                if !path.starts_with(folder) || !path.is_file() {
                    return Err(invalid(format!("{} is not a file inside it", quoted(name))));
                }
                Ok(Box::new(File::open(path)?))
            }
            Self::Tar { file, members, top } => {
                let mut path = tidy(&top.join(name));
                for _ in 0..MAX_LINKS_FOLLOWED {
                    match members.get(&path).ok_or_else(missing)? {
                        Member::Link(target) => path.clone_from(target),
                        Member::Data { offset, length } => {
                            let mut file = file;
                            file.seek(SeekFrom::Start(*offset))?;
                            return Ok(Box::new(file.take(*length)));
                        }
                    }
                }
                Err(missing())
            }
        }
    }
}

impl Blobs for Bundle {
    fn manifest(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>> {
        self.blob(digest)
    }

    fn blob(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>> {
        self.open(&format!("blobs/sha256/{}", digest.hex()))
    }
}

/// `None` as soon as the tar cannot be a bundle. What is wrong with it is found when it is read
/// as a root filesystem.
fn list(mut file: &File) -> Option<HashMap<PathBuf, Member>> {
    file.rewind().ok()?;
    let mut headers = tar::Archive::new(file);
    for entry in headers.entries_with_seek().ok()?.raw(true).take(MAX_MEMBERS) {
        let entry = entry.ok()?;
        (entry.header().entry_type().is_file() || entry.size() <= MAX_NAME_BYTES).then_some(())?;
    }
    file.rewind().ok()?;
    let mut members = HashMap::new();
    let mut archive = tar::Archive::new(file);
    // A member has at most three headers before its own.
    for (count, entry) in archive.entries_with_seek().ok()?.enumerate() {
        let entry = entry.ok()?;
        let path = tidy(&entry.path().ok()?);
        (count < MAX_MEMBERS / 4 - 1 && path.components().count() <= MAX_MEMBER_DEPTH)
            .then_some(())?;
        let member = match entry.header().entry_type() {
            EntryType::Regular => {
                Member::Data { offset: entry.raw_file_position(), length: entry.size() }
            }
            EntryType::Link => Member::Link(tidy(&entry.link_name().ok()??)),
            EntryType::Symlink => {
                Member::Link(tidy(&path.parent()?.join(entry.link_name().ok()??)))
            }
            _ => continue,
        };
        members.insert(path, member);
    }
    Some(members)
}

/// Relative, with no `.` or `..`. As in a root folder, `..` at the top stays there.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}
