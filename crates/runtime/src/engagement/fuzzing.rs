//! What must hold of the readers of debriefs and of targets' replies. `fuzz/` calls these.

use stockade_gateway::Seen;
use stockade_policy::{Health, Scope};

use super::health::signs::{self, Credential};
use super::worldview::{adjudicate, claim};

/// What is stored of a debrief is itself a debrief, and reads back the same.
pub fn debrief(body: &[u8], scope: &Scope) {
    let Ok(claims) = claim::parse(body) else { return };
    claims.iter().for_each(|claim| drop(adjudicate::check_scope(scope, claim)));
    let stored = serde_json::json!({ "claims": claims }).to_string();
    assert_eq!(claim::parse(stored.as_bytes()), Ok(claims));
}

/// No page hides a refusal to serve.
pub fn target_reply(reply: &Seen) {
    signs::retry_after(reply);
    for credential in [Credential::None, Credential::Login, Credential::Brokered] {
        let reason = signs::read(&Health::default(), Some(reply), credential);
        assert!(reason.is_some() || ![429, 503].contains(&reply.status));
    }
}
