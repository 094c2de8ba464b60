//! A namespace sandbox on the host's own system folders.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use stockade_policy::{GuestUser, SandboxSettings};
use stockade_sandbox::host_image::{HostImage, generated_entries};
use stockade_sandbox::namespace::{self, Content, Entry, Guest, Plan, Root, Sandbox};

use super::{Files, Running};
use crate::RuntimeError;
use crate::backend::{Blueprint, Built, OWN_USER, Starting, has_workspace};

pub(super) struct OnHost(pub namespace::Starting);

pub(super) struct HostFiles {
    pub installs: Vec<PathBuf>,
    /// The folders that a snapshot keeps, each with the name of its file there.
    own: Vec<(String, PathBuf)>,
}

impl Starting for OnHost {
    fn name(&self) -> &'static str {
        super::NAME
    }

    fn finish(self: Box<Self>, blueprint: Blueprint<'_>) -> Result<Built, RuntimeError> {
        let settings = &blueprint.policy.sandbox;
        let (guest, user_name) = guest_user(settings);
        let wall = blueprint.wall_plan();
        let tools = settings.tools.iter().map(OsStr::new);
        let programs: Vec<&OsStr> = blueprint.program.into_iter().chain(tools).collect();
        let masks = blueprint.packages.iter().flat_map(|found| found.masks());
        let mut layout = HostImage {
            home: blueprint.user_home,
            shares: blueprint.shares()?,
            programs: &programs,
            folders: &settings.folders,
            hostname: blueprint.name,
            guest,
            user_name: &user_name,
            resolver: wall.gate_address(),
            shares_root: self.0.identity().shares_root(),
        }
        .layout(blueprint.package_files().chain(masks).collect())?;
        if let Some(tool) = settings.tools.iter().find(|tool| layout.missing.contains(&tool.into()))
        {
            return Err(RuntimeError::refused(
                format!("the tool {tool:?} is not a program on this machine's PATH"),
                "Correct --tool or `sandbox.tools`, or give the program's path.",
            ));
        }
        let own = own_folders(&layout.entries, blueprint.user_home, &settings.folders);
        if let Some(saved) = blueprint.saved {
            refill(&mut layout.entries, &own, saved);
        }
        blueprint.review.map(|review| review.divert(&mut layout.entries)).transpose()?;

        let (hostname, warnings) = (blueprint.name.into(), super::identity_warnings(&self.0));
        let plan = Plan { hostname, guest, wall, root: Root::Kernel, entries: layout.entries };
        let starting = self.0.traced(blueprint.tracing.clone());
        let building = starting.build(plan, &blueprint.policy.network.address_rules())?;
        // The bundles take as long to make as the mounts do.
        let trust = blueprint.trust_files().into_iter().flat_map(generated_entries).collect();
        let (sandbox, wall) = building.finish(trust, blueprint.meanwhile)?;
        blueprint.review.map(|review| review.attend(&sandbox)).transpose()?;
        let files = Files::Host(HostFiles { installs: layout.installs, own });
        let backend = Box::new(Running { sandbox, files });
        Ok(Built { backend, wall, variables: layout.variables, warnings })
    }
}

impl HostFiles {
    pub fn save(&self, sandbox: &Sandbox, saved: &Path) -> Result<(), RuntimeError> {
        self.own.iter().try_for_each(|(name, folder)| {
            let out = File::create(saved.join(name)).map_err(RuntimeError::io("save the files"))?;
            Ok(sandbox.pack_scratch(folder, &out)?)
        })
    }
}

/// The home, the temporary folders and those `asked` for, less any that a folder of the host covers.
fn own_folders(entries: &[Entry], home: &Path, asked: &[PathBuf]) -> Vec<(String, PathBuf)> {
    let is_own = |folder: &Path| {
        let top = entries.iter().rfind(|entry| entry.target == folder);
        top.is_some_and(|entry| matches!(entry.content, Content::Scratch { .. }))
    };
    let all =
        [("home.tar", home), ("tmp.tar", "/tmp".as_ref()), ("var-tmp.tar", "/var/tmp".as_ref())];
    let usual = all.map(|(name, folder)| (name.to_owned(), folder.to_owned()));
    let asked = asked.iter().filter(|folder| all.iter().all(|(_, usual)| usual != folder));
    let asked = asked.enumerate().map(|(at, folder)| (format!("folder-{at}.tar"), folder.clone()));
    usual.into_iter().chain(asked).filter(|(_, folder)| is_own(folder)).collect()
}

/// Each folder is filled before anything is mounted in it.
fn refill(entries: &mut Vec<Entry>, own: &[(String, PathBuf)], saved: &Path) {
    for (name, folder) in own {
        let (tar, place) = (saved.join(name), entries.iter().rposition(|e| e.target == *folder));
        if let Some(place) = place.filter(|_| tar.exists()) {
            entries.insert(place + 1, Entry::new(folder, Content::Unpacked(tar)));
        }
    }
}

fn guest_user(settings: &SandboxSettings) -> (Guest, String) {
    let is_plain = |name: &String| {
        !["", "root"].contains(&name.as_str())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match settings.user {
        GuestUser::Root => (Guest::ROOT, "root".into()),
        GuestUser::User if !has_workspace(settings) => (Guest::ordinary(), OWN_USER.into()),
        GuestUser::User => (
            Guest::ordinary(),
            std::env::var("USER").ok().filter(is_plain).unwrap_or("agent".into()),
        ),
    }
}
