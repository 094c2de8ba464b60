//! Saves a running VM as a snapshot.
//!
//! A clone's memory is private to its QEMU, and a snapshot needs it as a plain file for later
//! clones to share. So the guest is first moved into a second QEMU, which writes through to one.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::disk;
use super::jail::{Jail, Order};
use super::link::PATIENCE;
use super::machine::Origin;
use super::running::{Files, Vm};
use super::snapshot::{self, DISK_FILE, Snapshot};
use crate::error::{Result, Step};

impl Vm {
    /// Fills an empty folder that only its owner can reach. The VM then carries on as it was.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let Files { kit, snapshot: origin, image, .. } = &self.files;
        let shape = origin.shape();
        Snapshot::begin(folder, shape, image)?;
        let start = || {
            self.trees.save(folder)?;
            let disk = snapshot::create(&folder.join(DISK_FILE))?;
            disk.set_len(shape.disk).map(|()| disk)
        };
        let disk = start().step(format_args!("write to {}", folder.display()))?;
        let (writer, _wall) = Jail::start(Order {
            kit,
            accelerator: origin.accelerator(),
            shape,
            origin: Origin::Receive,
            folder,
            image,
            disk: &disk,
            cpu_time: None,
            network: None,
        })?;

        let control = &self.control;
        let copy = || {
            let _parked = control.jail.link.park(PATIENCE)?;
            let copied = control.stop_cpus().and_then(|()| {
                disk::copy_sparse(&self.files.disk, &disk)?;
                hand_over(&control.jail, &writer)
            });
            let continued = control.start_cpus();
            copied.and(continued)
        };
        let copied = control.with_frozen_commands(copy);
        copied.map_err(|cause| writer.error("save the VM", &cause))?;
        Snapshot::finish(folder, &writer, origin.maker.clone(), shape)
    }
}

fn hand_over(from: &Jail, to: &Jail) -> io::Result<()> {
    let (mut from, mut to) = (from.monitor(), to.monitor());
    let (out, into) = UnixStream::pair()?;
    to.plan_migration(false)?;
    to.load_from(into.as_fd())?;
    from.plan_migration(false)?;
    from.save_to(out.as_fd())?;
    drop((out, into));
    let sent = from.await_migration();
    to.await_migration().and(sent)
}
