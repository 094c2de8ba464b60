//! What the threads of one engagement share.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use stockade_gateway::{ApprovedHours, Caller, Commons};
use stockade_sandbox::locks::locked;
use stockade_store::{Chain, Event, Home, Kind, Verdict};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::health::Monitor;
use super::pausing::Change;
use super::worldview::Shared;
use super::{AgentState, AgentStatus, Notice, Options, Phase, Plan, Status};
use crate::{Outcome, RuntimeError, SandboxHandle, policy_source};

pub(crate) struct Core {
    pub(super) home: Home,
    pub(super) plan: Plan,
    pub(super) options: Options,
    pub(super) audit: Chain,
    pub(super) started: Timestamp,
    pub(super) commons: Commons,
    pub(super) hours: Option<ApprovedHours>,
    pub(super) prober: Caller,
    pub(super) worldview: Mutex<Shared>,
    pub(super) tasks: Handle,
    pub(super) finished: CancellationToken,
    pub(super) state: Mutex<State>,
    /// Told of every change to `state`.
    pub(super) changed: Condvar,
}

pub(super) struct State {
    pub monitor: Monitor,
    /// In the order of the file.
    pub slots: Vec<Slot>,
    /// Not yet told to the operator.
    pub changes: Vec<Change>,
    pub withdrawn: Vec<String>,
    /// Why it ends, once that is settled.
    pub ending: Option<Phase>,
    /// Its log is sealed.
    pub is_over: bool,
    pub problems: Vec<String>,
}

pub(super) struct Slot {
    pub status: AgentStatus,
    pub sandbox: Option<SandboxHandle>,
}

impl State {
    pub fn is_paused(&self) -> bool {
        !self.monitor.holds().is_empty()
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = &SandboxHandle> {
        self.slots.iter().filter_map(|slot| slot.sandbox.as_ref())
    }
}

impl Slot {
    pub fn is_live(&self) -> bool {
        matches!(self.status.state, AgentState::Running | AgentState::Frozen)
    }
}

impl Core {
    pub fn name(&self) -> &str {
        self.audit.name()
    }

    pub fn id(&self) -> &str {
        self.audit.id()
    }

    pub fn status(&self) -> Status {
        let state = self.state();
        let holds = state.monitor.holds().iter().filter(|_| state.ending.is_none());
        Status {
            name: self.name().into(),
            id: self.id().into(),
            state: match state.ending {
                Some(phase) if state.is_over => phase,
                Some(_) => Phase::Ending,
                None if state.is_paused() => Phase::Paused,
                None => Phase::Running,
            },
            scope_hash: self.plan.scope().hash().into(),
            started: self.started,
            pauses: holds.map(Into::into).collect(),
            agents: state.slots.iter().map(|slot| slot.status.clone()).collect(),
            problems: state.problems.clone(),
        }
    }

    pub fn stop(&self, why: Phase) {
        let mut state = self.state();
        let outcome = match state.ending.get_or_insert(why) {
            Phase::TimedOut => Outcome::TimedOut,
            _ => Outcome::Killed,
        };
        let sandboxes: Vec<_> = state.sandboxes().cloned().collect();
        drop(state);
        sandboxes.iter().for_each(|sandbox| sandbox.end(outcome));
        self.changed.notify_all();
    }

    /// Takes hosts away from the probes and from every agent, running or still to come.
    pub fn withdraw(&self, patterns: &[String]) -> Result<(), RuntimeError> {
        let mut state = self.state();
        let all = [&state.withdrawn[..], patterns].concat();
        let shared = &self.plan.shared;
        self.prober.narrow(policy_source::withdrawn(&shared.policy, &all, &shared.groups)?);
        state.withdrawn = all;
        let sandboxes: Vec<_> = state.sandboxes().cloned().collect();
        drop(state);
        let event = Event::new(Kind::Sandbox, Verdict::Flag, "operator.withdraw");
        self.audit.note(event.detail("hosts", patterns));
        let outcomes: Vec<_> = sandboxes.iter().map(|sandbox| sandbox.withdraw(patterns)).collect();
        outcomes.into_iter().collect()
    }

    /// Runs `task` until the engagement is over.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.finished.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn tell(&self, notice: Notice<'_>) {
        (self.options.listener)(notice);
    }

    pub(super) fn is_within_hours(&self) -> bool {
        self.hours.as_ref().is_none_or(ApprovedHours::is_open)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changed.notify_all();
        outcome
    }

    pub(super) fn wait_while(&self, test: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(self.state(), test).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wait_at_most(
        &self,
        patience: Duration,
        test: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.state(), patience, test);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
