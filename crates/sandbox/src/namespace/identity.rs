//! Who the guest is, inside and on the host.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::plan::{Content, Entry};
use super::{mounts, spawn};
use crate::error::{Result, SandboxError, Step};

/// Above the ranges that systemd and `useradd` hand out, and below 2^31, which some tools misread.
const FIRST_RANGE: u32 = 0x7000_0000;
const RANGE_SIZE: u32 = 1 << 16;
const RANGES: u32 = 4000;
/// One lock file for each range. It is shared by every Stockade on the machine.
const RANGE_LOCKS: &str = "/run/stockade/uid-ranges";

/// The user that commands run as, as they see it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Guest {
    pub uid: u32,
    pub gid: u32,
}

impl Guest {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    /// The caller's own ids, so that listings look the same inside, unless the caller is root.
    pub fn ordinary() -> Self {
        const FIRST_USER: u32 = 1000;
        match geteuid().as_raw() {
            0 => Self { uid: FIRST_USER, gid: FIRST_USER },
            uid => Self { uid, gid: getegid().as_raw() },
        }
    }
}

/// The user that the guest is on the host.
pub struct HostIdentity {
    /// The first id of a range that is this sandbox's alone, and the lock that says so.
    range: Option<(u32, File)>,
}

impl HostIdentity {
    pub(super) fn claim() -> Result<Self> {
        if !geteuid().is_root() || !can_map_ranges() {
            return Ok(Self { range: None });
        }
        let range = lock_free_range().step("reserve a uid range").map_err(|error| {
            error.with_remedy(format!("Make {RANGE_LOCKS} writable, or run as an ordinary user."))
        })?;
        Ok(Self { range: Some(range) })
    }

    pub fn has_own_range(&self) -> bool {
        self.range.is_some()
    }

    /// True in a container with few ids, where the guest can only be the container's root.
    pub fn shares_root(&self) -> bool {
        self.ids().0 == 0
    }

    pub(super) fn ids(&self) -> (u32, u32) {
        match self.range {
            Some((first, _)) => (first, first),
            None => (geteuid().as_raw(), getegid().as_raw()),
        }
    }

    /// Makes this identity the root of the gate's user namespace.
    pub(super) fn map_into(&self, gate: Pid) -> Result<()> {
        let count = if self.has_own_range() { RANGE_SIZE } else { 1 };
        process_folder(gate)
            .and_then(|gate| write_maps(&gate, (0, 0), self.ids(), count))
            .step("map the sandbox's user ids")
    }

    /// With a range of its own the guest owns no file on the host. So each shared folder becomes an
    /// idmapped mount, through which its owner's files are the guest's. Nothing is chowned.
    pub(crate) fn shifted_trees(&self, entries: &[Entry]) -> Result<Vec<OwnedFd>> {
        let mut mappings = HashMap::new();
        let mut trees = Vec::new();
        for entry in entries.iter().filter(|_| self.has_own_range()) {
            let Content::Shared { source, writable } = &entry.content else { continue };
            let tree = mounts::clone_tree(source, *writable)?;
            let stat = rustix::fs::fstat(&tree).step(format_args!("read {}", source.display()))?;
            let mapping = match mappings.entry((stat.st_uid, stat.st_gid)) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => {
                    let mapping = self.mapping_from(*new.key()).step("make an id mapping")?;
                    new.insert(mapping)
                }
            };
            // Unmapped, a read-only mount still shows whatever anyone may read.
            if let Err(cause) = mounts::shift_owners(&tree, mapping)
                && *writable
            {
                return Err(no_idmapped_mounts(source, &cause));
            }
            trees.push(tree);
        }
        Ok(trees)
    }

    fn mapping_from(&self, owner: (u32, u32)) -> io::Result<File> {
        let holder = spawn::user_namespace_holder()?;
        write_maps(&process_folder(holder.pid())?, owner, self.ids(), 1)?;
        File::open(format!("/proc/{}/ns/user", holder.pid()))
    }
}

/// `process` is its folder under /proc.
pub(super) fn write_maps(
    process: &OwnedFd,
    inside: (u32, u32),
    outside: (u32, u32),
    count: u32,
) -> io::Result<()> {
    let write = |name: &str, text: String| {
        let file =
            rustix::fs::openat(process, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, text.as_bytes()).map(drop)
    };
    if count == 1 {
        // The kernel's condition for letting an ordinary user map a group.
        write("setgroups", "deny".into())?;
    }
    write("uid_map", format!("{} {} {count}", inside.0, outside.0))?;
    Ok(write("gid_map", format!("{} {} {count}", inside.1, outside.1))?)
}

fn process_folder(pid: Pid) -> io::Result<OwnedFd> {
    File::open(format!("/proc/{pid}")).map(Into::into)
}

fn can_map_ranges() -> bool {
    let end = u64::from(FIRST_RANGE + RANGES * RANGE_SIZE);
    fs::read_to_string("/proc/self/uid_map").unwrap_or_default().lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if first <= FIRST_RANGE.into() && first + count >= end)
    })
}

fn lock_free_range() -> io::Result<(u32, File)> {
    DirBuilder::new().recursive(true).mode(0o700).create(RANGE_LOCKS)?;
    for index in 0..RANGES {
        let lock = File::create(Path::new(RANGE_LOCKS).join(index.to_string()))?;
        if rustix::fs::flock(lock.as_fd(), rustix::fs::FlockOperation::NonBlockingLockExclusive)
            .is_ok()
        {
            return Ok((FIRST_RANGE + index * RANGE_SIZE, lock));
        }
    }
    Err(io::Error::other(format!("all {RANGES} are in use")))
}

fn no_idmapped_mounts(source: &Path, cause: &io::Error) -> SandboxError {
    SandboxError::new(
        format!("could not make an idmapped mount of {}: {cause}", source.display()),
        "As root, Stockade needs one for each writable folder. Run it as an ordinary user, move the \
         folder to ext4, XFS or Btrfs, or share it read-only.",
    )
}
