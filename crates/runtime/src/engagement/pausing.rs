//! Closes and opens the gates of all agents. Each agent's own thread then freezes or thaws it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use stockade_policy::PauseReason;
use stockade_store::{Event, Kind, Verdict};

use super::health::{Hold, Monitor};
use super::state::{Core, Slot, State};
use super::{AgentState, Pause};
use crate::RuntimeError;

/// For agents to freeze or thaw. It is less than a control client waits.
const SETTLING: Duration = Duration::from_secs(8);

pub(super) enum Change {
    Paused(Pause),
    Lifted { pause: Pause, by_operator: bool, is_running: bool },
}

impl Core {
    pub fn is_paused(&self) -> bool {
        self.state().is_paused()
    }

    pub fn pause(&self) -> Result<(), RuntimeError> {
        self.refuse_if_ended()?;
        self.consult(|monitor, now| monitor.hold(now, PauseReason::Operator, "on request"));
        self.settle();
        Ok(())
    }

    pub fn resume(&self) -> Result<(), RuntimeError> {
        self.refuse_if_ended()?;
        self.follow_hours();
        let is_held_still = self.update(|state| {
            let mut holds = state.monitor.holds().to_vec();
            holds.retain(|hold| hold.reason != PauseReason::OutsideHours);
            holds.iter().try_for_each(|hold| self.lift(state, hold, true))?;
            let mut left = state.monitor.holds().iter();
            Ok::<_, RuntimeError>(left.any(|hold| hold.reason == PauseReason::OutsideHours))
        })?;
        if is_held_still {
            return Err(RuntimeError::refused(
                format!("{} is outside its approved hours, which nothing widens", self.name()),
                "It goes on by itself when they begin.",
            ));
        }
        self.settle();
        Ok(())
    }

    /// If the monitor finds cause, every gate is closed by the time that this returns.
    pub(super) fn consult(&self, ask: impl FnOnce(&mut Monitor, Instant) -> Option<Hold>) {
        let mut state = self.state();
        if state.ending.is_some() {
            return;
        }
        let Some(hold) = ask(&mut state.monitor, Instant::now()) else { return };
        state.sandboxes().for_each(|sandbox| sandbox.0.gateway.hold(true));
        let pause = Pause::from(&hold);
        let event = pause.event(Verdict::Flag).detail("needs_operator", pause.needs_operator);
        self.audit.note(event.detail("cooldown", hold.cooldown.map(|wait| wait.as_secs_f64())));
        state.changes.push(Change::Paused(pause));
        self.changed.notify_all();
    }

    /// Lifts what has cooled down. A resumption that cannot be recorded is tried again next time.
    pub(super) fn follow_cooldowns(&self) {
        let mut state = self.state();
        for hold in state.monitor.cooled(Instant::now()) {
            let _ = self.lift(&mut state, &hold, false);
        }
    }

    pub(super) fn follow_hours(&self) {
        let reason = PauseReason::OutsideHours;
        if !self.is_within_hours() {
            return self.consult(|monitor, now| monitor.hold(now, reason, "by scope.hours"));
        }
        let mut state = self.state();
        if let Some(hold) = state.monitor.holds().iter().find(|hold| hold.reason == reason).cloned()
        {
            let _ = self.lift(&mut state, &hold, false);
        }
    }

    fn lift(&self, state: &mut State, hold: &Hold, by_operator: bool) -> Result<(), RuntimeError> {
        let (pause, is_running) = (Pause::from(hold), state.monitor.holds().len() == 1);
        let event = pause.event(Verdict::Allow).detail("running", is_running);
        let by = if by_operator { "operator" } else { "monitor" };
        self.audit.record_blocking(event.detail("lifted_by", by))?;
        state.monitor.lift(Instant::now(), hold);
        if is_running {
            state.sandboxes().for_each(|sandbox| sandbox.0.gateway.hold(false));
        }
        state.changes.push(Change::Lifted { pause, by_operator, is_running });
        self.changed.notify_all();
        Ok(())
    }

    fn settle(&self) {
        drop(self.wait_at_most(SETTLING, |state| {
            let lags = |slot: &Slot| {
                slot.sandbox.is_some()
                    && (slot.status.state == AgentState::Frozen) != state.is_paused()
            };
            state.slots.iter().any(lags)
        }));
    }

    fn refuse_if_ended(&self) -> Result<(), RuntimeError> {
        match self.state().ending {
            Some(_) => Err(RuntimeError::refused(
                format!("{} has ended", self.name()),
                "Start it again; its worldview is kept.",
            )),
            None => Ok(()),
        }
    }
}

impl Pause {
    pub(super) fn event(&self, verdict: Verdict) -> Event {
        let event = Event::new(Kind::Pause, verdict, self.reason.as_str());
        Event { host: self.host.clone(), ..event.detail("reason", &*self.detail) }
    }
}

impl From<&Hold> for Pause {
    fn from(hold: &Hold) -> Self {
        let now = Timestamp::now();
        let since = now.checked_sub(hold.since.elapsed()).unwrap_or(now);
        Self {
            reason: hold.reason,
            host: hold.host.as_ref().map(ToString::to_string),
            detail: hold.detail.clone(),
            since,
            resumes_after: hold.cooldown.and_then(|wait| since.checked_add(wait).ok()),
            needs_operator: hold.cooldown.is_none() && hold.reason != PauseReason::OutsideHours,
        }
    }
}
