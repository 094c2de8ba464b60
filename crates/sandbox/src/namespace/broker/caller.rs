//! The thread of the guest that is waiting in a system call.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};
use rustix::thread::CapabilitySet;

use crate::error::checked;

pub(super) struct Caller {
    thread: u32,
    process: OwnedFd,
    /// Within the sandbox.
    pub capabilities: CapabilitySet,
}

impl Caller {
    pub fn find(thread: u32) -> io::Result<Self> {
        let status = fs::read(format!("/proc/{thread}/status"))?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let leader = field("Tgid:").and_then(|text| Pid::from_raw(text.parse().ok()?));
        let capabilities = field("CapEff:").and_then(|text| u64::from_str_radix(text, 16).ok());
        Ok(Self {
            thread,
            process: process::pidfd_open(leader.ok_or(Errno::SRCH)?, PidfdFlags::empty())?,
            capabilities: CapabilitySet::from_bits_retain(capabilities.unwrap_or(0)),
        })
    }

    /// An entry of its folder under /proc.
    pub fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// `name` is `root` or `cwd`.
    pub fn folder(&self, name: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(self.entry(name), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    pub fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        Ok(process::pidfd_getfd(&self.process, number, PidfdGetfdFlags::empty())?)
    }

    /// Up to `length` bytes: fewer if its memory ends before that.
    pub fn read(&self, pointer: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: pointer as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes, all within the vector.
        let read = unsafe { libc::process_vm_readv(self.thread as i32, &local, 1, &remote, 1, 0) };
        bytes.truncate(checked(read as i64)? as usize);
        Ok(bytes)
    }

    pub fn read_path(&self, pointer: u64) -> io::Result<CString> {
        let bytes = self.read(pointer, libc::PATH_MAX as usize)?;
        Ok(std::ffi::CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?.into())
    }
}
