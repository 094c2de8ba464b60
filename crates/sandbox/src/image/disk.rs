//! An image as a squashfs, for a VM to mount.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use backhand::compression::{CompressionAction, Compressor};
use backhand::{BackhandError, FilesystemCompressor, FilesystemWriter, NodeHeader, SuperBlock};

use super::archive::{Contents, ExtentReader};
use super::layer::{BUFFER_BYTES, MAX_IMAGE_BYTES};
use super::tree::{Attributes, Kind, invalid};

/// The guest reads a whole block to get one page of it.
const BLOCK_BYTES: u32 = 64 << 10;

/// Hard links become separate files, since the writer has none. Large ones share their blocks.
pub(super) fn write(contents: &Contents, out: &File) -> io::Result<()> {
    let mut disk = FilesystemWriter::default();
    disk.set_kind(backhand::kind::Kind::new_v4(&Uncompressed));
    // The format must name a compressor, and this is the one that every kernel has.
    disk.set_compressor(FilesystemCompressor::new(Compressor::Gzip, None)?);
    disk.set_block_size(BLOCK_BYTES);
    disk.set_root_mode(0o755);
    let mut bytes = 0;
    contents.tree.walk(|path, node| {
        let Attributes { mode, uid, gid, modified } = node.attributes;
        let header = NodeHeader::new(mode, uid, gid, modified);
        let path = OsStr::from_bytes(path);
        Ok(match &node.kind {
            Kind::Folder => disk.push_dir(path, header),
            Kind::Fifo => disk.push_fifo(path, header),
            Kind::Symlink(target) => disk.push_symlink(OsStr::from_bytes(target), path, header),
            Kind::File(extent) => {
                bytes += extent.length;
                if bytes > MAX_IMAGE_BYTES {
                    return Err(invalid("its hard links add up to too much"));
                }
                disk.push_file(ExtentReader::new(&contents.file, *extent), path, header)
            }
        }?)
    })?;
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    disk.write(&mut out)?;
    out.flush()
}

/// Makes every block grow, upon which the writer stores the block as it is. Decompressing would
/// take most of a guest's time to start a program, above all under emulation.
struct Uncompressed;

impl CompressionAction for Uncompressed {
    type Error = BackhandError;
    type Compressor = Compressor;
    type FilesystemCompressor = FilesystemCompressor;
    type SuperBlock = SuperBlock;

    fn compress(
        &self,
        block: &[u8],
        _: FilesystemCompressor,
        _: u32,
    ) -> Result<Vec<u8>, BackhandError> {
        Ok(vec![0; block.len() + 1])
    }

    fn decompress(&self, _: &[u8], _: &mut Vec<u8>, _: Compressor) -> Result<(), BackhandError> {
        Err(io::Error::from(io::ErrorKind::Unsupported).into())
    }
}
