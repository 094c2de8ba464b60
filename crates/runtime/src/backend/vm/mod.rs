//! The VM back end, behind the contract.

mod closing;
pub mod setup;
mod starting;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_sandbox::agent::{Command, Process, Streams};
use stockade_sandbox::image::{Account, Image, ImageConfig};
use stockade_sandbox::limits::EnforcedLimit;
use stockade_sandbox::namespace::Usage;
use stockade_sandbox::vm::Vm;
use stockade_store::Event;

use super::{Backend, Closing};
use crate::RuntimeError;
pub(super) use starting::{begin, is_automatic};

/// In a saved VM, whose own version covers it.
const OCCUPANT_FILE: &str = "occupant.json";

struct Running {
    vm: Vm,
    occupant: Occupant,
    set_aside: PathBuf,
    /// A saved VM has a copy, so the store need not have it.
    image: Option<Image>,
}

/// All that is needed of the image, so that a saved VM can do without it.
#[derive(Serialize, Deserialize)]
struct Occupant {
    image: String,
    config: ImageConfig,
    account: Account,
}

impl Backend for Running {
    fn start(&self, mut command: Command) -> io::Result<Process> {
        let Account { uid, gid, .. } = self.occupant.account;
        command.user.get_or_insert((uid, gid));
        self.vm.start(command)
    }

    fn adopt(&self, streams: &Streams) -> io::Result<Option<Process>> {
        self.vm.adopt(streams)
    }

    fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.vm.connect(address)
    }

    fn freeze(&self) -> io::Result<()> {
        self.vm.freeze()
    }

    fn thaw(&self) -> io::Result<()> {
        self.vm.thaw()
    }

    fn kill(&self) {
        self.vm.kill();
    }

    fn end(&self) -> Closing {
        closing::describe(self.vm.end(&self.set_aside), self.vm.snapshot().accelerator())
    }

    fn limits(&self) -> Vec<EnforcedLimit> {
        self.vm.limits()
    }

    fn is_alive(&self) -> bool {
        self.vm.is_alive()
    }

    fn usage(&self) -> Usage {
        self.vm.usage()
    }

    fn disk_bytes(&self) -> u64 {
        self.vm.disk_bytes()
    }

    fn has_several_users(&self) -> bool {
        true
    }

    fn image(&self) -> Option<&Image> {
        self.image.as_ref()
    }

    fn describe(&self, start: Event) -> Event {
        start
            .detail("accelerator", self.vm.snapshot().accelerator().as_str())
            .detail("qemu", self.vm.kit().qemu.version.as_str())
            .detail("kernel", self.vm.kit().kernel_release.as_str())
            .detail("image", self.occupant.image.as_str())
            .detail("host_uid", self.vm.host_uid())
    }

    fn save(&self, folder: &Path) -> Result<(), RuntimeError> {
        serde_json::to_vec(&self.occupant)
            .map_err(io::Error::from)
            .and_then(|json| std::fs::write(folder.join(OCCUPANT_FILE), json))
            .map_err(RuntimeError::io("save the VM's account"))?;
        Ok(self.vm.save(folder)?)
    }
}

impl Occupant {
    fn load(folder: &Path) -> Result<Self, RuntimeError> {
        std::fs::read(folder.join(OCCUPANT_FILE))
            .and_then(|json| Ok(serde_json::from_slice(&json)?))
            .map_err(RuntimeError::io("read the saved VM's account"))
    }
}

#[test]
fn an_occupant_of_version_1_is_read() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/vm-v1");
    let Account { uid, gid, .. } = Occupant::load(&stored).unwrap().account;
    assert_eq!((uid, gid), (1000, 1000));
}
