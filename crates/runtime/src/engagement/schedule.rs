//! The engagement's own thread: starts agents in their order, follows the clock, and closes the record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use stockade_store::{Event, Kind, Verdict};

use super::health::Outbox;
use super::pausing::Change;
use super::state::{Core, State};
use super::{AgentState, Notice, Phase, agent};
use crate::control::ControlSocket;

/// How often the hours and cool-downs are looked at. Each gateway keeps the hours by itself too.
const TICK: Duration = Duration::from_millis(100);

pub(super) fn run(core: &Arc<Core>, control: ControlSocket, webhook: Option<Outbox>) {
    let started = Instant::now();
    core.plan.policy().warnings.iter().for_each(|warning| core.tell(Notice::Warning(warning)));
    let phase = loop {
        if core.plan.settings.timeout.is_some_and(|limit| started.elapsed() >= limit) {
            core.stop(Phase::TimedOut);
        }
        core.follow_hours();
        core.follow_cooldowns();
        let mut state = core.state();
        while let Some(position) = next_agent(core, &state) {
            agent::start(core, &mut state, position);
        }
        if state.slots.iter().all(|slot| slot.status.state == AgentState::Ended) {
            state.ending.get_or_insert(Phase::Finished);
        }
        let end = state.ending.filter(|_| !state.slots.iter().any(|slot| slot.is_live()));
        let changes = std::mem::take(&mut state.changes);
        drop(state);
        changes.iter().for_each(|change| announce(core, webhook.as_ref(), change));
        if let Some(phase) = end {
            break phase;
        }
        drop(core.wait_at_most(TICK, |state| {
            state.changes.is_empty() && next_agent(core, state).is_none()
        }));
    };

    let (outcome, agents) = (json!(phase), json!(core.status().agents));
    if let Some(webhook) = webhook {
        webhook.post("engagement.ended", json!({ "outcome": outcome, "agents": agents }));
        webhook.close(core);
    }
    drop(control);
    let last = Event::new(Kind::Sandbox, Verdict::Allow, "engagement.end");
    let sealed = core.audit.seal(last.detail("outcome", outcome));
    core.update(|state| {
        let unsealed =
            sealed.err().map(|error| format!("the audit log could not be sealed: {error}"));
        state.problems.extend(unsealed);
        state.is_over = true;
    });
    core.finished.cancel();
}

/// Of those that may start, the one that has had the fewest runs.
fn next_agent(core: &Core, state: &State) -> Option<usize> {
    let (settings, slots) = (&core.plan.settings, &state.slots);
    let live = slots.iter().filter(|slot| slot.is_live()).count();
    if state.ending.is_some() || state.is_paused() || live >= settings.parallel {
        return None;
    }
    let is = |position: usize, wanted| slots[position].status.state == wanted;
    let is_ready = |&position: &usize| {
        is(position, AgentState::Waiting)
            && settings.agents[position].after.iter().all(|&other| is(other, AgentState::Ended))
    };
    (0..slots.len()).filter(is_ready).min_by_key(|&position| slots[position].status.runs_started)
}

fn announce(core: &Core, webhook: Option<&Outbox>, change: &Change) {
    let (kind, data) = match change {
        Change::Paused(pause) => {
            core.tell(Notice::Paused(pause));
            ("engagement.paused", json!(pause))
        }
        Change::Lifted { pause, by_operator, is_running } => {
            core.tell(Notice::Lifted { pause, is_running: *is_running });
            let by = if *by_operator { "operator" } else { "monitor" };
            let kind = if *is_running { "engagement.resumed" } else { "engagement.cleared" };
            (kind, json!({ "reason": pause.reason, "host": pause.host, "lifted_by": by }))
        }
    };
    webhook.inspect(|webhook| webhook.post(kind, data));
}
