//! The bundles of trusted roots are large, and differ between sandboxes only at their end. So a
//! booted snapshot holds a version of each, and a clone is sent only the blocks that differ.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::kit::files::replace;
use super::link::Stream;
use super::protocol;
use crate::GeneratedFile;

const BLOCK_BYTES: usize = 4096;
const OFFSET_BYTES: usize = size_of::<u64>();

/// Moves the files' content into patches against what the snapshot in `folder` holds, if anything.
pub(super) fn take_patches(files: &mut [GeneratedFile], folder: &Path) -> Vec<Vec<u8>> {
    let patch = |file: &mut GeneratedFile| {
        let held = fs::read(copy_in(folder, file)).unwrap_or_default();
        make_patch(&held, &std::mem::take(&mut file.bytes))
    };
    files.iter_mut().map(patch).collect()
}

/// Notes what the guest of the snapshot in `folder` has been sent.
pub(super) fn record(files: &[GeneratedFile], folder: &Path) -> io::Result<()> {
    files.iter().try_for_each(|file| replace(&copy_in(folder, file), &file.bytes))
}

/// The guest's side.
pub(super) fn receive(files: &[GeneratedFile], from: &Stream) -> io::Result<()> {
    for file in files {
        file.path().parent().map(fs::create_dir_all).transpose()?;
        let own = File::options().write(true).create(true).truncate(false).open(file.path())?;
        apply_patch(&protocol::receive_bytes(from, usize::MAX)?, &own)?;
        let inode = own.metadata()?.ino();
        for other in &file.replaces {
            if other.metadata().is_ok_and(|found| found.ino() != inode) {
                fs::remove_file(other).and_then(|()| fs::hard_link(file.path(), other))?;
            }
        }
    }
    Ok(())
}

fn copy_in(folder: &Path, file: &GeneratedFile) -> PathBuf {
    folder.join(format!("staged-{}", file.name))
}

/// The new length, then each block that differs, after its offset. Only the last can be short.
fn make_patch(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut patch = (new.len() as u64).to_le_bytes().to_vec();
    for (offset, block) in (0..).step_by(BLOCK_BYTES).zip(new.chunks(BLOCK_BYTES)) {
        if old.get(offset..offset + block.len()) != Some(block) {
            patch.extend((offset as u64).to_le_bytes());
            patch.extend(block);
        }
    }
    patch
}

fn apply_patch(patch: &[u8], file: &File) -> io::Result<()> {
    let (length, blocks) = patch.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    for entry in blocks.chunks(OFFSET_BYTES + BLOCK_BYTES) {
        let (offset, block) = entry.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
        file.write_all_at(block, u64::from_le_bytes(*offset))?;
    }
    let length = u64::from_le_bytes(*length);
    if file.metadata()?.len() == length { Ok(()) } else { file.set_len(length) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_turns_any_version_into_any_other() -> io::Result<()> {
        let roots = vec![7; 5 * BLOCK_BYTES + 9];
        let with = |end: &[u8]| [&roots[..], end].concat();
        let versions = [vec![], with(b""), with(b"one"), with(&[1; 9000]), vec![2; BLOCK_BYTES]];
        for (old, new) in versions.iter().flat_map(|old| versions.iter().map(move |new| (old, new)))
        {
            let file = tempfile::NamedTempFile::new()?;
            fs::write(&file, old)?;
            apply_patch(&make_patch(old, new), file.as_file())?;
            assert!(fs::read(&file)? == *new);
        }
        assert!(make_patch(&with(b"one"), &with(b"two")).len() < 100);
        Ok(())
    }
}
