//! Mounts an image with the sandbox's layer over it.

use std::os::fd::OwnedFd;
use std::os::unix::fs::chown;
use std::path::Path;
use std::{fs, io};

use rustix::mount::MountAttrFlags;

use super::image_root::CHANGES_FOLDER;
use super::mount_calls::{attach, new_filesystem};
use super::plan::Overlay;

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
