//! Indexes the secrets that a sandbox can read, from the host's side, and follows changes.
//!
//! One thread walks the shared folders while the sandbox starts, and then sleeps on inotify. The
//! gateway waits for it to catch up before anything leaves.

mod commands;
mod intake;
mod root;
mod tree;
mod worker;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use commands::CommandMask;
use intake::Intake;
pub(crate) use root::Place;
use stockade_gateway::Secrets;
use stockade_guard::known::extract::{Folder, secrets_in_variable};
use stockade_guard::known::{IndexError, KnownSecrets, Source};
use stockade_policy::Policy;
use worker::Worker;

use crate::environment::Environment;

/// Dropping it stops the thread.
pub(crate) struct KnownIndex {
    intake: Arc<Intake>,
    /// Whether policy has any use for the index.
    is_wanted: bool,
    /// `None` if there is also no folder to follow.
    worker: Option<Arc<Worker>>,
}

/// Takes in what is handed to a running sandbox.
pub(crate) struct Uploads {
    intake: Arc<Intake>,
    is_wanted: bool,
}

pub(crate) struct Sources<'a> {
    pub workspace: &'a Path,
    pub variables: &'a Environment,
    /// Stockade's own state, which the guest cannot see.
    pub private_paths: Vec<PathBuf>,
}

impl KnownIndex {
    pub fn start(policy: &Policy, sources: Sources<'_>, brokered: &Secrets) -> Self {
        let intake = Arc::new(Intake::new(brokered.clone()));
        let is_wanted = policy.redact.seeks_secrets() || !policy.secrets.is_empty();
        Uploads { intake: intake.clone(), is_wanted }.add_variables(sources.variables);
        let has_workspace = crate::backend::has_workspace(&policy.sandbox);
        if !is_wanted || (!has_workspace && policy.sandbox.mounts.is_empty()) {
            return Self { intake, is_wanted, worker: None };
        }
        let worker = Worker::new(intake.clone(), sources.private_paths);
        let index = Self { intake, is_wanted, worker: Some(worker.clone()) };
        if has_workspace {
            index.follow(Place::shared(sources.workspace, ""));
        }
        for mount in &policy.sandbox.mounts {
            index.follow(Place::shared(&mount.source, &mount.target));
        }
        // With no way out, the work can wait until someone asks.
        if !policy.network.allow_rules().is_empty() || !policy.sandbox.host_ports.is_empty() {
            worker.start();
        }
        index
    }

    pub fn follow(&self, place: Place) {
        if let Some(worker) = &self.worker {
            worker.follow(place);
        }
    }

    /// For the gateway.
    pub fn secrets(&self) -> KnownSecrets {
        let known = &self.intake.known;
        self.worker.as_ref().map_or_else(|| known.clone(), |worker| known.filled_by(worker.clone()))
    }

    pub fn command_mask(&self) -> CommandMask {
        CommandMask { known: self.intake.known.clone(), worker: self.worker.clone() }
    }

    /// An agent may read `.env` and delete it at once, so the top of each folder is indexed before
    /// the first command starts. That has usually happened by the time the sandbox is up.
    pub fn wait_for_head_start(&self) {
        self.worker.iter().for_each(|worker| worker.wait_for_head_start());
    }

    pub fn uploads(&self) -> Uploads {
        Uploads { intake: self.intake.clone(), is_wanted: self.is_wanted }
    }

    /// For the operator. Each is given once.
    pub fn take_warnings(&self) -> Vec<String> {
        self.intake.take_warnings()
    }
}

impl Uploads {
    /// Indexes a file on its way into the sandbox. `path` is where the guest will see it, relative
    /// to the workspace if it is in there.
    pub fn add_file(&self, path: &Path, content: &[u8]) -> Result<(), IndexError> {
        let names = path.parent().into_iter().flatten().map(|name| name.to_string_lossy());
        let folder =
            names.into_iter().try_fold(Folder::Ordinary, |folder, name| folder.child(&name));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(kind) = folder.and_then(|folder| folder.file(&name))
            && self.is_wanted
        {
            self.intake.add_file(kind, path, content);
        }
        self.intake.check()
    }

    pub fn add_variables<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a OsString, &'a OsString)>,
    ) {
        for (name, value) in variables.into_iter().filter(|_| self.is_wanted) {
            let secrets = secrets_in_variable(&name.to_string_lossy(), value.as_bytes());
            self.intake.add(secrets, &Source::Variable);
        }
    }
}

impl Drop for KnownIndex {
    fn drop(&mut self) {
        self.worker.iter().for_each(|worker| worker.stop());
    }
}

#[cfg(test)]
mod tests;
