//! Who made a call, and what the modes of files let it do.

use std::{fs, io};

use rustix::fs::{Access, Stat};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use crate::notify::{Status, Thread};

/// User and group ids are as the tracer sees them, like those of a file that it looks at.
#[derive(Clone)]
pub(super) struct Caller {
    /// As the guest numbers it.
    pub pid: u32,
    parent: Option<Thread>,
    thread: Thread,
    uid: u32,
    groups: Vec<u32>,
    is_privileged: bool,
}

impl Caller {
    pub fn find(thread: Thread) -> io::Result<Self> {
        let status = thread.status()?;
        // The last of the four ids is the one for files.
        let for_files = |name| status.numbers(name).last().ok_or(Errno::SRCH);
        Ok(Self {
            pid: inner_pid(&status).ok_or(Errno::SRCH)?,
            parent: status.numbers("PPid:").next().map(Thread),
            uid: for_files("Uid:")?,
            groups: status.numbers("Groups:").chain([for_files("Gid:")?]).collect(),
            is_privileged: status.capabilities().contains(CapabilitySet::DAC_OVERRIDE),
            thread,
        })
    }

    pub fn parent_pid(&self) -> Option<u32> {
        inner_pid(&self.parent?.status().ok()?)
    }

    pub fn may(&self, access: Access, file: &Stat) -> bool {
        let shift = match file.st_uid == self.uid {
            true => 6,
            false if self.groups.contains(&file.st_gid) => 3,
            false => 0,
        };
        (file.st_mode >> shift) & access.bits() != 0 || self.overrides(file)
    }

    pub fn owns(&self, file: &Stat) -> bool {
        file.st_uid == self.uid || self.overrides(file)
    }

    /// Whether it may get into a folder that is closed to the tracer.
    pub fn may_see_more(&self) -> bool {
        self.is_privileged || self.uid != rustix::process::geteuid().as_raw()
    }

    /// Root in a user namespace has no power over the files of a user who is not mapped there.
    fn overrides(&self, file: &Stat) -> bool {
        let maps_owner = |map: String| is_mapped(&map, file.st_uid);
        self.is_privileged && fs::read_to_string(self.thread.entry("uid_map")).is_ok_and(maps_owner)
    }
}

fn inner_pid(status: &Status) -> Option<u32> {
    status.numbers("NStgid:").last()
}

fn is_mapped(map: &str, uid: u32) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [_, first, count] if (first..first + count).contains(&uid.into()))
    })
}
