//! What every VM is made from: QEMU, a kernel, and an initramfs that holds this binary.
//!
//! The kit is a folder. Its files are named by their content and appear whole, and the manifest
//! is replaced last, so an interrupted set-up leaves the earlier kit in working order.

mod compression;
pub(super) mod files;
pub(super) mod host_programs;
mod initramfs;
mod kernel;
mod modules;
mod package;
mod program;
mod qemu;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::files::{Stamp, replace};
use self::initramfs::THIS_BINARY;
use self::kernel::Kernel;
pub use self::kernel::KernelSource;
pub use self::qemu::Qemu;
use crate::digest::sha256;
use crate::error::{Result, SandboxError, Step};
use crate::locks::lock_folder;
use crate::stored_format::format_version;

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "kit.json";
/// How long a file outlives the manifest that named it: a VM that is starting may yet open it.
const GRACE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Kit {
    pub qemu: Qemu,
    pub kernel: PathBuf,
    /// A hash of the kernel and its modules.
    pub kernel_id: String,
    /// As `uname -r` gives it.
    pub kernel_release: String,
    /// Holds `/init`, `/modules/NN-name.ko` and `/modules/optional/NN-name.ko`, to be loaded in
    /// the order of their names.
    pub initramfs: PathBuf,
    pub initramfs_id: String,
}

impl Kit {
    /// Sets the kit up in `folder`, or brings it up to date.
    pub fn install(folder: &Path, source: KernelSource, progress: &dyn Fn(&str)) -> Result<Self> {
        let qemu = Qemu::find()?;
        progress(&format!("Found QEMU {}", qemu.version));
        fs::create_dir_all(folder).step(format_args!("make {}", folder.display()))?;
        let _lock = lock(folder)?;
        let earlier = Manifest::read(folder)?;
        let kernel = match (source, &earlier) {
            (KernelSource::Kept, Some(earlier)) => earlier.kernel.clone(),
            _ => Kernel::install(folder, source, progress)?,
        };
        Ok(Manifest::write(folder, qemu, kernel, earlier)?.into_kit(folder))
    }

    /// `None` until the kit has been set up. It follows a change of QEMU or of this binary.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let Some(manifest) = Manifest::read(folder)? else { return Ok(None) };
        let qemu = manifest.qemu.refreshed()?;
        if qemu == manifest.qemu && manifest.initramfs.is_current(folder) {
            return Ok(Some(manifest.into_kit(folder)));
        }
        let _lock = lock(folder)?;
        // Whoever held the lock may have done the work.
        let Some(manifest) = Manifest::read(folder)? else { return Ok(None) };
        let kernel = manifest.kernel.clone();
        Ok(Some(Manifest::write(folder, qemu, kernel, Some(manifest))?.into_kit(folder)))
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    qemu: Qemu,
    kernel: Kernel,
    initramfs: Initramfs,
}

impl Manifest {
    /// A kit that is damaged counts as none, so that setting up again mends it.
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.step(format_args!("read {}", path.display()))?,
        };
        if format_version(&text) > Some(FORMAT_VERSION) {
            return Err(SandboxError::new(
                format!("{} was written by a newer Stockade", path.display()),
                "Upgrade Stockade, or remove that folder and run `stockade setup vm`.",
            ));
        }
        Ok(serde_json::from_slice::<Self>(&text).ok().filter(|found| found.kernel.is_whole(folder)))
    }

    /// The caller holds the lock.
    fn write(folder: &Path, qemu: Qemu, kernel: Kernel, earlier: Option<Self>) -> Result<Self> {
        let initramfs = match &earlier {
            Some(kept) if kept.kernel == kernel && kept.initramfs.is_current(folder) => {
                kept.initramfs.clone()
            }
            _ => Initramfs::build(folder, &kernel)
                .step(format_args!("build the initramfs in {}", folder.display()))?,
        };
        let manifest = Self { version: FORMAT_VERSION, qemu, kernel, initramfs };
        serde_json::to_vec_pretty(&manifest)
            .map_err(io::Error::from)
            .and_then(|text| replace(&folder.join(MANIFEST), &text))
            .step(format_args!("write the manifest in {}", folder.display()))?;
        let in_use = earlier.iter().chain([&manifest]).flat_map(|kit| kit.files(folder));
        sweep(folder, &in_use.collect::<Vec<_>>());
        Ok(manifest)
    }

    fn files(&self, folder: &Path) -> [PathBuf; 3] {
        [self.kernel.image(folder), self.kernel.modules(folder), self.initramfs.path(folder)]
    }

    fn into_kit(self, folder: &Path) -> Kit {
        Kit {
            kernel: self.kernel.image(folder),
            initramfs: self.initramfs.path(folder),
            qemu: self.qemu,
            kernel_id: self.kernel.id,
            kernel_release: self.kernel.release,
            initramfs_id: self.initramfs.id,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Initramfs {
    id: String,
    binary: Stamp,
}

impl Initramfs {
    fn build(folder: &Path, kernel: &Kernel) -> io::Result<Self> {
        let binary = Stamp::of(Path::new(THIS_BINARY))?;
        let mut content = initramfs::of_this_binary()?;
        content.extend_from_slice(&fs::read(kernel.modules(folder))?);
        initramfs::pad(&mut content);
        let built = Self { id: sha256(&content), binary };
        replace(&built.path(folder), &content)?;
        Ok(built)
    }

    fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("initramfs-{}", self.id))
    }

    fn is_current(&self, folder: &Path) -> bool {
        self.binary.matches(Path::new(THIS_BINARY)) && self.path(folder).is_file()
    }
}

fn lock(folder: &Path) -> Result<File> {
    lock_folder(folder).step(format_args!("lock {}", folder.display()))
}

/// Removes the files of earlier kits. What cannot be removed only takes up space.
fn sweep(folder: &Path, in_use: &[PathBuf]) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let ours = ["kernel-", "modules-", "initramfs-"].iter().any(|kind| name.starts_with(kind));
        let age = entry.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
        if ours && !in_use.contains(&entry.path()) && matches!(age, Ok(Ok(age)) if age > GRACE) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[test]
fn a_kit_of_version_1_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(super::stored_v1().join(MANIFEST), folder.path().join(MANIFEST)).unwrap();
    assert!(Manifest::read(folder.path()).unwrap().is_none(), "its kernel is missing");

    let id = "91c618100c629717e01b7767b4e6191b2b72076522ec8daa5592c2fcf3fb5cb3";
    for part in ["kernel", "modules"] {
        fs::write(folder.path().join(format!("{part}-{id}")), "").unwrap();
    }
    let kit = Manifest::read(folder.path()).unwrap().unwrap().into_kit(folder.path());
    assert_eq!((&*kit.kernel_id, &*kit.kernel_release), (id, "6.1.0-59-cloud-amd64"));
}
