//! All about VMs that differs between x86-64 and aarch64.

pub(super) use current::*;

#[cfg(target_arch = "x86_64")]
mod current {
    use std::time::{Duration, Instant};

    pub const QEMU: &str = "qemu-system-x86_64";
    pub const QEMU_PACKAGE: &str = "qemu-system-x86";
    pub const QEMU_MACHINE: &str = "microvm";
    pub const MACHINE_OPTIONS: &str = "acpi=on,pcie=off,usb=off";
    /// Nested virtualisation would open much more of the host's kernel to the guest.
    pub const HOST_CPU: &str = "host,vmx=off,svm=off";
    /// x86-64-v2, which current distributions and Python wheels assume.
    pub const EMULATED_CPU: &str = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16";
    /// QEMU 8 and 9 may be built with their emulator in a library of its own.
    pub const QEMU_PLUGINS: &[&str] = &["accel-tcg-x86_64.so"];
    pub const FIRMWARE: &[&str] =
        &["bios-microvm.bin", "kvmvapic.bin", "linuxboot_dma.bin", "pvh.bin"];
    /// Debian's name, then Ubuntu's.
    pub const KERNEL_PACKAGES: &[&str] = &["linux-image-cloud-amd64", "linux-image-virtual"];
    /// The lines of /proc/cpuinfo that tell one kind of processor from another.
    pub const PROCESSOR_FIELDS: &[&str] = &["model name"];

    /// On a busy host the guest can hang while it measures its clock, so it is told the rate.
    pub fn kernel_arguments() -> String {
        format!("console=ttyS0 reboot=t no_timer_check tsc=reliable tsc_early_khz={}", tsc_khz())
    }

    fn tsc_khz() -> u128 {
        const SPAN: Duration = Duration::from_millis(100);
        const ATTEMPTS: usize = 16;
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
        // The quickest reading is one that no other process interrupted.
        let reading = || {
            let attempts = (0..ATTEMPTS).map(|_| (ticks(), Instant::now(), ticks()));
            let quickest = attempts.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
            quickest.map_or((ticks(), Instant::now()), |(before, time, _)| (before, time))
        };
        let (first, started) = reading();
        std::thread::sleep(SPAN);
        let (last, ended) = reading();
        u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - started).as_nanos()
    }
}

#[cfg(target_arch = "aarch64")]
mod current {
    pub const QEMU: &str = "qemu-system-aarch64";
    pub const QEMU_PACKAGE: &str = "qemu-system-arm";
    pub const QEMU_MACHINE: &str = "virt";
    pub const MACHINE_OPTIONS: &str = "gic-version=max";
    pub const HOST_CPU: &str = "host";
    pub const EMULATED_CPU: &str = "cortex-a76";
    pub const QEMU_PLUGINS: &[&str] = &[];
    pub const FIRMWARE: &[&str] = &[];
    pub const KERNEL_PACKAGES: &[&str] = &["linux-image-cloud-arm64", "linux-image-virtual"];
    pub const PROCESSOR_FIELDS: &[&str] = &["CPU implementer", "CPU part"];

    pub fn kernel_arguments() -> String {
        "console=ttyAMA0".into()
    }
}
