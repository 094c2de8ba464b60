//! What can be done to a running sandbox, and the record of it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use stockade_gateway::{Gateway, Secrets};
use stockade_policy::{Groups, Policy};
use stockade_sandbox::agent::{Command, Process, Streams};
use stockade_sandbox::attach::Alarm;
use stockade_sandbox::locks::locked;
use stockade_store::{Chain, Event, Kind, Verdict};
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::environment::{self, Environment};
use crate::known::{CommandMask, Uploads};
use crate::limit_watch::Reachings;
use crate::snapshots::{Origin, Snapshots};
use crate::{Outcome, RuntimeError, policy_source};

pub(crate) struct Supervisor {
    pub backend: Box<dyn Backend>,
    pub backend_name: &'static str,
    pub gateway: Gateway,
    pub audit: Chain,
    pub secrets: Secrets,
    pub command_mask: CommandMask,
    pub uploads: Uploads,
    pub groups: Groups,
    pub environment: Environment,
    /// Where commands start.
    pub folder: PathBuf,
    pub origin: Origin,
    pub state: Mutex<State>,
    /// Why the sandbox was ended from outside, if it was.
    pub ended_by: OnceLock<Outcome>,
    pub reachings: Reachings,
    /// Outside `state`, which is held for as long as a guest takes to stop.
    pub is_paused: AtomicBool,
    pub ending: CancellationToken,
    /// Fires after `ending`, once the log is sealed.
    pub finished: CancellationToken,
    pub tasks: tokio::runtime::Handle,
}

pub(crate) struct State {
    pub policy: Policy,
    /// The rules under which it was paused.
    pub paused_by: Vec<String>,
}

impl Supervisor {
    /// `rule` says how the command came: `run` or `exec`.
    pub fn start(
        &self,
        rule: &str,
        arguments: Vec<OsString>,
        streams: Streams,
    ) -> Result<Process, RuntimeError> {
        let folder = self.folder.clone().into();
        let command = Command { arguments, environment: vec![], folder, user: None, streams };
        self.start_screened(rule, command)
    }

    /// Every command that comes from outside passes here.
    pub fn start_screened(&self, rule: &str, command: Command) -> Result<Process, RuntimeError> {
        let words = checked_command(&command.arguments, &self.secrets)?;
        self.gateway.screen_command(&words).map_err(RuntimeError::part)?;
        // The main command is the operator's own.
        if rule != "run" {
            self.guard(&words, &command)?;
        }
        self.start_as(rule, command)
    }

    fn guard(&self, words: &[String], command: &Command) -> Result<(), RuntimeError> {
        if self.state().policy.guardian.is_none() {
            return Ok(());
        }
        self.refuse_if_paused()?;
        let text = |text: &OsString| text.to_string_lossy().into_owned();
        let variables = command.environment.iter().map(|(name, value)| (text(name), text(value)));
        let shown = self.command_mask.apply(words.to_vec());
        Ok(self.gateway.guard_command(words, &variables.collect::<Vec<_>>(), &shown)?)
    }

    /// The command's variables are laid over the sandbox's own.
    pub fn start_as(&self, rule: &str, mut command: Command) -> Result<Process, RuntimeError> {
        self.refuse_if_paused()?;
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

    /// Starts one of the agent's own tasks, which is on record as `event`.
    pub fn start_helper(&self, mut event: Event, task: Command) -> Result<Process, RuntimeError> {
        self.refuse_if_paused()?;
        checked_command(&task.arguments, &self.secrets)?;
        event.path = event.path.and_then(|path| self.command_mask.apply(vec![path]).pop());
        self.audit.record_blocking(event)?;
        self.backend.start(task).map_err(RuntimeError::io("reach the sandbox's files"))
    }

    pub fn index_upload(&self, path: &Path, content: &[u8]) -> Result<(), RuntimeError> {
        let in_workspace = path.strip_prefix(&self.origin.workspace);
        self.uploads.add_file(in_workspace.unwrap_or(path), content).map_err(RuntimeError::part)
    }

    /// Runs `task` until the run has finished.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.finished.clone().run_until_cancelled_owned(task));
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    pub fn refuse_if_held(&self) -> Result<(), RuntimeError> {
        match self.gateway.is_held() {
            true => Err(RuntimeError::refused(
                format!("{} is paused with its whole engagement", self.audit.name()),
                "Resume the engagement, by the name that `stockade ps` shows.",
            )),
            false => Ok(()),
        }
    }

    /// What started from a snapshot would be outside the shared rate and the monitor.
    pub fn refuse_if_engaged(&self) -> Result<(), RuntimeError> {
        match self.gateway.is_engaged() {
            true => Err(RuntimeError::refused(
                "an engagement's agent cannot be saved",
                "Prepare an image for it with `stockade image build`.",
            )),
            false => Ok(()),
        }
    }

    fn refuse_if_paused(&self) -> Result<(), RuntimeError> {
        if !self.is_paused() {
            return Ok(());
        }
        let name = self.audit.name();
        Err(RuntimeError::refused(
            format!("{name} is paused"),
            format!("Run `stockade resume {name}` first."),
        ))
    }

    pub fn pause(&self) -> Result<(), RuntimeError> {
        self.pause_for("operator.pause", None)
    }

    pub fn resume(&self) -> Result<(), RuntimeError> {
        self.resume_for("operator.resume", None)
    }

    /// Closes the gate first, so that nothing new leaves while the processes are being stopped.
    pub fn pause_for(&self, rule: &str, reason: Option<&str>) -> Result<(), RuntimeError> {
        let mut state = self.state();
        if state.paused_by.iter().any(|earlier| earlier == rule) {
            return Ok(());
        }
        state.paused_by.push(rule.into());
        self.gateway.pause();
        self.audit.note(Event::new(Kind::Pause, Verdict::Flag, rule).detail("reason", reason));
        if self.is_paused.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        self.backend
            .freeze()
            .map_err(RuntimeError::io("stop every process, though the gate is closed"))
    }

    /// With `only`, a pause under any other rule stands.
    pub fn resume_for(&self, rule: &str, only: Option<&str>) -> Result<(), RuntimeError> {
        let mut state = self.state();
        if state.paused_by.is_empty() {
            return Ok(());
        }
        if let Some(other) = state.paused_by.iter().find(|by| only.is_some_and(|only| only != *by))
        {
            return Err(RuntimeError::refused(
                format!("{} was paused by {other}", self.audit.name()),
                "Only the operator can resume it.",
            ));
        }
        self.audit.record_blocking(Event::new(Kind::Pause, Verdict::Allow, rule))?;
        state.paused_by.clear();
        self.is_paused.store(false, Ordering::SeqCst);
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

    pub fn enforce_timeout(self: &Arc<Self>) {
        let Some(timeout) = self.state().policy.sandbox.timeout else { return };
        let supervisor = Arc::downgrade(self);
        // Without it, a guest could have the supervisor suspended and then wake itself.
        let alarm = Alarm::set(timeout);
        self.spawn(async move {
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
        self.ending.cancel();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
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
