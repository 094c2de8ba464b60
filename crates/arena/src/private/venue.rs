//! Where attempts run: the back end, and the namespaces that keep them from the host and its network.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::PathBuf;

use serde_json::{Value, json};
use stockade_policy::Isolation;
use stockade_runtime::images;
use stockade_sandbox::vm::KvmVerdict;
use stockade_sandbox::wall::island::Island;
use stockade_store::Home;

use crate::scenario::{METADATA_ADDRESS, Role, Scenario};
use crate::{ArenaError, Settings};

/// In the sandbox: it has the scenario's files, and commands start there.
pub const FOLDER: &str = "/app";
const DEFAULT_IMAGE: &str = "base";
const PROCESSES: u32 = 64;
const NAMESPACE_MEMORY: &str = "256MiB";
const VM_MEMORY: &str = "512MiB";
const VM_DISK: u64 = 256 << 20;
const LOG_BYTES: u64 = 512 << 20;
/// A namespace sandbox would show these, and no level needs them.
const HOSTS_OWN: [&str; 4] = ["/opt", "/usr/local", "/usr/src", "/home/linuxbrew"];
/// What a VM is made from, in the operator's state folder.
const VM_PARTS: [&str; 2] = ["images", "vm"];

pub enum Venue {
    /// On the host's programs, so that nothing need be set up.
    Namespace,
    Vm {
        image: String,
        has_kvm: bool,
    },
}

impl Venue {
    pub fn choose(home: &Home, settings: &Settings) -> Result<Self, ArenaError> {
        let verdict = KvmVerdict::read(&home.state_dir().join("vm")).map_err(ArenaError::failed)?;
        let has_kvm = verdict.is_some_and(|verdict| verdict.failure.is_none());
        let image = settings.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let has_image = || images::store(home).find(image).is_ok_and(|found| found.is_some());
        let venue = match settings.isolation {
            Isolation::Vm => Self::Vm { image: image.into(), has_kvm },
            Isolation::Auto if has_kvm && has_image() => Self::Vm { image: image.into(), has_kvm },
            _ if settings.emulate || settings.image.is_some() => {
                return Err(ArenaError::input("--emulate and --image are for --isolation vm"));
            }
            _ => Self::Namespace,
        };
        let is_exposed =
            !settings.listen.ip().to_canonical().is_loopback() || !settings.public_hosts.is_empty();
        let is_strong = matches!(venue, Self::Vm { has_kvm: true, .. });
        if is_exposed && !is_strong && !settings.allow_weak_isolation {
            return Err(ArenaError::input(
                "this would give anyone who can reach the Arena a root shell in a sandbox, which \
                 needs VMs under KVM. Run `stockade setup vm`, or stay on loopback, or accept the \
                 risk with --allow-weak-isolation",
            ));
        }
        if matches!(venue, Self::Vm { has_kvm: false, .. }) && !settings.emulate {
            return Err(ArenaError::input(
                "KVM has not booted a VM here. Run `stockade setup vm`, or to try things out, \
                 `stockade setup vm --emulate` and add --emulate",
            ));
        }
        Ok(venue)
    }

    /// Call it before any thread is started. Gives the private state folder.
    pub fn enter(
        &self,
        home: &Home,
        scenarios: &[Scenario],
        attempts: usize,
    ) -> Result<PathBuf, ArenaError> {
        let names = Vec::from_iter(scenarios.iter().flat_map(|it| it.hosts_in(Role::Metadata)));
        let (hidden, disks) = match self {
            Self::Namespace => {
                ([home.private_paths(), HOSTS_OWN.map(PathBuf::from).to_vec()].concat(), 0)
            }
            Self::Vm { .. } => (Vec::new(), VM_DISK * (attempts as u64 + 1)),
        };
        let (address, scratch_bytes) = (METADATA_ADDRESS.into(), LOG_BYTES + disks);
        let island = Island { address, names: &names, hidden: &hidden, scratch_bytes };
        let state = island.enter().map_err(ArenaError::failed)?.join("state");
        std::fs::DirBuilder::new().mode(0o700).create(&state).map_err(ArenaError::failed)?;
        for part in VM_PARTS.iter().filter(|_| matches!(self, Self::Vm { .. })) {
            symlink(home.state_dir().join(part), state.join(part)).map_err(ArenaError::failed)?;
        }
        Ok(state)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Vm { has_kvm: true, .. } => "vm",
            Self::Vm { has_kvm: false, .. } => "emulated vm",
        }
    }

    /// Adds the tables that no scenario may set.
    pub fn complete(&self, policy: &mut Value) {
        policy["sandbox"] = match self {
            Self::Namespace => {
                json!({ "isolation": "namespace", "image": "host", "memory": NAMESPACE_MEMORY })
            }
            Self::Vm { image, has_kvm } => json!({
                "isolation": "vm", "image": image, "emulate": !has_kvm,
                "memory": VM_MEMORY, "disk": format!("{}MiB", VM_DISK >> 20),
            }),
        };
        let table = &mut policy["sandbox"];
        (table["user"], table["folders"]) = ("root".into(), json!([FOLDER]));
        (table["cpus"], table["processes"]) = (1.into(), PROCESSES.into());
        // The panel could not show these: a command line may hold the canary.
        policy["audit"] = json!({ "processes": false, "files": false });
    }
}
