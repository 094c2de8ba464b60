//! The kernel's mount calls, in the forms that the sandbox uses.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MoveMountFlags, OpenTreeFlags,
};

use crate::error::{Result, Step, checked};

pub(super) const HARMLESS: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);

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

/// Mounts at `target`, making the mount point if it is missing.
pub(super) fn attach(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
        fs::create_dir_all(target)?;
    } else if target.symlink_metadata().is_err() {
        create_parent(target)?;
        File::create_new(target)?;
    }
    move_onto(tree, target)
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// A link at `target` is covered and not followed: /etc/resolv.conf often points into /run.
pub(super) fn move_onto(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    Ok(mount::move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

pub(super) fn copy(source: &Path, attributes: Attr) -> io::Result<OwnedFd> {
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

/// An option with no value is a flag.
pub(super) fn new_filesystem(
    kind: &CStr,
    options: &[(&str, &str)],
    attributes: Attr,
) -> io::Result<OwnedFd> {
    let context = configure(kind, options)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// Makes a filesystem, and returns its context.
pub(super) fn configure(kind: &CStr, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match *value {
            "" => mount::fsconfig_set_flag(&context, *key)?,
            value => mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(context)
}

/// Also makes the tree private, so that no later mount crosses in either direction.
pub(super) fn set_attributes(
    tree: &OwnedFd,
    flags: i32,
    set: Attr,
    mapping: Option<&File>,
) -> io::Result<()> {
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
