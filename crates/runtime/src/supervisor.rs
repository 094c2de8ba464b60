//! What can be done to a running sandbox, and the record of it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use stockade_gateway::{Gateway, Secrets};
use stockade_policy::{Groups, Policy};
use stockade_sandbox::agent::{Command, Process, Streams};
use stockade_sandbox::attach::Alarm;
use stockade_store::{Chain, Event, Kind, Verdict};

use crate::backend::Backend;
use crate::environment::{self, Environment};
use crate::known::CommandMask;
use crate::snapshots::{Origin, Snapshots};
use crate::{Outcome, RuntimeError, policy_source};

pub(crate) struct Supervisor {
    pub backend: Box<dyn Backend>,
    pub backend_name: &'static str,
    pub gateway: Gateway,
    pub audit: Chain,
    pub secrets: Secrets,
    pub command_mask: CommandMask,
    pub groups: Groups,
    pub environment: Environment,
    /// Where commands start.
    pub folder: PathBuf,
    pub origin: Origin,
    pub state: Mutex<State>,
    /// Why the sandbox was ended from outside, if it was.
    pub ended_by: OnceLock<Outcome>,
}

pub(crate) struct State {
    pub policy: Policy,
    pub paused: bool,
}

impl Supervisor {
    /// `rule` says how the command came: `run` or `exec`.
    pub fn start(
        &self,
        rule: &str,
        arguments: Vec<OsString>,
        streams: Streams,
    ) -> Result<Process, RuntimeError> {
        let words = checked_command(&arguments, &self.secrets)?;
        self.gateway.screen_command(&words).map_err(RuntimeError::part)?;
        let folder = self.folder.clone().into();
        self.start_as(rule, Command { arguments, environment: vec![], folder, user: None, streams })
    }

    /// The command's variables are laid over the sandbox's own.
    pub fn start_as(&self, rule: &str, mut command: Command) -> Result<Process, RuntimeError> {
        if self.is_paused() {
            let name = self.audit.name();
            return Err(RuntimeError::refused(
                format!("{name} is paused"),
                format!("Run `stockade resume {name}` first."),
            ));
        }
        let shown = self.command_mask.apply(checked_command(&command.arguments, &self.secrets)?);
        for (name, value) in &command.environment {
            let place = format!("the variable {}", name.display());
            environment::refuse_brokered(&place, value, &self.secrets)?;
        }
        self.audit.record_blocking(
            Event::new(Kind::Command, Verdict::Allow, rule).detail("command", shown),
        )?;
        if rule == "run" {
            let adopted = self.backend.adopt(&command.streams);
            if let Some(process) = adopted.map_err(RuntimeError::io("take the command over"))? {
                return Ok(process);
            }
        }
        let mut environment = self.environment.clone();
        environment.extend(command.environment);
        command.environment = environment.into_iter().collect();
        self.backend.start(command).map_err(RuntimeError::io("start the command"))
    }

    pub fn is_paused(&self) -> bool {
        self.state().paused
    }

    /// Closes the gate first, so that nothing new leaves while the processes are being stopped.
    pub fn pause(&self) -> Result<(), RuntimeError> {
        let mut state = self.state();
        if std::mem::replace(&mut state.paused, true) {
            return Ok(());
        }
        self.gateway.pause();
        self.audit.note(Event::new(Kind::Pause, Verdict::Flag, "operator.pause"));
        self.backend
            .freeze()
            .map_err(RuntimeError::io("stop every process, though the gate is closed"))
    }

    pub fn resume(&self) -> Result<(), RuntimeError> {
        let mut state = self.state();
        if !state.paused {
            return Ok(());
        }
        self.audit.record_blocking(Event::new(Kind::Pause, Verdict::Allow, "operator.resume"))?;
        state.paused = false;
        self.gateway.resume();
        self.backend.thaw().map_err(RuntimeError::io("continue the processes"))
    }

    /// All of the patterns, or none if one is wrong.
    pub fn withdraw(&self, patterns: &[String]) -> Result<(), RuntimeError> {
        let mut state = self.state();
        state.policy = policy_source::withdrawn(&state.policy, patterns, &self.groups)?;
        self.audit.note(
            Event::new(Kind::Sandbox, Verdict::Flag, "operator.withdraw").detail("hosts", patterns),
        );
        self.gateway.narrow(state.policy.clone());
        Snapshots::new(&self.origin.home).withdraw(&self.origin.family, patterns)
    }

    /// Runs on the current tokio runtime.
    pub fn enforce_timeout(self: &Arc<Self>) {
        let Some(timeout) = self.state().policy.sandbox.timeout else { return };
        let supervisor = Arc::downgrade(self);
        // Without it, a guest could have the supervisor suspended and then wake itself.
        let alarm = Alarm::set(timeout);
        tokio::spawn(async move {
            let _alarm = alarm;
            tokio::time::sleep(timeout).await;
            supervisor.upgrade().inspect(|supervisor| supervisor.end(Outcome::TimedOut));
        });
    }

    pub fn end(&self, why: Outcome) {
        // The first reason stands.
        let _ = self.ended_by.set(why);
        // A VM may take a while to obey.
        self.gateway.stop();
        self.backend.kill();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The command as text, once it is known to hold no brokered value.
pub(crate) fn checked_command(
    arguments: &[OsString],
    secrets: &Secrets,
) -> Result<Vec<String>, RuntimeError> {
    let check = |argument: &OsString| {
        environment::refuse_brokered("the command", argument, secrets)?;
        Ok(argument.to_string_lossy().into_owned())
    };
    arguments.iter().map(check).collect()
}
