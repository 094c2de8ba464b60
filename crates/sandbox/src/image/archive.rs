//! The flattened tar that an image is stored as.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tar::{Builder, EntryType, Header};

use super::layer;
use super::tree::{Attributes, Extent, Kind, Source, Tree, invalid};

/// Only small files, such as `/etc/passwd`, are read from an image on the host.
const MAX_READ_BYTES: u64 = 4 << 20;

/// A stored image's files. Paths are resolved inside the image.
pub struct Contents {
    pub(super) tree: Tree,
    pub(super) file: File,
}

impl Contents {
    pub(super) fn load(archive: &Path) -> io::Result<Self> {
        let file = File::open(archive)?;
        let mut tree = Tree::new();
        for entry in tar::Archive::new(&file).entries_with_seek()? {
            layer::add(&mut tree, &mut entry?, |entry| {
                let (offset, length) = (entry.raw_file_position(), entry.size());
                Ok(Extent { source: Source::Base, offset, length })
            })?;
        }
        Ok(Self { tree, file })
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.tree.target(bytes(path.as_ref())).is_some()
    }

    pub fn is_folder(&self, path: impl AsRef<Path>) -> bool {
        self.tree.target(bytes(path.as_ref())).is_some_and(|node| node.kind == Kind::Folder)
    }

    pub fn names_in(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let names = self.tree.names_in(bytes(folder.as_ref()));
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// `None` unless `path` leads to a small regular file.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let Kind::File(extent) = self.tree.target(bytes(path.as_ref()))?.kind else { return None };
        read_text(&self.file, extent)
    }
}

pub(super) fn read_text(file: &File, extent: Extent) -> Option<String> {
    let mut text = Vec::new();
    (extent.length <= MAX_READ_BYTES).then_some(())?;
    ExtentReader::new(file, extent).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// The same tree always gives the same bytes.
pub(super) fn write<'a>(
    tree: &Tree,
    file_for: impl Fn(Source) -> &'a File,
    out: impl Write,
) -> io::Result<()> {
    let mut builder = Builder::new(out);
    let mut first_names: HashMap<Extent, Vec<u8>> = HashMap::new();
    tree.walk(|path, node| {
        let mut append = |entry_type, link: &[u8], size, contents: &mut dyn Read| {
            let mut header = header(entry_type, node.attributes, size);
            let fields = header.as_old_mut();
            set_name(&mut builder, &mut fields.name, EntryType::GNULongName, path)?;
            set_name(&mut builder, &mut fields.linkname, EntryType::GNULongLink, link)?;
            header.set_cksum();
            builder.append(&header, contents)
        };
        let nothing = &mut io::empty();
        match &node.kind {
            Kind::Folder => append(EntryType::Directory, b"", 0, nothing),
            Kind::Fifo => append(EntryType::Fifo, b"", 0, nothing),
            Kind::Symlink(target) => append(EntryType::Symlink, target, 0, nothing),
            Kind::File(extent) => match first_names.entry(*extent) {
                Entry::Occupied(first) => append(EntryType::Link, first.get(), 0, nothing),
                Entry::Vacant(first) => {
                    first.insert(path.to_vec());
                    let mut contents = ExtentReader::new(file_for(extent.source), *extent);
                    append(EntryType::Regular, b"", extent.length, &mut contents)
                }
            },
        }
    })?;
    builder.into_inner()?.flush()
}

fn header(entry_type: EntryType, attributes: Attributes, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(entry_type);
    header.set_mode(attributes.mode.into());
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    header.set_mtime(attributes.modified.into());
    header.set_size(size);
    header
}

/// Keeps the name's exact bytes. The builder's own methods would tidy a link's target.
fn set_name(
    builder: &mut Builder<impl Write>,
    field: &mut [u8],
    long_form: EntryType,
    name: &[u8],
) -> io::Result<()> {
    let fitting = name.len().min(field.len());
    field[..fitting].copy_from_slice(&name[..fitting]);
    if fitting == name.len() {
        return Ok(());
    }
    let attributes = Attributes { mode: 0o644, uid: 0, gid: 0, modified: 0 };
    let mut header = header(long_form, attributes, name.len() as u64 + 1);
    let marker = b"././@LongLink";
    header.as_old_mut().name[..marker.len()].copy_from_slice(marker);
    header.set_cksum();
    builder.append(&header, name.chain(&[0][..]))
}

/// Reads by position, so that many can share one open file.
pub(super) struct ExtentReader<'a> {
    file: &'a File,
    left: Extent,
}

impl<'a> ExtentReader<'a> {
    pub fn new(file: &'a File, extent: Extent) -> Self {
        Self { file, left: extent }
    }
}

impl Read for ExtentReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.length.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.file.read_at(&mut buffer[..wanted], self.left.offset)?;
        if length == 0 {
            return Err(invalid("the stored archive is cut short"));
        }
        self.left.offset += length as u64;
        self.left.length -= length as u64;
        Ok(length)
    }
}
