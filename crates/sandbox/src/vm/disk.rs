//! The VM's writable disk: a sparse file, formatted once and copied for each clone.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::kit::host_programs::{find_program, output_of};
use crate::error::{Result, SandboxError, Step};

/// No journal, no checksums and no spare superblocks: the disk never outlives a crash, and empty
/// it is a few dozen blocks. Naming them all keeps out what an older guest kernel would refuse.
const FEATURES: &str = "none,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,sparse_super2,\
    large_file,huge_file,uninit_bg,dir_nlink,extra_isize";
const LAYOUT: &str = "lazy_itable_init=1,num_backup_sb=0,nodiscard";

/// An ordinary user's `PATH` often lacks the folder that it is in.
pub(super) fn find_formatter() -> Result<PathBuf> {
    find_program("mke2fs", &["/usr/sbin", "/sbin"]).ok_or_else(|| {
        SandboxError::new("a VM's disk needs mke2fs", "Install the package e2fsprogs.")
    })
}

pub(super) fn format(path: &Path, bytes: u64) -> Result<File> {
    let mut command = Command::new(find_formatter()?);
    command.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "0"]);
    command.args(["-O", FEATURES, "-E", LAYOUT]).arg(path);
    let mut make = || {
        let disk = File::create_new(path)?;
        disk.set_len(bytes)?;
        output_of(&mut command).map(|_| disk)
    };
    make().step(format_args!("make a disk at {}", path.display()))
}

/// Shares the blocks where the file system can, and otherwise copies all but the holes.
pub(super) fn copy_sparse(mut from: &File, mut to: &File) -> io::Result<()> {
    if rustix::fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    to.set_len(from.metadata()?.len())?;
    let mut end = 0;
    loop {
        let start = match seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start?,
        };
        end = seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_copy_keeps_the_data_and_the_holes() -> io::Result<()> {
        let (from, to) = (tempfile::tempfile()?, tempfile::tempfile()?);
        from.set_len(1 << 30)?;
        from.write_all_at(b"middle", 1 << 29)?;
        copy_sparse(&from, &to)?;
        let mut found = [1; 8];
        to.read_exact_at(&mut found, (1 << 29) - 1)?;
        assert_eq!(&found, b"\0middle\0");
        assert_eq!(to.metadata()?.len(), 1 << 30);
        assert!(to.metadata()?.blocks() < 10_000);
        Ok(())
    }
}
