//! Turns a kernel package or image into the kit's own copy: a bootable file and its modules.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::compression::decompress;
use super::files::replace;
use super::modules::{self, Module};
use super::program::ELF_MAGIC;
use super::{initramfs, package};
use crate::digest::sha256;
use crate::error::{Result, SandboxError, Step};

/// Where the guests' kernel comes from.
#[derive(Debug, Clone, Copy)]
pub enum KernelSource<'a> {
    /// The one that the kit has, or else the distribution's.
    Kept,
    /// The newest that the distribution offers.
    Distribution,
    /// A `.deb` or a kernel image. The modules of an image are looked for unless they are named.
    File { kernel: &'a Path, modules: Option<&'a Path> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Kernel {
    /// A hash of the image and the modules.
    pub id: String,
    pub release: String,
}

impl Kernel {
    pub fn image(&self, kit: &Path) -> PathBuf {
        kit.join(format!("kernel-{}", self.id))
    }

    /// The part of the initramfs that holds the modules.
    pub fn modules(&self, kit: &Path) -> PathBuf {
        kit.join(format!("modules-{}", self.id))
    }

    pub fn is_whole(&self, kit: &Path) -> bool {
        self.image(kit).is_file() && self.modules(kit).is_file()
    }

    pub fn install(kit: &Path, source: KernelSource, progress: &dyn Fn(&str)) -> Result<Self> {
        let work = kit.join("work");
        let unpack = |packages: &[PathBuf]| {
            progress("Unpacking the kernel package");
            package::unpack(packages, &work.join("root"))
        };
        let (image, modules) = match source {
            KernelSource::Kept | KernelSource::Distribution => {
                (unpack(&package::download(&work.join("downloads"), progress)?)?, None)
            }
            KernelSource::File { kernel, modules } => {
                let is_package = kernel.extension().is_some_and(|end| end == "deb");
                (
                    if is_package { unpack(&[kernel.to_owned()])? } else { kernel.to_owned() },
                    modules,
                )
            }
        };
        let kernel = Self::copy_in(kit, &image, modules, progress)?;
        // Only a waste of space if it stays, and the next set-up tries again.
        let _ = fs::remove_dir_all(work);
        Ok(kernel)
    }

    fn copy_in(
        kit: &Path,
        image: &Path,
        modules: Option<&Path>,
        progress: &dyn Fn(&str),
    ) -> Result<Self> {
        let content =
            fs::read(image).step(format_args!("read {}", image.display())).map_err(|error| {
                error.with_remedy("Give `--kernel` a kernel package or image that you can read.")
            })?;
        let content = bootable(content).ok_or_else(|| {
            SandboxError::new(
                format!("{} is not a Linux kernel", image.display()),
                "Give `--kernel` a .deb, or a file such as /boot/vmlinuz-RELEASE.",
            )
        })?;
        let folder = modules.map_or_else(|| find_modules(image), |named| Ok(named.to_owned()))?;
        let release = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        progress(&format!("Preparing Linux {release}"));
        let modules: Vec<Module> = modules::select(&folder)?;
        let modules = initramfs::of_modules(&modules);

        let kernel = Self { id: sha256(&[&content[..], &modules[..]].concat()), release };
        replace(&kernel.image(kit), &content)
            .and_then(|()| replace(&kernel.modules(kit), &modules))
            .step(format_args!("write the kernel to {}", kit.display()))?;
        Ok(kernel)
    }
}

/// `ROOT/boot/vmlinuz-RELEASE` goes with `ROOT/lib/modules/RELEASE`, unless they share a folder.
fn find_modules(image: &Path) -> Result<PathBuf> {
    let image = image.canonicalize().step(format_args!("find {}", image.display()))?;
    let name = image.file_name().unwrap_or_default().to_string_lossy();
    let release = name.split_once('-').map_or("", |(_, release)| release);
    let beside = image.parent().unwrap_or(&image);
    let root = beside.parent().unwrap_or(beside);
    let places = ["lib/modules", "usr/lib/modules"].map(|place| root.join(place).join(release));
    let mut places = places.into_iter().chain([beside.to_owned()]);
    places.find(|folder| folder.join("modules.builtin").is_file()).ok_or_else(|| {
        SandboxError::new(
            format!("found no modules for {}", image.display()),
            "Name their folder, the one that holds modules.builtin, with `--modules FOLDER`.",
        )
    })
}

/// The form of a kernel that QEMU boots soonest, or `None` if this is no kernel.
fn bootable(content: Vec<u8>) -> Option<Vec<u8>> {
    let has =
        |at: usize, magic: &[u8]| content.get(at..).is_some_and(|rest| rest.starts_with(magic));
    if has(0x202, b"HdrS") {
        return Some(unpacked_elf(&content).unwrap_or(content));
    }
    // An ELF, or an arm64 image: plain, in gzip or in an EFI wrapper, which QEMU undoes.
    let known =
        has(0, ELF_MAGIC) || has(0x38, b"ARM\x64") || has(0, b"\x1f\x8b") || has(4, b"zimg");
    known.then_some(content)
}

/// The ELF inside a bzImage, which spares each boot the unpacking, if QEMU can enter it directly.
/// The offsets are those of the x86 boot protocol.
fn unpacked_elf(image: &[u8]) -> Option<Vec<u8>> {
    const SECTOR_BYTES: usize = 512;
    /// The end of the ELF note that gives the PVH entry point: type 18, owner "Xen".
    const PVH_NOTE: &[u8] = b"\x12\0\0\0Xen\0";

    let number = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let setup_sectors = usize::from(*image.get(0x1f1)?);
    let start = (setup_sectors + 1) * SECTOR_BYTES + number(0x248)?;
    let elf = decompress(image.get(start..start + number(0x24c)?)?).ok()?;
    let has_entry = memchr::memmem::find(&elf, PVH_NOTE).is_some();
    (elf.starts_with(ELF_MAGIC) && has_entry).then_some(elf)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bz_image(payload: &[u8]) -> Vec<u8> {
        let payload = zstd::encode_all(payload, 1).expect("compressed");
        let mut image = vec![0; 1024];
        image[0x1f1] = 1;
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x24c..0x250].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        [image, payload].concat()
    }

    #[test]
    fn the_elf_is_unpacked_only_if_qemu_can_enter_it() {
        let with_entry = [ELF_MAGIC, b"\x12\0\0\0Xen\0"].concat();
        assert_eq!(bootable(bz_image(&with_entry)), Some(with_entry));
        assert_eq!(bootable(bz_image(ELF_MAGIC)), Some(bz_image(ELF_MAGIC)));
        assert_eq!(bootable(b"a shopping list".to_vec()), None);
    }
}
