//! The map that agents share, and what `stockade.internal` answers.

pub(super) mod adjudicate;
pub(super) mod claim;
mod evidence;
mod journal;
mod map;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use claim::{Claim, ClaimKind, Entry, Evidence, Objection, Severity};
pub(super) use evidence::Excerpts;
use hyper::StatusCode;
use journal::Journal;
use map::Map;
pub use map::{Coverage, Worldview};
use serde_json::{Value, json};
use stockade_gateway::{Gateway, InternalRequest};
use stockade_policy::INTERNAL_HOST;
use stockade_sandbox::locks::locked;
use stockade_store::{Event, Home, Kind, Verdict, escape};

use super::Plan;
use super::agent::Member;
use crate::RuntimeError;

/// For one run of one agent. Each costs a write to disk, and perhaps a call to a model.
const MAX_CLAIMS: usize = 1024;

const USAGE: &str = "GET /worldview, or POST /debrief with {\"claims\": [{\"kind\": \
    \"endpoint|absent|clean|finding\", \"topic\": \"idor\", \"severity\": \
    \"info|low|medium|high|critical\", \"summary\": \"...\", \"evidence\": [{\"method\": \"GET\", \
    \"url\": \"https://...\", \"status\": 200, \"quote\": \"text in the reply\"}]}]}";

/// Of a running engagement.
pub(super) struct Shared {
    map: Map,
    journal: Journal,
}

/// As stored, with the rejected claims. The engagement need not be running.
pub fn read(home: &Home, engagement: &str) -> Result<Worldview, RuntimeError> {
    let name = stockade_policy::label(engagement).ok();
    let stored = name.map(|name| journal::read(&journal::path(home, &name))).transpose()?;
    let (map, _) = stored.flatten().ok_or_else(|| {
        RuntimeError::invalid(
            format!("no engagement named {} has a worldview", escape(engagement)),
            "`stockade ps --all` lists the engagements that have run.",
        )
    })?;
    let view = map.view(engagement);
    Ok(Worldview { rejected: Some(map.rejected), ..view })
}

impl Shared {
    pub fn open(home: &Home, plan: &Plan, fresh: bool) -> Result<Self, RuntimeError> {
        let (path, scope) = (journal::path(home, &plan.settings.name), plan.scope());
        let (journal, mut map) =
            Journal::open(&path, fresh, scope.hash(), &plan.settings.endpoints)?;
        map.rejected = Vec::new();
        // The scope may have been narrowed since these were admitted.
        map.admitted.retain(|entry| adjudicate::check_scope(scope, &entry.claim).is_ok());
        Ok(Self { map, journal })
    }
}

pub(super) async fn serve(
    member: Arc<Member>,
    gateway: Gateway,
    request: InternalRequest,
) -> (StatusCode, Value) {
    let mut claims_made = member.claims.clone().lock_owned().await;
    let tasks = member.core.tasks.clone();
    // It goes on if the agent hangs up, so that no claim is left half admitted.
    let answer = tasks.spawn_blocking(move || {
        let wrong = |status| {
            let event = Event::new(Kind::Debrief, Verdict::Deny, "worldview-unknown-request");
            let reason = "there is no such request";
            let event = event.method(&request.method).path(gateway.masked(&request.path));
            member.audit.note(event.host(INTERNAL_HOST).detail("reason", reason));
            refusal(status, reason)
        };
        match (request.method.as_str(), request.path.trim_end_matches('/')) {
            ("GET", "/worldview") => show(&member),
            ("POST", "/debrief") => debrief(&member, &gateway, &request.body, &mut claims_made),
            (_, "/worldview" | "/debrief") => wrong(StatusCode::METHOD_NOT_ALLOWED),
            _ => wrong(StatusCode::NOT_FOUND),
        }
    });
    answer.await.unwrap_or_else(|_| unavailable())
}

fn show(member: &Member) -> (StatusCode, Value) {
    let view = locked(&member.core.worldview).map.view(member.core.name());
    let event = Event::new(Kind::Debrief, Verdict::Allow, "worldview.read");
    member.audit.note(event.detail("claims", view.findings.len() + view.claims.len()));
    (StatusCode::OK, json!(view))
}

fn debrief(
    member: &Member,
    gateway: &Gateway,
    body: &[u8],
    claims_made: &mut usize,
) -> (StatusCode, Value) {
    let refuse = |status, rule, reason: &str| {
        let event = Event::new(Kind::Debrief, Verdict::Deny, rule);
        member.audit.note(event.detail("reason", gateway.masked(reason)));
        refusal(status, reason)
    };
    let claims = match claim::parse(body) {
        Ok(claims) => claims,
        Err(problem) => return refuse(StatusCode::BAD_REQUEST, "debrief-malformed", &problem),
    };
    *claims_made += claims.len().max(1);
    if *claims_made > MAX_CLAIMS {
        let reason = format!("one run of an agent may make {MAX_CLAIMS} claims");
        return refuse(StatusCode::TOO_MANY_REQUESTS, "debrief-limit", &reason);
    }
    match adjudicate::debrief(member, gateway, claims) {
        Ok(rulings) => (StatusCode::OK, json!({ "claims": rulings })),
        Err(error) => {
            let warning = format!("a debrief from {} was not taken: {error}", member.name);
            member.core.tell(super::Notice::Warning(&warning));
            unavailable()
        }
    }
}

fn refusal(status: StatusCode, reason: &str) -> (StatusCode, Value) {
    (status, json!({ "reason": reason, "remedy": USAGE }))
}

/// The cause may name paths on the host.
fn unavailable() -> (StatusCode, Value) {
    let reason = "the audit log or the worldview cannot be used";
    (StatusCode::SERVICE_UNAVAILABLE, json!({ "reason": reason, "remedy": "retry later" }))
}
