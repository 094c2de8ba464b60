//! All that differs between x86-64 and aarch64.

pub use current::*;

/// Numbers that are the same on every architecture, and newer than some C libraries.
pub(crate) const SYS_FCHMODAT2: i64 = 452;
pub(crate) const SYS_OPEN_TREE_ATTR: i64 = 467;

#[cfg(target_arch = "x86_64")]
mod current {
    /// As images name it.
    pub const ARCHITECTURE: &str = "amd64";
    pub const SECCOMP_ARCH: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
    /// Calls numbered from here belong to the x32 ABI, which would bypass a filter by number.
    pub const FIRST_FOREIGN_SYSCALL: u32 = 0x4000_0000;
    /// Calls that change a file's mode, and that make a file, with the position of the mode.
    pub const EXTRA_CHMOD_SYSCALLS: &[(i64, u8)] = &[(libc::SYS_chmod, 1)];
    pub const EXTRA_CREATE_SYSCALLS: &[(i64, u8)] = &[(libc::SYS_creat, 1), (libc::SYS_mknod, 1)];
    /// Calls that set a mode only when they create, with the position of their flags.
    pub const EXTRA_OPEN_SYSCALLS: &[(i64, u8)] = &[(libc::SYS_open, 1)];
    pub const EXTRA_DENIED_SYSCALLS: &[i64] =
        &[libc::SYS_iopl, libc::SYS_ioperm, libc::SYS_modify_ldt, libc::SYS_uselib];
    pub const SYS_KEXEC_FILE_LOAD: i64 = 320;
}

#[cfg(target_arch = "aarch64")]
mod current {
    /// As images name it.
    pub const ARCHITECTURE: &str = "arm64";
    pub const SECCOMP_ARCH: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;
    pub const FIRST_FOREIGN_SYSCALL: u32 = u32::MAX;
    pub const EXTRA_CHMOD_SYSCALLS: &[(i64, u8)] = &[];
    pub const EXTRA_CREATE_SYSCALLS: &[(i64, u8)] = &[];
    pub const EXTRA_OPEN_SYSCALLS: &[(i64, u8)] = &[];
    pub const EXTRA_DENIED_SYSCALLS: &[i64] = &[];
    pub const SYS_KEXEC_FILE_LOAD: i64 = 294;
}
