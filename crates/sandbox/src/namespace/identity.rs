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

use super::owners::Owners;
use super::plan::{Entry, Root};
use super::subordinate::Subordinates;
use super::{mount_calls, spawn};
use crate::error::{Result, SandboxError, Step};

/// Above the ranges that systemd and `useradd` hand out, and below 2^31, which some tools misread.
const FIRST_RANGE: u32 = 0x7000_0000;
pub(super) const RANGE_SIZE: u32 = 1 << 16;
const RANGES: u32 = 4000;
/// When Stockade is root, unpacked images belong to this range, which no sandbox is given.
const STORED_RANGE: u32 = FIRST_RANGE + RANGES * RANGE_SIZE;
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

/// Lines of an id map: the first id inside, the first outside, and how many.
pub(super) type Map = Vec<(u32, u32, u32)>;

/// The users that the guest's are on the host.
pub struct HostIdentity(Ids);

enum Ids {
    /// Only the caller's own.
    Own,
    Subordinate(Subordinates),
    /// The lock says that the range is this sandbox's alone.
    Range {
        first: u32,
        _lock: Option<File>,
    },
}

impl HostIdentity {
    pub(super) fn claim(several_users: bool) -> Result<Self> {
        if !geteuid().is_root() || !can_map_ranges() {
            return Ok(if several_users { Self::of_stored_images() } else { Self(Ids::Own) });
        }
        let (first, lock) = lock_free_range().step("reserve a uid range").map_err(|error| {
            error.with_remedy(format!("Make {RANGE_LOCKS} writable, or run as an ordinary user."))
        })?;
        Ok(Self(Ids::Range { first, _lock: Some(lock) }))
    }

    pub(super) fn of_stored_images() -> Self {
        Self(match geteuid().is_root() {
            true if can_map_ranges() => Ids::Range { first: STORED_RANGE, _lock: None },
            true => Ids::Own,
            false => Subordinates::find().map_or(Ids::Own, Ids::Subordinate),
        })
    }

    pub fn has_own_range(&self) -> bool {
        matches!(self.0, Ids::Range { .. })
    }

    pub fn has_several_ids(&self) -> bool {
        !matches!(self.0, Ids::Own)
    }

    /// True in a container with few ids, where the guest can only be the container's root.
    pub fn shares_root(&self) -> bool {
        self.ids().0 == 0
    }

    pub(super) fn ids(&self) -> (u32, u32) {
        match self.0 {
            Ids::Range { first, .. } => (first, first),
            _ => (geteuid().as_raw(), getegid().as_raw()),
        }
    }

    pub(super) fn owners(&self, guest: Guest) -> Owners {
        let fits = guest.uid.max(guest.gid) < RANGE_SIZE;
        if self.has_several_ids() && fits { Owners::Several(guest) } else { Owners::One(guest) }
    }

    pub(super) fn label(&self) -> String {
        match &self.0 {
            Ids::Subordinate(spare) => spare.label(),
            _ => self.ids().0.to_string(),
        }
    }

    /// Makes this identity the root of that process's user namespace.
    pub(super) fn map_into(&self, process: Pid) -> Result<()> {
        if let Ids::Subordinate(spare) = &self.0 {
            return spare.map_into(process).step("map your subordinate ids").map_err(|error| {
                error.with_remedy("Check your lines in /etc/subuid and /etc/subgid.")
            });
        }
        let (uid, gid) = self.ids();
        let count = if self.has_own_range() { RANGE_SIZE } else { 1 };
        process_folder(process)
            .and_then(|folder| write_maps(&folder, [uid, gid].map(|id| vec![(0, id, count)])))
            .step("map the sandbox's user ids")
    }

    /// With a range of its own the guest owns no file on the host. So each shared folder becomes an
    /// idmapped mount, through which its owner's files are the guest's. Nothing is chowned.
    /// An image's tree comes first.
    pub(crate) fn shifted_trees(&self, root: &Root, entries: &[Entry]) -> Result<Vec<OwnedFd>> {
        let Ids::Range { first, .. } = self.0 else { return Ok(Vec::new()) };
        let mut mappings = HashMap::new();
        let mut trees = Vec::new();
        if let Root::Image(overlay) = root {
            let tree = mount_calls::clone_tree(&overlay.unpacked, false)?;
            user_namespace([(); 2].map(|()| vec![(STORED_RANGE, first, RANGE_SIZE)]))
                .and_then(|mapping| mount_calls::shift_owners(&tree, &mapping))
                .step("make an idmapped mount of the image")
                .map_err(|error| error.with_remedy(super::overlay::REMEDY))?;
            trees.push(tree);
        }
        let paths = entries.iter().flat_map(|Entry { content, .. }| {
            content.shared_paths().into_iter().map(move |path| (path, content.writes_to_host()))
        });
        for ((source, writable), must_be_shifted) in paths {
            let tree = mount_calls::clone_tree(source, writable)?;
            let stat = rustix::fs::fstat(&tree).step(format_args!("read {}", source.display()))?;
            let mapping = match mappings.entry((stat.st_uid, stat.st_gid)) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => {
                    // What the guest's other users write keeps the range's own, unprivileged ids.
                    let map =
                        |owner| vec![(owner, first, 1), (first + 1, first + 1, RANGE_SIZE - 1)];
                    let mapping = user_namespace([stat.st_uid, stat.st_gid].map(map));
                    new.insert(mapping.step("make an id mapping")?)
                }
            };
            // Unmapped, a read-only mount still shows whatever anyone may read.
            if let Err(cause) = mount_calls::shift_owners(&tree, mapping)
                && must_be_shifted
            {
                return Err(no_idmapped_mounts(source, &cause));
            }
            trees.push(tree);
        }
        Ok(trees)
    }
}

/// A new child of the caller's user namespace, with these maps for users and groups.
pub(super) fn user_namespace(maps: [Map; 2]) -> io::Result<File> {
    let holder = spawn::user_namespace_holder()?;
    write_maps(&process_folder(holder.pid())?, maps)?;
    File::open(format!("/proc/{}/ns/user", holder.pid()))
}

/// `process` is its folder under /proc.
pub(super) fn write_maps(process: &OwnedFd, [users, groups]: [Map; 2]) -> io::Result<()> {
    let write = |name: &str, text: String| {
        let file =
            rustix::fs::openat(process, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, text.as_bytes()).map(drop)
    };
    let text = |map: Map| {
        let lines = map.into_iter().filter(|(_, _, count)| *count > 0);
        lines.map(|(inside, outside, count)| format!("{inside} {outside} {count}\n")).collect()
    };
    if matches!(groups[..], [(_, _, 1)]) {
        // The kernel's condition for letting an ordinary user map a group.
        write("setgroups", "deny".into())?;
    }
    write("uid_map", text(users))?;
    Ok(write("gid_map", text(groups))?)
}

fn process_folder(pid: Pid) -> io::Result<OwnedFd> {
    File::open(format!("/proc/{pid}")).map(Into::into)
}

fn can_map_ranges() -> bool {
    let end = u64::from(STORED_RANGE + RANGE_SIZE);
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
