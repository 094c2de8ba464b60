//! What QEMU, its firmware and the kernel's package are called on each architecture.

pub(super) use current::*;

#[cfg(target_arch = "x86_64")]
mod current {
    pub const QEMU: &str = "qemu-system-x86_64";
    pub const QEMU_PACKAGE: &str = "qemu-system-x86";
    pub const QEMU_MACHINE: &str = "microvm";
    /// QEMU 8 and 9 may be built with their emulator in a library of its own.
    pub const QEMU_PLUGINS: &[&str] = &["accel-tcg-x86_64.so"];
    pub const FIRMWARE: &[&str] =
        &["bios-microvm.bin", "kvmvapic.bin", "linuxboot_dma.bin", "pvh.bin"];
    /// Debian's name, then Ubuntu's.
    pub const KERNEL_PACKAGES: &[&str] = &["linux-image-cloud-amd64", "linux-image-virtual"];
}

#[cfg(target_arch = "aarch64")]
mod current {
    pub const QEMU: &str = "qemu-system-aarch64";
    pub const QEMU_PACKAGE: &str = "qemu-system-arm";
    pub const QEMU_MACHINE: &str = "virt";
    pub const QEMU_PLUGINS: &[&str] = &[];
    pub const FIRMWARE: &[&str] = &[];
    pub const KERNEL_PACKAGES: &[&str] = &["linux-image-cloud-arm64", "linux-image-virtual"];
}
