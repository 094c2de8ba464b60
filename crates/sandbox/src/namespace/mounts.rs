//! Builds the sandbox's root filesystem from a plan.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use super::plan::{Content, Entry, Plan, Root};
use crate::error::{Result, Step, checked};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// The kernel guards these by uid and not by capability, or they describe the host.
const READ_ONLY_IN_PROC: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];
const HIDDEN_FROM_GUEST: [&str; 4] =
    ["/proc/keys", "/proc/kcore", "/proc/timer_list", "/sys/firmware"];
const EMPTY_FOLDER: &str = "/.stockade/empty";
const EMPTY_FILE: &str = "/.stockade/empty-file";
const HARMLESS: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);

const PROC_REMEDY: &str = "The kernel allows that only where all of /proc is visible. In Docker, add \
    --security-opt systempaths=unconfined.";

/// Detached copies of everything that comes from the host.
pub(super) struct Trees {
    /// One for each `System` and `Shared` entry, in order.
    host: Vec<OwnedFd>,
    devices: Vec<OwnedFd>,
    processes: OwnedFd,
    /// Absent in containers that mask parts of /sys.
    system: Option<OwnedFd>,
}

impl Trees {
    /// `shifted` holds the `Shared` trees if the supervisor had to make them.
    pub fn open(entries: &[Entry], shifted: Vec<OwnedFd>) -> Result<Self> {
        // `pivot_root` refuses shared mounts.
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .step("make the mount namespace private")?;
        let mut shifted = shifted.into_iter();
        let host = entries.iter().filter_map(|entry| match &entry.content {
            Content::System(source) => Some(clone_tree(source, false)),
            Content::Shared { source, writable } => {
                Some(shifted.next().map_or_else(|| clone_tree(source, *writable), Ok))
            }
            _ => None,
        });
        // A device stays writable on a read-only mount, but its mode cannot be changed.
        let device = |path| {
            copy(Path::new(path), Attr::MOUNT_ATTR_RDONLY).step(format_args!("mount {path}"))
        };
        let no_exec = HARMLESS | Attr::MOUNT_ATTR_NOEXEC;
        Ok(Self {
            host: host.collect::<Result<_>>()?,
            devices: DEVICES.into_iter().map(device).collect::<Result<_>>()?,
            processes: new_filesystem(c"proc", &[], no_exec)
                .step("mount a new /proc")
                .map_err(|error| error.with_remedy(PROC_REMEDY))?,
            system: new_filesystem(c"sysfs", &[], no_exec | Attr::MOUNT_ATTR_RDONLY).ok(),
        })
    }

    /// Replaces the root. Returns the new `/dev/pts` and `/proc`.
    pub fn assemble(self, plan: &Plan, memory_limit: Option<u64>) -> Result<Vec<OwnedFd>> {
        let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
        // The host's root goes first, so that no link in a shared folder can lead back to it.
        let root = enter_empty_root().step("replace the root filesystem")?;
        let terminals = self.add_kernel_folders(&plan.root).step("fill /dev, /proc and /sys")?;
        let mut host = self.host.into_iter();
        for Entry { target, content } in &plan.entries {
            add(target, content, &mut host, memory_limit)
                .step(format_args!("set up {} in the sandbox", target.display()))
                .map_err(|error| {
                    error.with_remedy(
                        "A mount inside a read-only folder needs a target that already exists there. \
                         Choose another with --mount SRC:DST.",
                    )
                })?;
        }
        set_attributes(&root, 0, Attr::MOUNT_ATTR_RDONLY, None).step("make the root read-only")?;
        rustix::process::umask(umask);
        Ok(vec![terminals, self.processes])
    }

    fn add_kernel_folders(&self, root: &Root) -> io::Result<OwnedFd> {
        fs::create_dir_all(EMPTY_FOLDER)?;
        File::create(EMPTY_FILE)?;
        for (tree, path) in self.devices.iter().zip(DEVICES) {
            attach(tree, Path::new(path))?;
        }
        for (path, destination) in DEVICE_LINKS {
            symlink(destination, path)?;
        }
        let options = [("mode", "620"), ("ptmxmode", "666")];
        let terminals = new_filesystem(c"devpts", &options, Attr::MOUNT_ATTR_NOSUID)?;
        if matches!(root, Root::Empty) {
            return Ok(terminals);
        }
        attach(&terminals, Path::new("/dev/pts"))?;
        attach(&self.processes, Path::new("/proc"))?;
        if let Some(system) = &self.system {
            attach(system, Path::new("/sys"))?;
        }
        for path in READ_ONLY_IN_PROC.map(Path::new) {
            cover(path, |_| path, Attr::MOUNT_ATTR_RDONLY)?;
        }
        HIDDEN_FROM_GUEST.map(Path::new).into_iter().try_for_each(hide)?;
        Ok(terminals)
    }
}

/// A detached copy of a host path and the mounts below it.
pub(super) fn clone_tree(source: &Path, writable: bool) -> Result<OwnedFd> {
    let attributes = if writable { HARMLESS } else { HARMLESS | Attr::MOUNT_ATTR_RDONLY };
    // The path was checked in its canonical form, so a link in it now was swapped in since.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, source, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .map_err(io::Error::from)
        .and_then(|place| copy_at(&place, Path::new(""), attributes))
        .step(format_args!("mount {}", source.display()))
}

pub(super) fn shift_owners(tree: &OwnedFd, user_namespace: &File) -> io::Result<()> {
    set_attributes(tree, libc::AT_RECURSIVE, Attr::MOUNT_ATTR_IDMAP, Some(user_namespace))
}

fn enter_empty_root() -> io::Result<OwnedFd> {
    let root = new_filesystem(c"tmpfs", &[("mode", "755")], HARMLESS)?;
    // Any folder that exists will do as a place to stand it.
    move_onto(&root, Path::new("/proc"))?;
    rustix::process::fchdir(&root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    rustix::process::chdir("/")?;
    Ok(root)
}

fn add(
    target: &Path,
    content: &Content,
    host: &mut impl Iterator<Item = OwnedFd>,
    memory_limit: Option<u64>,
) -> io::Result<()> {
    match content {
        Content::System(_) | Content::Shared { .. } => {
            attach(&crate::channel::next_fd(host)?, target)
        }
        Content::Scratch { mode } => {
            // Without a cgroup, nothing else would count these files against the limit.
            let size = memory_limit.map_or("50%".to_owned(), |bytes| bytes.to_string());
            let options = [("mode", &*format!("{mode:o}")), ("size", &size)];
            attach(&new_filesystem(c"tmpfs", &options, HARMLESS)?, target)
        }
        Content::Link(destination) => match create_parent(target).and(symlink(destination, target))
        {
            // A persistent home keeps the links of earlier runs.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs::remove_file(target).and(symlink(destination, target))
            }
            outcome => outcome,
        },
        Content::File(bytes) => create_parent(target).and(fs::write(target, bytes)),
        Content::ReplacedBy(source) => cover(target, |_| source, Attr::MOUNT_ATTR_RDONLY),
        Content::Hidden => hide(target),
        Content::Pinned => cover(target, |_| target, Attr::empty()),
    }
}

fn hide(target: &Path) -> io::Result<()> {
    let empty = |is_folder| Path::new(if is_folder { EMPTY_FOLDER } else { EMPTY_FILE });
    cover(target, empty, Attr::MOUNT_ATTR_RDONLY)
}

/// Mounts over `target` if it exists. `source` is told whether the target is a folder.
fn cover<'a>(target: &Path, source: impl Fn(bool) -> &'a Path, attributes: Attr) -> io::Result<()> {
    match target.symlink_metadata() {
        Ok(found) => move_onto(&copy(source(found.is_dir()), attributes)?, target),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Mounts at `target`, making the mount point if it is missing.
fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
        fs::create_dir_all(target)?;
    } else if target.symlink_metadata().is_err() {
        create_parent(target)?;
        File::create_new(target)?;
    }
    move_onto(tree, target)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// A link at `target` is covered and not followed: /etc/resolv.conf often points into /run.
fn move_onto(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    Ok(mount::move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn copy(source: &Path, attributes: Attr) -> io::Result<OwnedFd> {
    copy_at(CWD, source, attributes)
}

fn copy_at(folder: impl AsFd, source: &Path, attributes: Attr) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(folder, source, flags)?;
    set_attributes(&tree, libc::AT_RECURSIVE, attributes, None)?;
    Ok(tree)
}

fn new_filesystem(kind: &CStr, options: &[(&str, &str)], attributes: Attr) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// Also makes the tree private, so that no later mount crosses in either direction.
fn set_attributes(tree: &OwnedFd, flags: i32, set: Attr, mapping: Option<&File>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: mapping.map_or(0, |file| file.as_raw_fd() as u64),
    };
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the kernel only reads the empty string and `size` bytes of `attributes`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    })?;
    Ok(())
}
