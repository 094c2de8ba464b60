//! The limit on a guest's sparse files.
//!
//! A tar or a transfer spells holes out, so one empty file of a terabyte would fill the host's disk.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

pub(crate) const MAX_HOLE_BYTES: u64 = 1 << 30;

pub(crate) fn hole_bytes(found: &Metadata) -> u64 {
    found.len().saturating_sub(found.blocks() * 512)
}

pub(crate) fn is_mostly_holes(file: &File) -> bool {
    file.metadata().is_ok_and(|found| hole_bytes(&found) > MAX_HOLE_BYTES)
}
