//! What must hold of the readers of a guest's changes. `fuzz/` calls these.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::patch::{Patch, quoted};
use super::{flags, git_config, git_index};

/// Whether a change to `.git/config` would pass with no flag.
pub fn is_harmless_config(old: &[u8], new: &[u8]) -> bool {
    git_config::named_paths(&String::from_utf8_lossy(new));
    git_config::differs_harmlessly(old, new)
}

pub fn git_index(index: &[u8]) {
    let entries = git_index::staged(index).unwrap_or_default();
    assert!(entries.iter().map(|(_, entry)| entry.len()).sum::<usize>() <= index.len());
}

/// Neither a file's name nor its content can forge a line of the diff.
pub fn patch(old: &[u8], new: &[u8]) {
    let path = Path::new(OsStr::from_bytes(old));
    assert!(!quoted("a/", path).contains(char::is_control));
    flags::reason_for_link(path);

    let mut patch = Patch::default();
    patch.hunks(old, new);
    let lines = || patch.text.split_inclusive(|byte| *byte == b'\n');
    assert!(lines().all(|line| b"@+- \\".contains(&line[0])));
    let count = |mark| lines().filter(|line| line[0] == mark).count();
    assert_eq!((count(b'+'), count(b'-')), (patch.added, patch.removed));
    assert_eq!(patch.text.is_empty(), old == new);
}
