//! Disk space that is set aside for a prune, which must write before it can give anything back.

use std::fs;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::process::{Resource, getrlimit};

use crate::{Home, files};

/// Room to move a full write-ahead log into the database, and as much again for a prune's steps.
const BYTES: u64 = 8 << 20;

/// Best effort. It never takes more than half of what is free.
pub(super) fn keep(home: &Home) {
    let path = path(home);
    if fs::metadata(&path).is_ok_and(|reserve| reserve.len() >= BYTES) {
        return;
    }
    release(home);
    let has_room = statvfs(home.state_dir())
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >= 2 * BYTES);
    // Passing that limit would end the process.
    let is_allowed = getrlimit(Resource::Fsize).current.is_none_or(|most| most >= BYTES);
    if has_room
        && is_allowed
        && let Ok(file) = files::create_file(&path)
        && fallocate(file, FallocateFlags::empty(), 0, BYTES).is_err()
    {
        release(home);
    }
}

pub(super) fn release(home: &Home) {
    let _ = fs::remove_file(path(home));
}

fn path(home: &Home) -> PathBuf {
    home.state_dir().join("audit.reserve")
}
