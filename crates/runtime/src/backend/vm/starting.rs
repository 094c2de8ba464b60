//! From a policy to a running VM.

use std::path::Path;

use stockade_policy::{GuestUser, SandboxSettings};
use stockade_sandbox::GeneratedFile;
use stockade_sandbox::image::{Furnishing, Image};
use stockade_sandbox::namespace::{Content, Entry};
use stockade_sandbox::vm::kit::Kit;
use stockade_sandbox::vm::{self, Accelerator, KvmVerdict, Plan, Shape, Share, Snapshot};
use stockade_store::Home;

use super::setup::{EMULATION_WARNING, kit_folder};
use super::{Occupant, Running};
use crate::backend::{self, Blueprint, Built, Starting};
use crate::{RuntimeError, images};

const DEFAULT_IMAGE: &str = "base";

struct Chosen {
    kit: Kit,
    accelerator: Accelerator,
}

/// Whether `auto` means a VM.
pub(in crate::backend) fn is_automatic(
    home: &Home,
    settings: &SandboxSettings,
) -> Result<bool, RuntimeError> {
    if backend::named_image(settings).is_none() {
        return Ok(false);
    }
    Ok(KvmVerdict::read(&kit_folder(home))?.is_some_and(|verdict| verdict.failure.is_none()))
}

pub(in crate::backend) fn begin(
    home: &Home,
    settings: &SandboxSettings,
) -> Result<Box<dyn Starting>, RuntimeError> {
    check_settings(settings)?;
    let folder = kit_folder(home);
    let Some(kit) = Kit::open(&folder)? else {
        let flag = if settings.emulate { " --emulate" } else { "" };
        return Err(RuntimeError::refused(
            "VMs have not been set up",
            format!("Run `stockade setup vm{flag}`, or use --isolation namespace."),
        ));
    };
    let accelerator = match KvmVerdict::read(&folder)?.map(|verdict| verdict.failure) {
        Some(None) => Accelerator::Kvm,
        _ if settings.emulate => Accelerator::Tcg,
        verdict => {
            let failure = verdict.flatten().unwrap_or("it has not been tried".into());
            return Err(RuntimeError::refused(
                format!("a VM needs KVM, which has not booted one here: {failure}"),
                "Run `stockade setup vm` once KVM works. Until then use --isolation namespace, or, \
                 only for trying things out, add --emulate.",
            ));
        }
    };
    Ok(Box::new(Chosen { kit, accelerator }))
}

fn check_settings(settings: &SandboxSettings) -> Result<(), RuntimeError> {
    backend::refuse_tools(settings)?;
    if !settings.volumes.is_empty() {
        return Err(RuntimeError::refused(
            "a VM shares no folder with the host, so a volume cannot be mounted in it",
            "Attach the volume in the mode `copy`.",
        ));
    }
    if settings.image.is_some() && backend::named_image(settings).is_none() {
        return Err(RuntimeError::refused(
            "a VM cannot use the `host` image",
            "Name another image, or use --isolation namespace.",
        ));
    }
    Ok(Shape::new(settings.memory, settings.cpus, settings.disk).map(drop)?)
}

impl Starting for Chosen {
    fn name(&self) -> &'static str {
        "vm"
    }

    fn finish(self: Box<Self>, blueprint: Blueprint<'_>) -> Result<Built, RuntimeError> {
        let (home, policy) = (blueprint.home, blueprint.policy);
        let settings = &policy.sandbox;
        let trust = blueprint.trust_files();
        let (snapshot, occupant, image) = match blueprint.saved {
            Some(folder) => self.saved(home, folder, settings)?,
            None => self.booted(home, settings, &trust)?,
        };
        let entries = blueprint.shares()?.over_image(&occupant.account.home)?;
        let mut shares = shares(entries, home);
        if let Some(workspace) = shares.iter_mut().find(|share| share.target == blueprint.workspace)
        {
            workspace.review = blueprint.review.map(|review| review.folder().into());
        }
        let network = (blueprint.wall_plan(), &policy.network.address_rules()[..]);
        let (starting, wall) =
            vm::Starting::new(self.kit, snapshot, &home.run_dir()?, settings.cpus, network)?;
        let vm = starting.finish(Plan {
            furnishing: Furnishing {
                account: occupant.account.clone(),
                hostname: blueprint.name.into(),
                resolver: vm::RESOLVER,
                trust: trust.into_iter().chain(blueprint.package_files()).collect(),
                shared: shares.iter().map(|share| share.target.clone()).collect(),
                folders: settings.folders.clone(),
            },
            shares,
            processes: backend::limits(settings).processes,
            host_ports: settings.host_ports.clone(),
            adopts: blueprint.adopts,
            tracing: blueprint.tracing,
        })?;

        let emulated = (self.accelerator == Accelerator::Tcg).then(|| EMULATION_WARNING.into());
        let unread = backend::unread_warning(vm.unread().iter().map(|path| &**path));
        let warnings = emulated.into_iter().chain(unread).collect();
        let variables = occupant.account.variables(&occupant.config);
        let set_aside = home.state_dir().join("set-aside").join(blueprint.name);
        let backend = Box::new(Running { vm, occupant, set_aside, image });
        Ok(Built { backend, wall, variables, warnings })
    }
}

type Origin = (Snapshot, Occupant, Option<Image>);

impl Chosen {
    fn booted(
        &self,
        home: &Home,
        settings: &SandboxSettings,
        trust: &[GeneratedFile],
    ) -> Result<Origin, RuntimeError> {
        let image = images::store(home).open(settings.image.as_deref().unwrap_or(DEFAULT_IMAGE))?;
        let occupant = Occupant {
            image: image.id().into(),
            config: image.config().clone(),
            account: backend::account(&image, settings)?,
        };
        let shape = Shape::new(settings.memory, settings.cpus, settings.disk)?;
        let snapshot =
            Snapshot::booted(&self.kit, self.accelerator, &image, shape, trust, &|_| {})?;
        Ok((snapshot, occupant, Some(image)))
    }

    fn saved(
        &self,
        home: &Home,
        folder: &Path,
        settings: &SandboxSettings,
    ) -> Result<Origin, RuntimeError> {
        let snapshot = Snapshot::open(folder, &self.kit, self.accelerator)?;
        let (occupant, saved) = (Occupant::load(folder)?, snapshot.shape());
        let asked = Shape::new(
            settings.memory.or(Some(saved.memory)),
            settings.cpus.or(Some(saved.cpus.into())),
            settings.disk.or(Some(saved.disk)),
        )?;
        if asked != saved || (settings.user == GuestUser::Root) != (occupant.account.uid == 0) {
            return Err(RuntimeError::refused(
                format!("this VM was saved with {saved}, for {}", occupant.account.name),
                "A clone keeps those. Leave out --memory, --cpus, --disk and --user.",
            ));
        }
        let image = images::store(home).find(&occupant.image)?;
        Ok((snapshot, occupant, image))
    }
}

/// `entries` are in the order of mounting.
fn shares(entries: Vec<Entry>, home: &Home) -> Vec<Share> {
    let share = |Entry { target, content }| match content {
        Content::Shared { source, writable } => {
            Some(Share { source, target, writable, hidden: home.private_paths(), review: None })
        }
        _ => None,
    };
    let mut shares: Vec<Share> = entries.into_iter().filter_map(share).collect();
    // Root can write behind a mount. What one covers must not come back through the share below.
    let targets: Vec<_> = shares.iter().map(|share| share.target.clone()).collect();
    for (index, share) in shares.iter_mut().enumerate().filter(|(_, share)| share.writable) {
        for covered in targets[index + 1..].iter().flat_map(|over| over.strip_prefix(&share.target))
        {
            match covered.as_os_str().is_empty() {
                true => share.writable = false,
                false => share.hidden.push(share.source.join(covered)),
            }
        }
    }
    shares
}
