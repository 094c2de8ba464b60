//! `stockade setup vm`, and what `stockade doctor` says about it.

use std::fmt::Display;
use std::path::PathBuf;

use stockade_gateway::{AddedRoots, Authority};
use stockade_sandbox::probe::Check;
pub use stockade_sandbox::vm::kit::KernelSource;
use stockade_sandbox::vm::kit::{Kit, Qemu};
use stockade_sandbox::vm::{self, Accelerator, KvmVerdict, Shape, Snapshot};
use stockade_store::Home;

use crate::{RuntimeError, environment, images};

pub const EMULATION_WARNING: &str = "this VM is emulated, and emulation is no security boundary: \
    what holds is QEMU's jail, a namespace sandbox";

pub(super) fn kit_folder(home: &Home) -> PathBuf {
    home.state_dir().join("vm")
}

/// Each step keeps what it has made, so it can be run again after an interruption.
pub fn set_up(
    home: &Home,
    kernel: KernelSource<'_>,
    emulate: bool,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<(), RuntimeError> {
    // This makes the state folder, with the right mode.
    home.run_dir()?;
    vm::check_host()?;
    let folder = kit_folder(home);
    // Only a first set-up has much to download. A later one goes on, to put its verdict on record.
    if !emulate && Kit::open(&folder)?.is_none() {
        KvmVerdict::check_access(&Qemu::find()?).map_err(no_kvm)?;
    }
    let kit = Kit::install(&folder, kernel, progress)?;
    let image = images::ensure_base(home, progress)?;
    progress("Packing the image as a disk");
    image.disk()?;
    let authority = Authority::generate("setup").map_err(RuntimeError::part)?;
    let added = AddedRoots::new(authority.certificate_der(), &[]).map_err(RuntimeError::part)?;
    let trust = environment::trust_files(&added);
    if emulate {
        let shape = Shape::new(None, None, None)?;
        return Ok(
            Snapshot::booted(&kit, Accelerator::Tcg, &image, shape, &trust, progress).map(drop)?
        );
    }
    progress("Trying KVM");
    match KvmVerdict::find(&folder, &kit, &image, &trust, progress)?.failure {
        None => Ok(()),
        Some(failure) => Err(no_kvm(failure)),
    }
}

fn no_kvm(failure: impl Display) -> RuntimeError {
    RuntimeError::refused(
        format!("KVM booted no VM here: {failure}"),
        "Namespace sandboxes need no KVM. To try VMs without it, run `stockade setup vm \
         --emulate`; emulation is no security boundary.",
    )
}

/// VMs are optional, so nothing fails until they have been set up.
pub(crate) fn examine(home: &Home) -> Vec<Check> {
    const AGAIN: &str = "Run `stockade setup vm`.";
    let folder = kit_folder(home);
    let kit = match Kit::open(&folder).and_then(|kit| match kit {
        Some(kit) => vm::check_host().map(|()| Some(kit)),
        None => Ok(None),
    }) {
        Ok(Some(kit)) => kit,
        Ok(None) => return vec![Check::good("vm", "not set up; `stockade setup vm` does that")],
        Err(error) => return vec![Check::from_error("vm", error)],
    };
    let parts = format!("QEMU {}, Linux {}", kit.qemu.version, kit.kernel_release);
    let kvm = match KvmVerdict::read(&folder).map(|verdict| verdict.map(|v| v.failure)) {
        Ok(Some(None)) => match KvmVerdict::check_access(&kit.qemu) {
            Ok(()) => Check::good("kvm", "has booted a VM, so runs that use an image get one"),
            Err(error) => Check::from_error("kvm", error),
        },
        Ok(Some(Some(failure))) => {
            let reason = failure.lines().next().unwrap_or_default();
            Check::warning("kvm", format!("booted no VM: {reason}"), AGAIN)
        }
        Ok(None) => Check::warning("kvm", "has not been tried, so VMs need --emulate", AGAIN),
        Err(error) => Check::from_error("kvm", error),
    };
    vec![Check::good("vm", parts), kvm]
}
