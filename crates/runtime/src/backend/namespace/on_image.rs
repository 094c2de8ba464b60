//! A namespace sandbox on an image.

use std::fs::File;
use std::path::Path;

use stockade_sandbox::image::{Furnishing, Image};
use stockade_sandbox::namespace::{self, Content, Guest, ImageRoot, Plan, Root, Sandbox};

use super::{Files, Running};
use crate::RuntimeError;
use crate::backend::{Blueprint, Built, SAVED_LAYER, Starting};

const ONE_USER_WARNING: &str = "you have no subordinate ids, so this sandbox has one user, and apt \
    and sudo will not work. Install the package uidmap, and as root run: \
    usermod --add-subuids 200000-265535 --add-subgids 200000-265535 YOUR_NAME";

pub(super) struct OnImage {
    pub starting: namespace::Starting,
    pub image: Image,
}

impl Starting for OnImage {
    fn name(&self) -> &'static str {
        super::NAME
    }

    fn finish(self: Box<Self>, blueprint: Blueprint<'_>) -> Result<Built, RuntimeError> {
        let Self { starting, image } = *self;
        let account = crate::backend::account(&image, &blueprint.policy.sandbox)?;
        let guest = Guest { uid: account.uid, gid: account.gid };
        let variables = account.variables(image.config());
        let mut entries = blueprint.shares()?.over_image(&account.home)?;
        let shared = entries.iter().filter(|entry| matches!(entry.content, Content::Shared { .. }));
        let wall = blueprint.wall_plan();
        let furnishing = Furnishing {
            account,
            hostname: blueprint.name.into(),
            resolver: wall.gate_address(),
            trust: blueprint.trust_files().into_iter().chain(blueprint.package_files()).collect(),
            shared: shared.map(|entry| entry.target.clone()).collect(),
            folders: blueprint.policy.sandbox.folders.clone(),
        };
        blueprint.review.map(|review| review.divert(&mut entries)).transpose()?;
        let mut warnings = super::identity_warnings(&starting);
        warnings.extend((!starting.identity().has_several_ids()).then(|| ONE_USER_WARNING.into()));

        let layers = blueprint.home.state_dir().join("layers");
        let mut root = ImageRoot::prepare(image, &layers, starting.identity(), guest)?;
        let hostname = blueprint.name.into();
        let mut plan = Plan { hostname, guest, wall, root: Root::Kernel, entries };
        root.install(&mut plan, furnishing);
        let starting = starting.traced(blueprint.tracing);
        let (sandbox, wall) = starting.finish(plan, &blueprint.policy.network.address_rules())?;
        blueprint.review.map(|review| review.attend(&sandbox)).transpose()?;
        let backend = Box::new(Running { sandbox, files: Files::Image(root) });
        Ok(Built { backend, wall, variables, warnings })
    }
}

pub(super) fn save(root: &ImageRoot, sandbox: &Sandbox, saved: &Path) -> Result<(), RuntimeError> {
    let out = File::create(saved.join(SAVED_LAYER)).map_err(RuntimeError::io("save the files"))?;
    Ok(root.pack(sandbox, &out)?)
}
