//! The steps that only add files. Each becomes a layer, made on the host with no sandbox.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use stockade_sandbox::image::{Digest, Draft, TAR_HEADER_BYTES, decompress, is_tar};
use tar::{Builder, EntryType, Header};

use super::context::Context;
use super::plan::{Copy, CopySource};
use crate::images::bundle::tidy;
use crate::images::messages::invalid;

const FOLDER_MODE: u32 = 0o755;
const INLINE_MODE: u32 = 0o644;

pub(super) struct Layer<'a, 'store> {
    draft: &'a mut Draft<'store>,
    tar: Builder<BufWriter<File>>,
    /// The uid and gid, if one was asked for.
    owner: Option<(u32, u32)>,
    mode: Option<u32>,
}

impl<'a, 'store> Layer<'a, 'store> {
    pub fn new(draft: &'a mut Draft<'store>, owner: Option<(u32, u32)>) -> io::Result<Self> {
        let tar = Builder::new(BufWriter::new(tempfile::tempfile_in(draft.scratch_folder())?));
        Ok(Self { draft, tar, owner, mode: None })
    }

    /// Adds the layer to the draft, and returns its digest.
    pub fn finish(self) -> io::Result<Digest> {
        let mut file = self.tar.into_inner()?.into_inner()?;
        file.rewind()?;
        self.draft.add_layer(file)
    }

    /// Makes those of `path` and its parents that are missing.
    pub fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        let missing = path.ancestors().take_while(|folder| !self.draft.is_folder(folder));
        for folder in missing.collect::<Vec<_>>().into_iter().rev() {
            if self.draft.exists(folder) {
                return Err(invalid(format!("{} is a file, not a folder", folder.display())));
            }
            let mut header = self.header(EntryType::Directory, FOLDER_MODE, 0);
            header.set_mode(FOLDER_MODE);
            self.tar.append_data(&mut header, tidy(folder), io::empty())?;
        }
        Ok(())
    }

    pub fn copy(&mut self, copy: &Copy, context: &Context) -> io::Result<()> {
        self.mode = copy.mode;
        let destination = &copy.destination;
        let into_folder = copy.into_folder || self.draft.is_folder(destination);
        let mut files = 0;
        let mut place_for = |layer: &mut Self, name: &Path| {
            files += 1;
            if files > 1 && !into_folder {
                return Err(invalid("several files need a destination that ends with /"));
            }
            let place = if into_folder { destination.join(name) } else { destination.clone() };
            layer.make_folder(place.parent().unwrap_or(&place)).map(|()| place)
        };
        for source in &copy.sources {
            let found = match source {
                CopySource::Context(pattern) => context.find(pattern)?,
                CopySource::Inline { name, text } => {
                    let place = place_for(self, Path::new(name))?;
                    let mut header = self.header(EntryType::Regular, INLINE_MODE, 0);
                    header.set_size(text.len() as u64);
                    self.tar.append_data(&mut header, tidy(&place), text.as_bytes())?;
                    continue;
                }
            };
            for (name, path) in found {
                if path.is_dir() {
                    self.make_folder(destination)?;
                    context.walk(&path, &mut |inner| {
                        self.add(
                            inner,
                            &destination.join(inner.strip_prefix(&path).unwrap_or(inner)),
                        )
                    })?;
                } else if copy.unpacks && holds_a_tar(&path)? {
                    self.make_folder(destination)?;
                    self.unpack(&path, destination)?;
                } else {
                    let place = place_for(self, &name)?;
                    self.add(&path, &place)?;
                }
            }
        }
        Ok(())
    }

    /// Sockets, pipes and devices are left out.
    fn add(&mut self, path: &Path, place: &Path) -> io::Result<()> {
        if place.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".wh.")) {
            return Err(invalid("no name in an image can start with .wh."));
        }
        let metadata = fs::symlink_metadata(path)?;
        let modified = metadata.mtime().try_into().unwrap_or(0);
        let header = |kind| self.header(kind, metadata.mode(), modified);
        if metadata.is_symlink() {
            let mut header = header(EntryType::Symlink);
            self.tar.append_link(&mut header, tidy(place), fs::read_link(path)?)
        } else if metadata.is_file() {
            let mut header = header(EntryType::Regular);
            header.set_size(metadata.len());
            self.tar.append_data(&mut header, tidy(place), File::open(path)?.take(metadata.len()))
        } else if metadata.is_dir() && !self.draft.is_folder(place) {
            // A folder that exists is left alone: it may be a link, as /bin often is.
            let mut header = header(EntryType::Directory);
            self.tar.append_data(&mut header, tidy(place), io::empty())
        } else {
            Ok(())
        }
    }

    /// Entries keep their owners, unless one was asked for.
    fn unpack(&mut self, archive: &Path, destination: &Path) -> io::Result<()> {
        let below_destination = |path: &Path| {
            if path.components().any(|component| component == Component::ParentDir) {
                return Err(invalid(format!("the archive's {path:?} leads out of its folder")));
            }
            Ok(destination.join(tidy(path)))
        };
        for entry in tar::Archive::new(decompress(File::open(archive)?)?).entries()? {
            let mut entry = entry?;
            let (place, original) = (below_destination(&entry.path()?)?, entry.header());
            let kind = match original.entry_type() {
                EntryType::GNUSparse | EntryType::Continuous => EntryType::Regular,
                kind => kind,
            };
            let mut header = self.header(kind, original.mode()?, original.mtime().unwrap_or(0));
            if self.owner.is_none() {
                header.set_uid(original.uid().unwrap_or(0));
                header.set_gid(original.gid().unwrap_or(0));
            }
            let link = entry.link_name()?.unwrap_or_default().into_owned();
            match kind {
                EntryType::Directory if self.draft.is_folder(&place) => {}
                EntryType::Symlink => self.tar.append_link(&mut header, tidy(&place), link)?,
                EntryType::Link => {
                    let original = tidy(&below_destination(&link)?);
                    self.tar.append_link(&mut header, tidy(&place), original)?;
                }
                EntryType::Regular | EntryType::Directory => {
                    header.set_size(entry.size());
                    self.tar.append_data(&mut header, tidy(&place), &mut entry)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn header(&self, kind: EntryType, mode: u32, modified: u64) -> Header {
        let (uid, gid) = self.owner.unwrap_or_default();
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(self.mode.unwrap_or(mode) & 0o7777);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_mtime(modified);
        header.set_size(0);
        header
    }
}

/// By its contents, as Docker tells.
fn holds_a_tar(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if path.is_file() {
        // A file that only begins like a compressed one is copied as it is.
        let _ = decompress(File::open(path)?)?.take(TAR_HEADER_BYTES).read_to_end(&mut start);
    }
    Ok(is_tar(&start))
}
