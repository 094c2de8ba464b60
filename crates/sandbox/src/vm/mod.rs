//! The microVM back end.
//!
//! QEMU runs as the only command of a namespace sandbox, whose wall faces the VM's tap. Every VM
//! starts from a [`Snapshot`], and this binary, as its PID 1, answers over a serial port.

mod booted;
mod clock;
mod control;
mod disk;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guest;
mod jail;
pub mod kit;
mod link;
mod machine;
mod platform;
mod protocol;
mod qmp;
mod relay;
mod reviewing;
mod running;
mod save;
mod shares;
mod sightings;
mod snapshot;
mod splice;
mod staged;
mod verdict;

pub use guest::run_if_guest;
pub use machine::{Accelerator, Shape};
pub use protocol::Metrics;
pub use running::{Ended, Plan, Starting, Vm};
pub use shares::{CopiedOut, Share};
pub use snapshot::Snapshot;
pub use verdict::KvmVerdict;

/// Where a guest finds the resolver.
pub const RESOLVER: std::net::Ipv4Addr = crate::wall::tap::GATE_ADDRESS;

/// Checks what a VM needs of the host, besides its kit.
pub fn check_host() -> Result<(), crate::SandboxError> {
    disk::find_formatter()?;
    crate::wall::tap::open_device().map(drop)
}

/// The records of a kit and of a saved VM, as the first release wrote them.
#[cfg(test)]
fn stored_v1() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/vm-v1")
}
