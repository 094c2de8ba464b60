//! The host's folders inside. Each is unpacked on the disk, and mounted where it belongs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::mount::{self, MountFlags};

use super::{during, reply};
use crate::locks::locked;
use crate::transfer::{self, Manifest};
use crate::vm::link::Stream;
use crate::vm::protocol::Placement;

/// Changes are read here, where an unmounted or covered target cannot pass for an emptied one.
pub(super) const TREES: &str = "/.stockade/trees";

#[derive(Default)]
pub(super) struct Trees(Mutex<HashMap<u32, Manifest>>);

impl Trees {
    /// Each new tree is acknowledged, since its reader reads ahead.
    pub fn place(&self, trees: &[Placement], owner: (u32, u32), from: &Stream) -> io::Result<()> {
        for Placement { slot, target, .. } in trees.iter().filter(|tree| tree.is_new) {
            let manifest = transfer::receive_tree(from, &store(*slot), owner)?;
            locked(&self.0).insert(*slot, manifest);
            attach(&store(*slot), target)
                .map_err(during(format_args!("mount {}", target.display())))?;
            reply(from, Ok(()))?;
        }
        // Last, since a tree may hold the mount point of another.
        for Placement { target, writable, .. } in
            trees.iter().filter(|tree| !(tree.is_new && tree.writable))
        {
            let access = if *writable { MountFlags::empty() } else { MountFlags::RDONLY };
            mount::mount_remount(target, MountFlags::BIND | access, "")
                .map_err(during(format_args!("set the access to {}", target.display())))?;
        }
        Ok(())
    }

    pub fn send_changes(&self, slot: u32, to: &Stream) -> io::Result<()> {
        let manifests = locked(&self.0);
        transfer::send_changes(
            &store(slot),
            manifests.get(&slot).ok_or(io::ErrorKind::NotFound)?,
            to,
        )
    }
}

fn store(slot: u32) -> PathBuf {
    Path::new(TREES).join(slot.to_string())
}

fn attach(tree: &Path, target: &Path) -> io::Result<()> {
    if tree.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    Ok(mount::mount_bind(tree, target)?)
}
