//! Even `git status` rewrites the index, to cache the files' times. That is no change by the agent,
//! and when the user's editor does it, it is no conflict.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use stockade_sandbox::SandboxError;
use stockade_sandbox::transfer::ChangeSet;

const INDEX: &str = ".git/index";
/// Enough for two million files.
const MAX_BYTES: u64 = 256 << 20;
/// An entry's times, inode, mode, owner and size come first, and then its hash and flags.
const MODE: std::ops::Range<usize> = 24..28;
const HASH_START: usize = 40;
const NAME_START: usize = 62;
const CHECKSUM_BYTES: usize = 20;

/// Git replaces the index by a rename, so an open file goes on holding this version.
pub(super) fn hold(workspace: &Path, review: &Path) -> Option<File> {
    if ChangeSet::load(review).ok()?.is_some_and(|earlier| earlier.has(Path::new(INDEX))) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let index =
        openat2(CWD, workspace.join(INDEX), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    index.ok().map(File::from)
}

/// `first` is what [`hold`] returned.
pub(super) fn overlook_refreshes(
    set: &mut ChangeSet,
    first: Option<File>,
) -> Result<(), SandboxError> {
    let path = Path::new(INDEX);
    if !set.has(path) {
        return Ok(());
    }
    let held = || {
        let mut bytes = Vec::new();
        first?.take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let kept = set.read_old(path, MAX_BYTES).filter(|old| set.has_base(path, old));
    let Some(old) = kept.or_else(held) else { return Ok(()) };
    let is_alike = |other: &Vec<u8>| staged(&old).is_some_and(|old| staged(other) == Some(old));
    if set.read_new(path, MAX_BYTES).as_ref().is_some_and(is_alike) {
        return set.discard([path].into_iter());
    }
    match set.read_host(path, MAX_BYTES).filter(is_alike) {
        Some(now) if !set.has_base(path, &now) => set.rebase(path),
        _ => Ok(()),
    }
}

/// Each entry's mode, and its hash, flags and name. `None` for any but the usual formats.
pub(super) fn staged(index: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let number = |bytes: &[u8]| Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize);
    let (header, mut rest) = index.split_at_checked(12)?;
    if !matches!(&header[..8], b"DIRC\0\0\0\x02" | b"DIRC\0\0\0\x03") {
        return None;
    }
    let mut entries = Vec::new();
    for _ in 0..number(&header[8..])? {
        let has_more_flags = rest.get(NAME_START - 2)? & 0x40 != 0;
        let name = NAME_START + 2 * usize::from(has_more_flags);
        let end = name + rest.get(name..)?.iter().position(|byte| *byte == 0)?;
        entries.push((&rest[MODE], &rest[HASH_START..end]));
        rest = rest.get((end + 1).next_multiple_of(8)..)?;
    }
    // Extensions in capitals are caches. Others change what the entries mean.
    while rest.len() > CHECKSUM_BYTES {
        rest = rest.get(8 + number(&rest[4..])?..).filter(|_| rest[0].is_ascii_uppercase())?;
    }
    (rest.len() == CHECKSUM_BYTES).then_some(entries)
}
