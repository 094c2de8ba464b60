//! Applies one layer, a tar that may be compressed, to a tree.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use flate2::bufread::MultiGzDecoder;
use tar::{Entry, EntryType};

use super::tree::{Attributes, Extent, Kind, Source, Tree, WHITEOUT_PREFIX, components, invalid};
use crate::digest::{Digest, Hashing};

/// Of all an image's layers once decompressed, which is what stops a compression bomb.
pub const MAX_IMAGE_BYTES: u64 = 64 << 30;
/// The tar reader keeps an entry's long names and extended headers in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Padding after the end of the archive, which counts towards its digest.
const MAX_TRAILING_BYTES: u64 = 16 << 20;
pub const TAR_HEADER_BYTES: u64 = 512;
pub(super) const BUFFER_BYTES: usize = 256 << 10;

const OPAQUE_MARKER: &[u8] = b".wh..wh..opq";
/// Bookkeeping folders of the AUFS driver, left in old images.
const AUFS_PREFIX: &[u8] = b".wh..wh.";

/// A scratch file that holds the contents of new files until the image is written.
pub(super) struct Spool {
    writer: BufWriter<File>,
    length: u64,
    /// What is left of `MAX_IMAGE_BYTES`.
    room: u64,
}

impl Spool {
    pub fn new(file: File, room: u64) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), length: 0, room }
    }

    pub fn flushed(&mut self) -> io::Result<&File> {
        self.writer.flush()?;
        Ok(self.writer.get_ref())
    }

    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        let too_large = || invalid(format!("the image is over {} GiB", MAX_IMAGE_BYTES >> 30));
        self.room = self.room.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    fn keep(&mut self, contents: &mut impl Read, length: u64) -> io::Result<Extent> {
        if io::copy(contents, &mut self.writer)? != length {
            return Err(invalid("the archive ends in the middle of it"));
        }
        // The spare byte gives each empty file an offset of its own.
        self.writer.write_all(&[0])?;
        let offset = self.length;
        self.length += length + 1;
        Ok(Extent { source: Source::Spool, offset, length })
    }
}

/// Whether the first `TAR_HEADER_BYTES` of a file are those of an uncompressed tar.
pub fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

/// Undoes gzip or zstd, known by their first bytes: media types are often wrong.
pub fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(TAR_HEADER_BYTES).read_to_end(&mut magic)?;
    let input = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(input));
    let decoder: Box<dyn Read> = match magic[..] {
        // A tar starts with a file's name, which may be any bytes.
        _ if is_tar(&magic) => return Ok(Box::new(input)),
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            return Err(invalid("it is compressed with xz or bzip2, not gzip or zstd"));
        }
        _ => return Ok(Box::new(input)),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

/// Returns the digest of the decompressed layer, which OCI calls its diff id.
pub(super) fn apply(tree: &mut Tree, spool: &mut Spool, layer: impl Read) -> io::Result<Digest> {
    tree.begin_layer();
    let mut plain = Hashing::new(decompress(layer)?);
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { input: &mut plain, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry.map_err(not_a_tar)?;
        spool.reserve(MAX_HEADER_BYTES - allowance.get())?;
        spool.reserve(entry.size())?;
        allowance.set(entry.size());
        let path = entry.path_bytes().into_owned();
        add(tree, &mut entry, |entry| spool.keep(entry, entry.size()))
            .and_then(|()| io::copy(&mut entry, &mut io::sink()))
            .map_err(|cause| about(&path, &cause))?;
        allowance.set(MAX_HEADER_BYTES);
    }
    if io::copy(&mut plain.by_ref().take(MAX_TRAILING_BYTES), &mut io::sink())?
        == MAX_TRAILING_BYTES
    {
        return Err(invalid("too much follows the end of the archive"));
    }
    Ok(plain.digest())
}

/// `keep` says where a regular file's contents can be found later.
pub(super) fn add<'a, R: Read>(
    tree: &mut Tree,
    entry: &mut Entry<'a, R>,
    keep: impl FnOnce(&mut Entry<'a, R>) -> io::Result<Extent>,
) -> io::Result<()> {
    let entry_type = entry.header().entry_type();
    if entry_type == EntryType::XGlobalHeader {
        return Ok(());
    }
    let path = entry.path_bytes().into_owned();
    // The root is always a folder that belongs to root.
    let Some((parent, name)) = split(&path)? else { return Ok(()) };
    if name == OPAQUE_MARKER {
        return tree.white_out(&parent, None);
    }
    if components(&path).any(|name| name.starts_with(AUFS_PREFIX)) {
        return Ok(());
    }
    if let Some(hidden) = name.strip_prefix(WHITEOUT_PREFIX) {
        return tree.white_out(&parent, Some(hidden));
    }
    let link = entry.link_name_bytes().unwrap_or_default().into_owned();
    let kind = match entry_type {
        EntryType::Directory => Kind::Folder,
        // Before POSIX, a slash was all that marked a folder.
        EntryType::Regular if path.ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            refuse_pax_sparse(entry)?;
            Kind::File(keep(entry)?)
        }
        EntryType::Symlink => Kind::Symlink(link),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Link => {
            let original = split(&link)?.and_then(|(parent, name)| tree.entry(&parent, name));
            let original = original
                .filter(|node| node.kind != Kind::Folder)
                .ok_or_else(|| invalid("it is a hard link to something that is not a file here"))?;
            return tree.put(&parent, name, original.kind.clone(), original.attributes);
        }
        // A sandbox gets its devices from Stockade.
        EntryType::Char | EntryType::Block => return tree.white_out(&parent, Some(name)),
        other => return Err(invalid(format!("it has the unknown type {}", other.as_byte()))),
    };
    tree.put(&parent, name, kind, attributes(entry.header())?)
}

/// The parent and the last name, or `None` for the root. A leading slash means the image's root.
fn split(path: &[u8]) -> io::Result<Option<(Vec<u8>, &[u8])>> {
    let mut names = Vec::new();
    for name in components(path) {
        if name != b".." {
            names.push(name);
        } else if names.pop().is_none() {
            return Err(invalid("it leads out of the image's root"));
        }
    }
    Ok(names.pop().map(|name| (names.join(&b'/'), name)))
}

fn attributes(header: &tar::Header) -> io::Result<Attributes> {
    let fields = header.as_old();
    let owner = |field: &[u8], id: io::Result<u64>| {
        // Some writers leave the field blank for root.
        let id = if field.iter().all(|byte| matches!(byte, 0 | b' ')) { 0 } else { id? };
        let id = u32::try_from(id).ok().filter(|id| *id != u32::MAX);
        id.ok_or_else(|| invalid("its owner is out of range"))
    };
    Ok(Attributes {
        mode: (header.mode()? & 0o7777) as u16,
        uid: owner(&fields.uid, header.uid())?,
        gid: owner(&fields.gid, header.gid())?,
        modified: header.mtime().ok().and_then(|time| time.try_into().ok()).unwrap_or(0),
    })
}

/// The tar reader would take such a file's map of holes for its contents.
fn refuse_pax_sparse(entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    match records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
        true => Err(invalid("it is a sparse file in the PAX format, which is not supported")),
        false => Ok(()),
    }
}

fn about(path: &[u8], cause: &io::Error) -> io::Error {
    let path: String = String::from_utf8_lossy(path).chars().take(200).collect();
    let reason = cause.to_string();
    io::Error::new(cause.kind(), format!("{path:?}: {}", reason.escape_debug()).replace("\\'", "'"))
}

/// The tar reader quotes the bytes that it could not parse, and reports them as `Other`.
fn not_a_tar(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::Other => invalid("it is not a tar archive, or is damaged or cut short"),
        _ => cause,
    }
}

/// Fails, rather than ends, when more than the allowance is read.
struct Rationed<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| invalid("an entry's headers are too large"))?);
        Ok(length)
    }
}
