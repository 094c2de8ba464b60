//! Starts a sandbox from a snapshot.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

use stockade_gateway::SavedAuthority;
use stockade_policy::{Flags, Isolation, Policy, WorkspaceMode};
use stockade_store::{Event, Home, Kind, Vault, Verdict};

use super::store::damaged;
use super::{Folder, Keeps, Sealed, Snapshot, Snapshots, label};
use crate::environment::Environment;
use crate::policy_files::LoadedPolicy;
use crate::{Launch, Run, RuntimeError};

pub struct Restore<'a> {
    pub home: &'a Home,
    pub snapshot: &'a str,
    /// For the new sandbox. Without one, it is made up.
    pub name: Option<String>,
    pub timeout: Option<String>,
    /// Empty for the command that the snapshot's sandbox was started with.
    pub command: Vec<OsString>,
    /// One of many: it writes to no folder of the host, and publishes no port.
    pub as_fork: bool,
    pub host_variable: &'a dyn Fn(&str) -> Option<OsString>,
}

/// What a launch takes over from a snapshot.
pub(crate) struct Resumed {
    pub snapshot: String,
    pub machine: PathBuf,
    /// Whether a main command that is still running is taken over.
    pub adopts: bool,
    pub authority: SavedAuthority,
    pub redactions: Option<Vec<u8>>,
    pub passed: Environment,
    pub family: String,
    pub vault_entries: Vec<String>,
}

impl Restore<'_> {
    /// Starts no command yet, and returns the one that is due.
    pub fn start(self) -> Result<(Run, Vec<OsString>), RuntimeError> {
        let store = Snapshots::new(self.home);
        let folder = store.folder_of(self.snapshot)?;
        let held = File::open(&folder.0).and_then(|held| held.lock_shared().map(|()| held));
        let _held = held.map_err(RuntimeError::io("open the snapshot"))?;
        let snapshot = store.get(self.snapshot)?;
        let sealed = store.unseal(&snapshot, &folder)?;

        let mut policy = self.policy(&snapshot, &sealed)?;
        policy.withdraw(&store.withdrawn(&snapshot.family)?)?;
        drop_removed_secrets(self.home, &mut policy, &sealed.vault_entries)?;
        let adopts = self.command.is_empty() && !self.as_fork;
        let command = if self.command.is_empty() { sealed.command } else { self.command };
        let launch = Launch {
            home: self.home,
            policy,
            command: &command,
            current_folder: sealed.folder.as_ref(),
            host_variable: self.host_variable,
        };
        let run = launch.start_from(Some(Resumed {
            machine: folder.machine(),
            adopts,
            authority: sealed.authority,
            redactions: sealed.redactions,
            passed: sealed.passed.into_iter().collect(),
            snapshot: snapshot.name,
            family: snapshot.family,
            vault_entries: sealed.vault_entries,
        }))?;
        Ok((run, command))
    }

    fn policy(&self, snapshot: &Snapshot, sealed: &Sealed) -> Result<LoadedPolicy, RuntimeError> {
        let mut source = sealed.policy.clone();
        let Flags { name, timeout, image, .. } = &mut source.flags;
        name.clone_from(&self.name);
        image.clone_from(&snapshot.image);
        *timeout = self.timeout.clone().or(timeout.take());
        let mut loaded = source.compile().map_err(RuntimeError::part)?;

        let settings = &mut loaded.policy.sandbox;
        settings.name = settings.name.take().filter(|_| self.name.is_some());
        let has_workspace = crate::backend::has_workspace(settings);
        settings.workspace = has_workspace.then(|| sealed.workspace.clone().into());
        settings.isolation = match snapshot.keeps {
            Keeps::Memory => Isolation::Vm,
            Keeps::Disk => Isolation::Namespace,
        };
        // What was pending then has been taken over, and what is pending now is another run's.
        settings.continues = false;
        if self.as_fork {
            if has_workspace && settings.workspace_mode != Some(WorkspaceMode::Readonly) {
                settings.set_workspace_mode(WorkspaceMode::Review);
            }
            settings
                .mounts
                .iter_mut()
                .chain(&mut settings.volumes)
                .for_each(|mount| mount.writable = false);
            settings.home = None;
            settings.publish.clear();
        }
        Ok(loaded)
    }
}

impl Snapshots<'_> {
    /// Takes hosts away from what will be started from this snapshot, or from its relatives.
    pub fn withdraw_from(&self, name: &str, patterns: &[String]) -> Result<(), RuntimeError> {
        let snapshot = self.get(name)?;
        let sealed = self.unseal(&snapshot, &self.folder_of(name)?)?;
        sealed.policy.compile().map_err(RuntimeError::part)?.withdraw(patterns)?;
        let event = Event::new(Kind::Sandbox, Verdict::Flag, "operator.withdraw");
        let event = event.detail("snapshot", name).detail("hosts", patterns);
        stockade_store::audit::record_operator_action(self.home, event)?;
        self.withdraw(&snapshot.family, patterns)
    }

    /// What a sandbox that is started from it runs under, before any withdrawal.
    pub fn policy(&self, name: &str) -> Result<Policy, RuntimeError> {
        let sealed = self.unseal(&self.get(name)?, &self.folder_of(name)?)?;
        Ok(sealed.policy.compile().map_err(RuntimeError::part)?.policy)
    }

    fn unseal(&self, snapshot: &Snapshot, folder: &Folder) -> Result<Sealed, RuntimeError> {
        let name = &snapshot.name;
        let sealed = fs::read(folder.sealed()).map_err(|_| damaged(name))?;
        let json = Vault::open(self.home).unseal(&label(name), &sealed).map_err(|_| {
            RuntimeError::refused(
                format!("snapshot {name} is encrypted with another vault key than this one"),
                "Restore vault.key in the state folder, or set STOCKADE_VAULT_KEY as it was then.",
            )
        })?;
        json.and_then(|json| serde_json::from_slice(json.expose()).ok())
            .ok_or_else(|| damaged(name))
    }
}

/// Removing an entry from the vault withdraws it, and the hosts that it opened.
fn drop_removed_secrets(
    home: &Home,
    loaded: &mut LoadedPolicy,
    were_in_vault: &[String],
) -> Result<(), RuntimeError> {
    let entries = Vault::open(home).list().map_err(RuntimeError::part)?;
    let is_removed = |name: &str| {
        were_in_vault.iter().any(|was| was == name)
            && !entries.iter().any(|entry| entry.name == name)
    };
    let removed: Vec<_> =
        loaded.policy.secrets.extract_if(.., |binding| is_removed(&binding.name)).collect();
    for binding in removed {
        let hosts: Vec<String> = binding.hosts.iter().map(ToString::to_string).collect();
        loaded.withdraw(&hosts)?;
        loaded.policy.warnings.push(format!(
            "{} has been removed from the vault since the snapshot, so {} cannot be reached",
            binding.name,
            hosts.join(", ")
        ));
    }
    Ok(())
}
