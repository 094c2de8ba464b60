//! Reads a small file that a repository or an agent may have supplied.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::LoadError;

/// Reads a regular file. A FIFO or a device could block, or never end.
pub(crate) fn read_bounded(
    what: &'static str,
    path: &Path,
    limit: u64,
) -> Result<Vec<u8>, LoadError> {
    let regular = |metadata: fs::Metadata| {
        let problem = || io::Error::other("it is not a regular file");
        metadata.is_file().then_some(()).ok_or_else(problem)
    };
    let read = || {
        // Before opening, which alone can set a device off, and after, in case of a swap.
        regular(fs::metadata(path)?)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        regular(file.metadata()?)?;
        let mut bytes = Vec::new();
        if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
        }
        Ok(bytes)
    };
    read().map_err(|cause| LoadError::Read { what, path: path.to_owned(), cause })
}
