//! File operations that the agent carries out itself, so that an image needs no tools for them.
//!
//! Each is a command like any other, with its user, its pipes and its confinement, except that the
//! agent's fork does the work in place of an exec. It exits with the number of its error.

mod listing;
mod watching;
mod writing;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

pub use listing::FileEntry;
pub use watching::FileChange;

/// No such file exists.
const PROGRAM: &str = "/.stockade/files";

/// Relative paths start at the command's folder. Answers are lines of JSON on standard output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FileTask {
    /// Writes a regular file to standard output.
    Read(String),
    /// Reads chunks, each after its length as four little-endian bytes, up to an empty one.
    /// Answers with a [`FileEntry`].
    Write(String),
    /// Answers with a [`FileEntry`] for each thing below.
    List {
        path: String,
        depth: u32,
    },
    /// Answers with a [`FileEntry`].
    Describe(String),
    Remove(String),
    /// Answers with a [`FileEntry`].
    Rename {
        from: String,
        to: String,
    },
    /// Answers with whether it is new.
    MakeFolder(String),
    /// Writes what a folder holds as a tar.
    Pack(String),
    Unpack(String),
    /// Writes an empty line once it is watching, then each [`FileChange`], until its input ends.
    Watch {
        path: String,
        recursive: bool,
    },
}

impl FileTask {
    /// The words of the command that does it.
    pub fn arguments(&self) -> Vec<OsString> {
        vec![PROGRAM.into(), serde_json::json!(self).to_string().into()]
    }

    pub(super) fn from_arguments(arguments: &[OsString]) -> Option<Self> {
        match arguments {
            [program, task] if program == PROGRAM => serde_json::from_str(task.to_str()?).ok(),
            _ => None,
        }
    }

    /// # Safety
    /// Call it only between fork and exec: it closes every descriptor but the standard three.
    pub(super) unsafe fn replace_process(&self) -> ! {
        // SAFETY: no owner of a descriptor runs again. Closing them ends the agent's wait for an
        // exec. A hang-up is ignored, so that a write that is cut off can clear up after itself.
        let (input, output) = unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
            (File::from_raw_fd(0), File::from_raw_fd(1))
        };
        let outcome = drop_capabilities().and_then(|()| self.carry_out(&input, &output));
        let status = outcome.err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EINVAL));
        // SAFETY: `_exit` runs none of the agent's exit handlers.
        unsafe { libc::_exit(status) }
    }

    fn carry_out(&self, input: &File, output: &File) -> io::Result<()> {
        let mut out = BufWriter::new(output);
        match self {
            Self::Read(path) => read(path.as_ref(), output)?,
            Self::Write(path) => {
                writing::write(path.as_ref(), input)?;
                answer(&mut out, &FileEntry::of(path.as_ref())?)?;
            }
            Self::List { path, depth } => listing::list(path.as_ref(), *depth, &mut out)?,
            Self::Describe(path) => answer(&mut out, &FileEntry::of(path.as_ref())?)?,
            Self::Remove(path) if fs::symlink_metadata(path)?.is_dir() => fs::remove_dir_all(path)?,
            Self::Remove(path) => fs::remove_file(path)?,
            Self::Rename { from, to } => {
                writing::rename(from.as_ref(), to.as_ref())?;
                answer(&mut out, &FileEntry::of(to.as_ref())?)?;
            }
            Self::MakeFolder(path) => {
                let is_new = !Path::new(path).is_dir();
                fs::create_dir_all(path)?;
                answer(&mut out, &is_new)?;
            }
            Self::Pack(path) => listing::pack(path.as_ref(), &mut out)?,
            Self::Unpack(path) => {
                fs::create_dir_all(path)?;
                rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
                tar::Archive::new(input).unpack(path)?;
            }
            Self::Watch { path, recursive } => {
                watching::watch(path.as_ref(), *recursive, input, &mut out)?
            }
        }
        out.flush()
    }
}

/// As an exec would.
fn drop_capabilities() -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// A FIFO or a device could block, or never end.
fn read(path: &Path, mut output: &File) -> io::Result<()> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let mut file = File::options().read(true).custom_flags(flags).open(path)?;
    require_regular(&file.metadata()?)?;
    // Not `io::copy`, whose splice would hand the pipe pages that a later write can change.
    let mut buffer = vec![0; 64 << 10];
    loop {
        match io::Read::read(&mut file, &mut buffer)? {
            0 => return Ok(()),
            length => output.write_all(&buffer[..length])?,
        }
    }
}

fn require_regular(found: &fs::Metadata) -> io::Result<()> {
    match found.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::NXIO.into()),
    }
}

fn answer(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}
