//! The health monitor's two sources: replies to agents, and probes.

mod monitor;
pub(super) mod signs;
mod webhook;

use std::sync::Arc;
use std::time::Instant;

use monitor::Sign;
pub(super) use monitor::{Hold, Monitor};
use signs::Credential;
use stockade_gateway::{Observation, Seen};
use stockade_policy::{CanonicalPath, PauseReason, Question};
use stockade_store::{Event, Kind, Verdict};
use tokio::time::MissedTickBehavior;
pub(super) use webhook::{Outbox, Webhook};

use super::state::Core;

const PROBE_RULE: &str = "health-probe";

pub(super) fn observe(core: &Core, observation: &Observation) {
    let Observation { destination, method, path, sent, had_brokered_key, reply } = observation;
    let is_auth_only =
        !method.is_safe() && core.plan.scope().is_auth_only(method.as_str(), destination, path);
    let credential = Credential::of(method.as_str(), path.path(), is_auth_only, *had_brokered_key);
    let sign = sign(core, *sent, reply.as_ref(), credential);
    let host = &destination.host;
    // Under a wildcard, a name that has never answered is an agent's guess, and not an outage.
    let may_be_guess = reply.is_none() && !core.plan.scope().names_target(host);
    core.consult(|monitor, now| match may_be_guess && !monitor.has_heard_of(host) {
        true => None,
        false => monitor.passing(now, host, credential, sign),
    });
}

pub(super) fn start_probes(core: &Arc<Core>) {
    for position in 0..core.plan.settings.health.probes.len() {
        let own = core.clone();
        core.spawn(async move {
            let mut ticks = tokio::time::interval(own.plan.settings.health.interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                probe(&own, position).await;
            }
        });
    }
}

/// A probe is a request to a target like any other: it keeps the hours and the shared rate.
async fn probe(core: &Core, position: usize) {
    let health = &core.plan.settings.health;
    let url @ Question { destination, path, .. } = &health.probes[position];
    if !core.prober.may_call(url) || !core.is_within_hours() {
        return;
    }
    while let Err(wait) = core.commons.take_turn(core.plan.scope(), destination) {
        tokio::time::sleep(wait).await;
    }
    let event = |verdict| {
        let path = path.as_ref().map_or("/", CanonicalPath::path);
        let event = Event::new(Kind::Http, verdict, PROBE_RULE).method("GET").path(path);
        event.host(&destination.host).port(destination.port)
    };
    let is_wanted = core.state().ending.is_none() && core.is_within_hours();
    if !is_wanted || core.audit.record(event(Verdict::Allow)).await.is_err() {
        return;
    }
    let sent = Instant::now();
    let answer = core.prober.call(url, &[], None, health.timeout).await;
    let (mut sign, status) = match &answer {
        Ok(reply) => (sign(core, sent, Some(reply), Credential::None), Some(reply.status)),
        Err(_) => (sign(core, sent, None, Credential::None), None),
    };
    if status.is_some_and(|status| status >= 400) {
        sign.trouble.get_or_insert(PauseReason::TargetUnhealthy);
    }
    if let Some(trouble) = sign.trouble {
        let event = event(Verdict::Flag).detail("sign", trouble.as_str()).detail("status", status);
        core.audit.note(event.detail("reason", answer.err()));
    }
    core.consult(|monitor, now| monitor.probed(now, position, sign));
}

fn sign(core: &Core, sent: Instant, reply: Option<&Seen>, credential: Credential) -> Sign {
    let trouble = signs::read(&core.plan.settings.health, reply, credential);
    Sign { sent, trouble, retry_after: reply.and_then(signs::retry_after) }
}
