//! Whether an overlay would work.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{XattrFlags, setxattr, statfs};

/// ext4, XFS, Btrfs, tmpfs, F2FS and bcachefs: each can be either half of an overlay.
const PLAIN: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0xca45_1a4e];
/// ZFS and overlayfs. On other file systems, change times may be coarse or another machine's.
const ONLY_BELOW: [u32; 2] = [0x2fc1_2fc1, 0x794c_7630];

/// Why `source` cannot be overlaid with a layer in `folder`, if it cannot.
pub fn obstacle_to_overlay(source: &Path, folder: &Path) -> Option<&'static str> {
    let kind = |path| statfs(path).map_or(0, |found| found.f_type as u32);
    let has_attributes = || setxattr(folder, "user.stockade", b"", XattrFlags::empty()).is_ok();
    let lower = kind(source);
    // Root needs an idmapped mount, which the others may not allow.
    let is_root = rustix::process::geteuid().is_root();
    if !kernel_has_overlays() {
        Some("this kernel has no overlayfs")
    } else if !PLAIN.contains(&kind(folder)) || !has_attributes() {
        Some("the file system of Stockade's state cannot hold an overlay")
    } else if !PLAIN.contains(&lower) && (is_root || !ONLY_BELOW.contains(&lower)) {
        Some("its file system does not suit an overlay")
    } else if has_mount_below(&fs::read("/proc/self/mountinfo").unwrap_or_default(), source) {
        Some("another file system is mounted in it")
    } else {
        None
    }
}

/// A module is loaded on first use.
fn kernel_has_overlays() -> bool {
    let has_module = || {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        Path::new("/lib/modules").join(release).join("kernel/fs/overlayfs").exists()
    };
    fs::read_to_string("/proc/filesystems").is_ok_and(|list| list.contains("\toverlay\n"))
        || has_module()
}

fn has_mount_below(mountinfo: &[u8], folder: &Path) -> bool {
    let as_listed = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let prefix: Vec<u8> =
        folder.as_os_str().as_bytes().iter().chain(b"/").flat_map(as_listed).collect();
    let lines = mountinfo.split(|byte| *byte == b'\n');
    let mut points = lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    points.any(|point| point.starts_with(&prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_strictly_inside_counts() {
        let table = b"1 0 8:1 / / rw - ext4 x rw\n2 1 0:9 / /my\\040work/cache rw - tmpfs x rw\n";
        let found = |folder| has_mount_below(table, Path::new(folder));
        assert_eq!(["/my work", "/my work/cache", "/my"].map(found), [true, false, false]);
    }
}
