//! The virtual machine as QEMU is told of it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{guest, platform};
use crate::agent::FIRST_INHERITED;
use crate::error::{Result, SandboxError};
use crate::wall::tap::HARDWARE_ADDRESS;

pub(super) const MEBIBYTE: u64 = 1 << 20;
const DEFAULT_MEMORY: u64 = 2 << 30;
const DEFAULT_CPUS: f64 = 2.0;
const DEFAULT_DISK: u64 = 20 << 30;
/// The kernel, the agent and its copy in the initramfs take most of this.
const MIN_MEMORY: u64 = 384 * MEBIBYTE;
const MIN_DISK: u64 = 64 * MEBIBYTE;
/// The most that ext4 holds without 64-bit block numbers.
const MAX_DISK: u64 = 15 << 40;
const MAX_CPUS: f64 = 128.0;

pub(super) const IMAGE_SERIAL: &str = "image";
pub(super) const DISK_SERIAL: &str = "disk";
/// Paths in the jail.
pub(super) const FIRMWARE_FOLDER: &str = "/vm/firmware";
pub(super) const KERNEL: &str = "/vm/kernel";
pub(super) const INITRAMFS: &str = "/vm/initramfs";
pub(super) const MEMORY: &str = "/vm/memory";
pub(super) const STATE: &str = "/vm/state";

/// The guest is one domain of trust, so its kernel need neither defend itself against its own
/// users nor share anything out between them.
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 cryptomgr.notests mitigations=off init_on_alloc=0 \
    lsm=landlock audit=0 hardened_usercopy=off randomize_kstack_offset=off psi=0 noautogroup \
    cgroup_disable=memory,cpu,cpuacct,cpuset,io,perf_event,hugetlb,rdma,misc preempt=none \
    transparent_hugepage=madvise nosoftlockup rcupdate.rcu_cpu_stall_suppress=1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    /// Emulation, which is no security boundary.
    Tcg,
}

/// What is fixed once a VM has booted. Sizes are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub memory: u64,
    pub cpus: u32,
    pub disk: u64,
}

/// How a QEMU comes by its guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// It boots, and writes through to its memory file.
    Boot,
    /// It loads a saved state, and keeps its changes to the memory file to itself.
    Restore,
    /// It takes another QEMU's guest into its memory file, and never runs it.
    Receive,
}

/// The descriptors that QEMU inherits, in order. `Kvm` is last, as it may be absent.
#[derive(Clone, Copy)]
enum Inherited {
    Monitor,
    Port,
    Tap,
    Image,
    Disk,
    Kvm,
}

impl Shape {
    /// Fills in the defaults. A fraction of a CPU takes a whole virtual one.
    pub fn new(memory: Option<u64>, cpus: Option<f64>, disk: Option<u64>) -> Result<Self> {
        let (memory, disk) = (memory.unwrap_or(DEFAULT_MEMORY), disk.unwrap_or(DEFAULT_DISK));
        let cpus = cpus.unwrap_or(DEFAULT_CPUS).ceil();
        let (what, remedy) = if memory < MIN_MEMORY {
            (format!("at least {} MiB of memory", MIN_MEMORY / MEBIBYTE), "Raise --memory.")
        } else if !(MIN_DISK..=MAX_DISK).contains(&disk) {
            let (least, most) = (MIN_DISK / MEBIBYTE, MAX_DISK >> 40);
            (format!("a disk of {least} MiB to {most} TiB"), "Change --disk.")
        } else if cpus > MAX_CPUS {
            (format!("{MAX_CPUS} CPUs or fewer"), "Lower --cpus.")
        } else {
            let whole = |bytes: u64| bytes / MEBIBYTE * MEBIBYTE;
            return Ok(Self { memory: whole(memory), cpus: cpus as u32, disk: whole(disk) });
        };
        Err(SandboxError::new(format!("a VM needs {what}"), remedy))
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (memory, disk) = (self.memory / MEBIBYTE, self.disk / MEBIBYTE);
        write!(f, "memory {memory} MiB, cpus {}, disk {disk} MiB", self.cpus)
    }
}

impl Accelerator {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        }
    }

    /// All that differs between the two.
    fn arguments(self) -> Vec<String> {
        match self {
            Self::Kvm => vec![
                Inherited::Kvm.offer(),
                format!("-accel kvm,device={}", Inherited::Kvm.path()),
                format!("-cpu {}", platform::HOST_CPU),
            ],
            Self::Tcg => {
                vec!["-accel tcg,tb-size=256".into(), format!("-cpu {}", platform::EMULATED_CPU)]
            }
        }
    }
}

impl Inherited {
    fn number(self) -> i32 {
        FIRST_INHERITED + self as i32
    }

    fn offer(self) -> String {
        format!("-add-fd fd={0},set={0}", self.number())
    }

    fn path(self) -> String {
        format!("/dev/fdset/{}", self.number())
    }
}

/// No value comes from a user or a guest, so none needs quoting.
pub(super) fn arguments(accelerator: Accelerator, shape: Shape, origin: Origin) -> Vec<String> {
    use Inherited::{Disk, Image, Monitor, Port, Tap};
    let Shape { memory, cpus, .. } = shape;
    let sharing =
        if origin == Origin::Restore { "share=off,readonly=on,rom=off" } else { "share=on" };
    let address = HARDWARE_ADDRESS.map(|byte| format!("{byte:02x}")).join(":");
    let drive = |file: Inherited, name: &str, options: &str| {
        let source = format!("filename={},locking=off,{options}", file.path());
        [
            file.offer(),
            format!("-blockdev driver=file,node-name={name},{source}"),
            format!("-device virtio-blk-device,drive={name},serial={name},werror=report"),
        ]
    };
    let mut options = accelerator.arguments();
    options.extend([
        format!(
            "-machine {},{},memory-backend=ram",
            platform::QEMU_MACHINE,
            platform::MACHINE_OPTIONS
        ),
        format!("-object memory-backend-file,id=ram,size={memory},mem-path={MEMORY},{sharing}"),
        format!("-m {}M", memory / MEBIBYTE),
        format!("-smp {cpus}"),
        "-nodefaults".into(),
        "-no-user-config".into(),
        "-no-reboot".into(),
        "-display none".into(),
        "-serial stdio".into(),
        "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny".into(),
        format!("-L {FIRMWARE_FOLDER}"),
        format!("-kernel {KERNEL}"),
        format!("-chardev socket,id=monitor,fd={}", Monitor.number()),
        "-mon chardev=monitor,mode=control".into(),
        format!("-chardev socket,id=agent,fd={}", Port.number()),
        "-device virtio-serial-device,max_ports=2".into(),
        "-device virtserialport,chardev=agent,name=agent".into(),
        format!("-netdev tap,id=tap,fd={}", Tap.number()),
        format!("-device virtio-net-device,netdev=tap,mac={address},guest_announce=off"),
    ]);
    options.extend(drive(Image, IMAGE_SERIAL, "read-only=on"));
    // The disk does not outlive the VM, so nothing is gained by flushing it.
    options.extend(drive(Disk, DISK_SERIAL, "cache.no-flush=on,discard=unmap"));
    options.extend(match origin {
        Origin::Boot => [
            format!("-initrd {INITRAMFS}"),
            format!(
                "-append {KERNEL_ARGUMENTS} {} {}=1",
                platform::kernel_arguments(),
                guest::MARK
            ),
        ],
        Origin::Restore | Origin::Receive => ["-incoming defer".into(), "-S".into()],
    });
    options.iter().flat_map(|option| option.splitn(2, ' ')).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_changes_only_the_accelerator_and_the_cpu() {
        let shape = Shape::new(None, None, None).unwrap();
        let common = |accelerator| {
            let words = arguments(accelerator, shape, Origin::Restore);
            let (own, common) = words.split_at(words.iter().position(|w| w == "-machine").unwrap());
            let mut flags = own.iter().step_by(2).map(String::as_str);
            assert!(flags.all(|flag| ["-accel", "-cpu", "-add-fd"].contains(&flag)));
            common.to_vec()
        };
        assert_eq!(common(Accelerator::Kvm), common(Accelerator::Tcg));
    }
}
