//! The snapshot that new sandboxes start from: one for each image and shape, made on first use.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde_json::json;

use super::jail::{Jail, Order};
use super::kit::Kit;
use super::kit::files::fresh_folder;
use super::link::PATIENCE;
use super::machine::{Accelerator, MEBIBYTE, Origin, Shape};
use super::protocol::Request;
use super::snapshot::{DISK_FILE, Maker, Snapshot};
use super::{disk, protocol, staged};
use crate::GeneratedFile;
use crate::digest::sha256;
use crate::error::{Result, Step};
use crate::image::Image;
use crate::locks::lock_folder;

/// In seconds. A boot takes about one under KVM, and a KVM that cannot run guests may never say so.
const KVM_BOOT_PATIENCE: u32 = 15;
const EMULATED_BOOT_PATIENCE: u32 = 300;

impl Snapshot {
    /// One that is stale or damaged is made again. `trust` should be much like its clones'.
    pub fn booted(
        kit: &Kit,
        accelerator: Accelerator,
        image: &Image,
        shape: Shape,
        trust: &[GeneratedFile],
        progress: &dyn Fn(&str),
    ) -> Result<Self> {
        let Shape { memory, cpus, disk } = shape;
        let name =
            format!("{}-{}-{cpus}-{}", accelerator.as_str(), memory / MEBIBYTE, disk / MEBIBYTE);
        let shelf = image.cache_folder().join("vm").join(name);
        let maker = Maker::here(kit, accelerator);
        let made_by = json!([maker, kit.initramfs_id]).to_string();
        let folder = shelf.join(&sha256(made_by.as_bytes())[..16]);
        if let Ok(snapshot) = Self::open(&folder, kit, accelerator) {
            return Ok(snapshot);
        }

        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&shelf)?;
            lock_folder(&shelf)
        };
        let _lock = lock().step(format_args!("lock {}", shelf.display()))?;
        // Whoever held the lock may have done the work.
        if let Ok(snapshot) = Self::open(&folder, kit, accelerator) {
            return Ok(snapshot);
        }
        progress(&format!("Booting image {} once for {shape}", image.short_id()));
        // VMs that run from an earlier one keep its files open.
        for stale in fs::read_dir(&shelf).into_iter().flatten().flatten() {
            let _ = fs::remove_dir_all(stale.path());
        }
        fresh_folder(&folder).step(format_args!("make {}", folder.display()))?;
        boot_into(&folder, kit, maker, image, shape, trust).inspect_err(|_| {
            let _ = fs::remove_dir_all(&folder);
        })?;
        Self::open(&folder, kit, accelerator)
    }
}

/// Nothing of the image runs: the agent only mounts it.
fn boot_into(
    folder: &Path,
    kit: &Kit,
    maker: Maker,
    image: &Image,
    shape: Shape,
    trust: &[GeneratedFile],
) -> Result<()> {
    let accelerator = maker.accelerator;
    let image = File::open(image.disk()?).step("open the image's disk")?;
    let disk = disk::format(&folder.join(DISK_FILE), shape.disk)?;
    Snapshot::begin(folder, shape, &image)?;
    let (jail, _wall) = Jail::start(Order {
        kit,
        accelerator,
        shape,
        origin: Origin::Boot,
        folder,
        image: &image,
        disk: &disk,
        cpu_time: None,
        network: None,
    })?;
    let patience = match accelerator {
        Accelerator::Kvm => KVM_BOOT_PATIENCE,
        Accelerator::Tcg => EMULATED_BOOT_PATIENCE,
    };
    let boot = || {
        // The agent first reads its port, and so answers, once the system is up.
        drop(jail.link.park(patience)?);
        let mut files = trust.to_vec();
        let (patches, [stream]) = (staged::take_patches(&mut files, folder), jail.link.open()?);
        stream.set_patience(Some(EMULATED_BOOT_PATIENCE));
        protocol::send(&stream, &Request::Stage(files))?;
        patches.iter().try_for_each(|patch| protocol::send_bytes(&stream, patch))?;
        protocol::receive_reply::<()>(&stream)?;
        drop(stream);
        staged::record(trust, folder)?;
        let parked = jail.link.park(PATIENCE)?;
        jail.monitor().run("stop", json!({})).map(|()| parked)
    };
    let _parked = boot().map_err(|cause| jail.error("boot a VM", &cause))?;
    Snapshot::finish(folder, &jail, maker, shape)
}
