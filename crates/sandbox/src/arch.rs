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
    /// Calls besides `open` that change a file by name, and that have a newer form.
    pub const OLDER_CHANGING_SYSCALLS: &[i64] = &[
        libc::SYS_creat,
        libc::SYS_chmod,
        libc::SYS_unlink,
        libc::SYS_rename,
        libc::SYS_renameat,
        libc::SYS_link,
        libc::SYS_symlink,
        libc::SYS_mknod,
    ];

    /// The call that every architecture has, with the arguments that make it do the same.
    pub fn in_newest_form(call: i64, arguments: [u64; 6]) -> (i64, [u64; 6]) {
        const HERE: u64 = libc::AT_FDCWD as u64;
        const CREATE: u64 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
        let [a, b, c, d, ..] = arguments;
        match call {
            libc::SYS_open => (libc::SYS_openat, [HERE, a, b, c, 0, 0]),
            libc::SYS_creat => (libc::SYS_openat, [HERE, a, CREATE, b, 0, 0]),
            libc::SYS_chmod => (libc::SYS_fchmodat, [HERE, a, b, 0, 0, 0]),
            libc::SYS_unlink => (libc::SYS_unlinkat, [HERE, a, 0, 0, 0, 0]),
            libc::SYS_rename => (libc::SYS_renameat2, [HERE, a, HERE, b, 0, 0]),
            libc::SYS_renameat => (libc::SYS_renameat2, [a, b, c, d, 0, 0]),
            libc::SYS_link => (libc::SYS_linkat, [HERE, a, HERE, b, 0, 0]),
            libc::SYS_symlink => (libc::SYS_symlinkat, [a, HERE, b, 0, 0, 0]),
            libc::SYS_mknod => (libc::SYS_mknodat, [HERE, a, b, c, 0, 0]),
            _ => (call, arguments),
        }
    }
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
    const SYS_RENAMEAT: i64 = 38;
    pub const OLDER_CHANGING_SYSCALLS: &[i64] = &[SYS_RENAMEAT];

    pub fn in_newest_form(call: i64, arguments: [u64; 6]) -> (i64, [u64; 6]) {
        let [a, b, c, d, ..] = arguments;
        match call {
            SYS_RENAMEAT => (libc::SYS_renameat2, [a, b, c, d, 0, 0]),
            _ => (call, arguments),
        }
    }
}
