//! Forbids reserving disk space, by which a guest could take any amount between two measurements.

use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::arch::SECCOMP_ARCH;
use crate::notify::load_filter;

/// `FS_IOC_RESVSP`, `FS_IOC_RESVSP64` and `FS_IOC_ZERO_RANGE`: older ways to `fallocate`.
const RESERVING_IOCTLS: [u64; 3] = [0x4030_5828, 0x4030_582a, 0x4030_5839];

/// The calls fail as on a filesystem without them, where glibc and most programs write instead.
pub(super) fn forbid() -> io::Result<()> {
    load_filter(&filter().map_err(io::Error::other)?, 0).map(drop)
}

fn filter() -> Result<BpfProgram, BackendError> {
    let second_is = |operator, value| {
        SeccompRule::new(vec![SeccompCondition::new(1, SeccompCmpArgLen::Dword, operator, value)?])
    };
    let frees_nothing = second_is(SeccompCmpOp::MaskedEq(libc::FALLOC_FL_PUNCH_HOLE as u64), 0)?;
    let ioctls = RESERVING_IOCTLS.into_iter().map(|code| second_is(SeccompCmpOp::Eq, code));
    let calls = [
        (libc::SYS_fallocate, vec![frees_nothing]),
        (libc::SYS_ioctl, ioctls.collect::<Result<_, _>>()?),
    ];
    let refusal = SeccompAction::Errno(libc::EOPNOTSUPP as u32);
    SeccompFilter::new(calls.into(), SeccompAction::Allow, refusal, SECCOMP_ARCH)?.try_into()
}
