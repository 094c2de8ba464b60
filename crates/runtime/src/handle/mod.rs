//! A running sandbox, as any thread of its supervisor's process may use it.

mod attached;
mod files;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_policy::{GuestUser, Policy};
use stockade_sandbox::agent::{Command, Process, Streams};
use stockade_sandbox::namespace::{Sandbox, Usage};
use stockade_store::{Chain, Event, Home, Kind, Verdict};
use tokio::net::UnixStream;

use crate::environment::refuse_brokered;
use crate::snapshots::{self, Snapshot};
use crate::supervisor::Supervisor;
use crate::{Outcome, Reached, RuntimeError, publish};
pub use attached::{Attached, Pipe, ProcessControl};
pub use files::{FileError, FileReader, Files};

/// Its methods block unless they are `async`. Once the run has finished they fail.
#[derive(Clone)]
pub struct SandboxHandle(pub(crate) Arc<Supervisor>);

/// A command for a sandbox that is up.
#[derive(Clone)]
pub struct Exec {
    pub arguments: Vec<OsString>,
    /// Laid over the sandbox's own.
    pub environment: Vec<(OsString, OsString)>,
    /// A relative one starts where commands do.
    pub folder: Option<PathBuf>,
    pub as_root: bool,
    pub streams: Streams,
}

impl Exec {
    pub fn new(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            arguments: arguments.into_iter().map(Into::into).collect(),
            environment: Vec::new(),
            folder: None,
            as_root: false,
            streams: Streams::PIPES,
        }
    }
}

impl SandboxHandle {
    pub fn name(&self) -> &str {
        self.0.audit.name()
    }

    pub fn backend(&self) -> &'static str {
        self.0.backend_name
    }

    pub fn home(&self) -> &Home {
        &self.0.origin.home
    }

    pub fn audit(&self) -> &Chain {
        &self.0.audit
    }

    /// Less what has been withdrawn.
    pub fn policy(&self) -> Policy {
        self.0.state().policy.clone()
    }

    /// Where commands start.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// The guest's shell.
    pub fn shell_program(&self) -> &OsStr {
        self.0.environment.get(OsStr::new("SHELL")).map_or("/bin/sh".as_ref(), OsString::as_os_str)
    }

    pub fn shell(&self, line: &str) -> Exec {
        Exec::new([self.shell_program(), "-c".as_ref(), line.as_ref()])
    }

    /// Starts a command, once it has been screened and is on record.
    pub fn start(&self, exec: Exec) -> Result<Process, RuntimeError> {
        self.0.uploads.add_variables(exec.environment.iter().map(|(name, value)| (name, value)));
        self.0.start_screened("exec", self.command(exec)?)
    }

    /// Checks variables that later commands will be given, and makes the secrets in them known.
    pub fn admit_variables(&self, all: &BTreeMap<String, String>) -> Result<(), RuntimeError> {
        all.iter().try_for_each(|(name, value)| {
            refuse_brokered(&format!("the variable {name}"), value.as_ref(), &self.0.secrets)?;
            self.0.uploads.add_variables([(&name.into(), &value.into())]);
            Ok(())
        })
    }

    /// The sandbox's files, as its user or as root sees them.
    pub fn files(&self, as_root: bool) -> Files {
        Files { sandbox: self.clone(), as_root }
    }

    /// A connection to a server on the sandbox's loopback, once it is on record under `rule`.
    pub async fn connect(&self, rule: &str, port: u16) -> io::Result<UnixStream> {
        let event = Event::new(Kind::Connect, Verdict::Allow, rule);
        publish::connect(self.0.clone(), event, port).await
    }

    /// `rule` names who asks, as in `guardian.pause`.
    pub fn pause(&self, rule: &str, reason: Option<&str>) -> Result<(), RuntimeError> {
        self.0.pause_for(rule, reason)
    }

    /// Ends a pause, whoever asked for it.
    pub fn resume(&self, rule: &str) -> Result<(), RuntimeError> {
        self.0.resume_for(rule, None)
    }

    /// Ends a pause only if nothing but `paused_by` asked for it.
    pub fn lift(&self, rule: &str, paused_by: &str) -> Result<(), RuntimeError> {
        self.0.resume_for(rule, Some(paused_by))
    }

    pub fn is_paused(&self) -> bool {
        self.0.is_paused()
    }

    pub fn withdraw(&self, patterns: &[String]) -> Result<(), RuntimeError> {
        self.0.withdraw(patterns)
    }

    pub fn snapshot(&self, name: Option<&str>) -> Result<Snapshot, RuntimeError> {
        snapshots::create(&self.0, name)
    }

    pub fn usage(&self) -> Usage {
        self.0.backend.usage()
    }

    /// What the guest has written. It takes a walk over the files.
    pub fn disk_bytes(&self) -> u64 {
        self.0.backend.disk_bytes()
    }

    /// The limits that have stopped something, as of a moment ago. It does not block.
    pub fn limits_reached(&self) -> Vec<Reached> {
        self.0.limits_reached()
    }

    /// The same as of now, for explaining a command that has failed.
    pub fn limits_behind_failure(&self) -> Vec<Reached> {
        self.0.check_counters(true);
        self.limits_reached()
    }

    /// Ends every command, and does not wait. Whoever holds the [`crate::Run`] must finish it.
    pub fn kill(&self) {
        self.end(Outcome::Killed);
    }

    pub fn end(&self, why: Outcome) {
        self.0.end(why);
    }

    /// Why the sandbox has ended, if it has. This also notices one that died by itself.
    pub fn ending(&self) -> Option<Outcome> {
        if self.0.ended_by.get().is_none() && !self.0.backend.is_alive() {
            let kills = self.0.backend.namespaces().map_or(0, Sandbox::memory_kills);
            self.0.end(if kills > 0 { Outcome::OutOfMemory } else { Outcome::Lost });
        }
        self.0.ended_by.get().copied()
    }

    /// Resolves once the sandbox has been ended from outside, or its run has finished.
    pub async fn ended(&self) -> Outcome {
        self.0.ending.cancelled().await;
        self.0.ended_by.get().copied().unwrap_or(Outcome::Lost)
    }

    fn command(&self, exec: Exec) -> Result<Command, RuntimeError> {
        let Exec { arguments, mut environment, folder, as_root, streams } = exec;
        let becomes_root = as_root && self.0.state().policy.sandbox.user != GuestUser::Root;
        if becomes_root {
            if !self.0.backend.has_several_users() {
                return Err(RuntimeError::invalid(
                    "this sandbox has a single user, so nothing can run as root in it",
                    "Use an image, with subordinate ids or in a VM, or set `sandbox.user` to root.",
                ));
            }
            let own = [("HOME", "/root"), ("USER", "root"), ("LOGNAME", "root")];
            environment.splice(..0, own.map(|(name, value)| (name.into(), value.into())));
        }
        let folder = folder.map_or(self.0.folder.clone(), |folder| self.0.folder.join(folder));
        let user = becomes_root.then_some((0, 0));
        Ok(Command { arguments, environment, folder: folder.into(), user, streams })
    }
}
