//! Mounts an image, or the workspace, with a layer over it.

use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{
    FsMountFlags, MountAttrFlags, UnmountFlags, fsconfig_reconfigure, fsmount, unmount,
};

use super::image_root::CHANGES_FOLDER;
use super::mount_calls::{HARMLESS, attach, configure, new_filesystem};
use super::plan::Overlay;
use crate::channel::next_fd;
use crate::transfer::Layer;

pub(super) const REMEDY: &str = "Images need overlayfs, and Stockade's state on ext4, XFS or Btrfs. \
    Set STOCKADE_HOME to such a folder. In a container, that means a volume.";

/// Call it in an empty root, which it uses as a place to stand the two trees.
pub(super) fn mount(overlay: &Overlay, unpacked: &OwnedFd, layer: &OwnedFd) -> io::Result<OwnedFd> {
    attach(unpacked, Path::new("/image"))?;
    attach(layer, Path::new("/layer"))?;
    let (changes, work) = (format!("/layer/{CHANGES_FOLDER}"), "/layer/work");
    fs::create_dir(&changes)?;
    fs::create_dir(work)?;
    let (uid, gid) = overlay.owners.on_disk(0, 0);
    chown(&changes, Some(uid), Some(gid))?;
    let options = [
        ("lowerdir", "/image"),
        ("upperdir", &changes),
        ("workdir", work),
        ("userxattr", ""),
        // The layer does not outlive the sandbox, so nothing need ever wait for the disk.
        ("volatile", ""),
    ];
    // Setuid programs work here, and gain only the sandbox's own root.
    new_filesystem(c"overlay", &options, MountAttrFlags::MOUNT_ATTR_NODEV)
}

/// The workspace's overlay.
pub struct OverlayHandle {
    root: OwnedFd,
    context: OwnedFd,
}

impl OverlayHandle {
    /// Call it in an empty root, which it leaves empty.
    pub(super) fn mount(source: &OwnedFd, layer: &OwnedFd) -> io::Result<Self> {
        let stands = [(source, "/source"), (layer, "/pending")];
        stands.iter().try_for_each(|(tree, stand)| attach(tree, Path::new(stand)))?;
        let [upper, work] = Layer::OVERLAY_FOLDERS.map(|name| format!("/pending/{name}"));
        let options = [
            ("lowerdir", "/source"),
            ("upperdir", &upper),
            ("workdir", &work),
            ("userxattr", ""),
            // Otherwise every exit would flush the whole disk. Changes are flushed when recorded.
            ("volatile", ""),
        ];
        let context = configure(c"overlay", &options)?;
        let root = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, HARMLESS)?;
        for (_, stand) in stands {
            unmount(stand, UnmountFlags::DETACH)?;
            fs::remove_dir(stand)?;
        }
        Ok(Self { root, context })
    }

    pub(super) fn into_parts(self) -> [OwnedFd; 2] {
        [self.root, self.context]
    }

    pub(super) fn from_parts(parts: &mut impl Iterator<Item = OwnedFd>) -> io::Result<Self> {
        Ok(Self { root: next_fd(parts)?, context: next_fd(parts)? })
    }

    /// Makes the overlay forget the names that nobody is using, so that it looks them up again.
    pub fn refresh(&self) -> io::Result<()> {
        Ok(fsconfig_reconfigure(&self.context)?)
    }

    pub(crate) fn root(&self) -> io::Result<OwnedFd> {
        self.root.try_clone()
    }
}
