//! Volumes from and to tarballs. Only files and folders travel.

use std::cell::Cell;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use tar::EntryType;

use super::Usage;
use super::tree::{Inside, Tree, check_count};

/// Of headers between two files, which the reader holds in memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Fills `folder`, which nobody else can reach yet. Also returns how many entries were dropped.
pub fn unpack(archive: impl Read, folder: &Path, quota: u64) -> io::Result<(Usage, u64)> {
    let mut archive = BufReader::new(archive);
    let source: Box<dyn Read> = match archive.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(archive)),
        false => Box::new(archive),
    };
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { source, allowance: &allowance });
    let (tree, mut usage, mut dropped) = (Tree::open(folder)?, Usage::default(), 0);
    for (count, entry) in (0..).zip(archive.entries().map_err(damaged)?) {
        check_count(count)?;
        let mut entry = entry.map_err(damaged)?;
        let path = Inside::parse(entry.path().map_err(damaged)?)?;
        usage.bytes = usage.bytes.saturating_add(entry.size());
        usage.check(quota)?;
        allowance.set(entry.size() + MAX_HEADER_BYTES);
        match entry.header().entry_type() {
            EntryType::Directory => usage.entries += tree.make_folder(&path)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                usage.entries += tree.make_parent(&path)? + 1;
                let mut file = File::create(folder.join(path.as_path()))?;
                let copied = io::copy(&mut entry, &mut file);
                if copied.map_err(damaged)? != entry.size() {
                    return Err(damaged(ErrorKind::UnexpectedEof.into()));
                }
                // The owner can always read and replace it, and nothing is setuid.
                let mode = entry.header().mode().unwrap_or(0o644) & 0o777 | 0o600;
                file.set_permissions(Permissions::from_mode(mode))?;
                let seconds = entry.header().mtime().unwrap_or(0).min(u32::MAX.into());
                file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?;
            }
            EntryType::XGlobalHeader => {}
            _ => dropped += 1,
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    usage.check(quota)?;
    Ok((usage, dropped))
}

/// A plain tar. A guest can make a sparse file of any length, so `quota` holds here too.
pub fn pack(tree: &Tree, out: impl Write, quota: u64) -> io::Result<()> {
    let (mut archive, mut usage) = (tar::Builder::new(out), Usage::default());
    tree.walk(|path, facts| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(facts.mode() & 0o777);
        header.set_mtime(facts.mtime().try_into().unwrap_or(0));
        header.set_uid(0);
        header.set_gid(0);
        if facts.is_dir() {
            header.set_entry_type(EntryType::Directory);
            header.set_size(0);
            return archive.append_data(&mut header, path.as_path(), io::empty());
        }
        usage.bytes = usage.bytes.saturating_add(facts.len());
        usage.check(quota)?;
        header.set_size(facts.len());
        // The file may grow or shrink meanwhile, and the header has its length already.
        let content = tree.read(path)?.chain(io::repeat(0)).take(facts.len());
        archive.append_data(&mut header, path.as_path(), content)
    })?;
    archive.into_inner()?.flush()
}

pub fn pack_compressed(tree: &Tree, out: &File, quota: u64) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    pack(tree, &mut out, quota)?;
    out.try_finish()
}

fn damaged(cause: io::Error) -> io::Error {
    if cause.raw_os_error().is_some() {
        return cause;
    }
    let cause = stockade_store::escape(&cause.to_string().chars().take(100).collect::<String>());
    io::Error::new(ErrorKind::InvalidInput, format!("this is not a whole tar or tar.gz: {cause}"))
}

struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names go in as they are, which the builder would refuse.
    fn tarball(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, kind, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o4755);
            header.set_link_name("..").unwrap();
            header.set_cksum();
            archive.append(&header, *content).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn links_are_dropped_and_lead_nowhere() {
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().join("files");
        std::fs::create_dir(&folder).unwrap();
        let archive = tarball(&[
            ("up", EntryType::Symlink, b""),
            ("hard", EntryType::Link, b""),
            ("pipe", EntryType::Fifo, b""),
            ("/up/file", EntryType::Regular, b"canary"),
        ]);
        let (usage, dropped) = unpack(&archive[..], &folder, 100).unwrap();
        assert_eq!((usage.bytes, usage.entries, dropped), (6, 2, 3));
        assert_eq!(folder.join("up/file").metadata().unwrap().mode() & 0o7777, 0o755);
        assert!(!outer.path().join("file").exists());
    }

    #[test]
    fn a_bad_tarball_is_the_senders_fault() {
        let whole = tarball(&[("file", EntryType::Regular, &[1; 2000])]);
        let cases = [
            (tarball(&[("../file", EntryType::Regular, b"")]), ErrorKind::InvalidInput),
            (tarball(&[("x", EntryType::GNULongName, &[b'a'; 1 << 17])]), ErrorKind::InvalidInput),
            (tarball(&[("file", EntryType::Regular, &[0; 3000])]), ErrorKind::QuotaExceeded),
            (whole[..1000].to_vec(), ErrorKind::InvalidInput),
            ([&GZIP_MAGIC[..], b"not gzip"].concat(), ErrorKind::InvalidInput),
        ];
        for (archive, kind) in cases {
            let folder = tempfile::tempdir().unwrap();
            assert_eq!(unpack(&archive[..], folder.path(), 2500).err().unwrap().kind(), kind);
        }
    }
}
