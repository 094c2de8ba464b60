//! A thread of the guest that is waiting in a system call.

use std::ffi::{CStr, CString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};
use rustix::thread::CapabilitySet;

use crate::error::checked;

/// A status is about a third of this, unless the thread is in very many groups.
const STATUS_BYTES: usize = 4096;

/// By its number in our own PID namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Thread(pub u32);

/// The text of a thread's `status` under /proc.
pub(crate) struct Status(String);

impl Thread {
    /// An entry of its folder under /proc.
    pub fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn status(self) -> io::Result<Status> {
        let mut bytes = Vec::with_capacity(STATUS_BYTES);
        std::fs::File::open(self.entry("status"))?.read_to_end(&mut bytes)?;
        Ok(Status::new(&bytes))
    }

    /// `name` is `root` or `cwd`.
    pub fn folder(self, name: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(self.entry(name), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// A copy of one of its descriptors.
    pub fn descriptor(self, number: i32) -> io::Result<OwnedFd> {
        let leader = self.status()?.numbers("Tgid:").next();
        let leader = leader.and_then(|pid| Pid::from_raw(pid as i32)).ok_or(Errno::SRCH)?;
        let process = process::pidfd_open(leader, PidfdFlags::empty())?;
        Ok(process::pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?)
    }

    /// Up to `length` bytes: fewer if its memory ends before that.
    pub fn read(self, pointer: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: pointer as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes, all within the vector.
        let read = unsafe { libc::process_vm_readv(self.0 as i32, &local, 1, &remote, 1, 0) };
        bytes.truncate(checked(read as i64)? as usize);
        Ok(bytes)
    }

    /// The text at `pointer`, or `Err` with its first `limit` bytes if it has that many.
    pub fn read_text(self, pointer: u64, limit: usize) -> io::Result<Result<CString, Vec<u8>>> {
        // Most are short, and a short read seldom needs a second page.
        const FIRST_TRY: usize = 256;
        let mut bytes = self.read(pointer, limit.min(FIRST_TRY))?;
        if !bytes.contains(&0) {
            bytes = self.read(pointer, limit)?;
        }
        Ok(CStr::from_bytes_until_nul(&bytes).map(CString::from).map_err(|_| bytes.clone()))
    }

    pub fn read_path(self, pointer: u64) -> io::Result<CString> {
        Ok(self.read_text(pointer, libc::PATH_MAX as usize)?.map_err(|_| Errno::NAMETOOLONG)?)
    }
}

impl Status {
    pub fn new(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    /// `name` ends in its colon.
    pub fn numbers(&self, name: &str) -> impl Iterator<Item = u32> {
        self.field(name).split_whitespace().flat_map(str::parse)
    }

    /// Within the thread's own user namespace.
    pub fn capabilities(&self) -> CapabilitySet {
        CapabilitySet::from_bits_retain(u64::from_str_radix(self.field("CapEff:"), 16).unwrap_or(0))
    }

    fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
    }
}
