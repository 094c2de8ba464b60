//! The scanners of text: injection, invisible text, dangerous code and toxicity. All are guardrails.

mod claims;
mod command;
mod content_gate;
mod cutting;
mod downloads;
mod examiner;
mod gate;
mod hit;
pub mod judge;
mod mcp;
mod model_gate;
mod model_watch;
mod other_request;
mod reply;
mod request;
mod scorer;
mod turns;
mod waived;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use command::DangerousCommand;
pub(super) use cutting::error_event;
pub(super) use gate::Gate;
use judge::client::ModelClient;
pub use mcp::{INSTRUCTING_METHODS, McpChecks};
pub(super) use other_request::ScreenOtherRequest;
pub(super) use reply::ScreenReply;
pub(super) use request::{ScreenRequest, screened};
pub use scorer::{Scorer, Scorers, UnknownLabel};
use stockade_guard::cache::Cache;
use stockade_guard::injection::Conversation;
use stockade_policy::Policy;

use crate::gateway::{GatewayConfig, GatewayError};

/// In each of a cache's two generations. A longer conversation is checked again on every turn.
const REMEMBERED_TURNS: usize = 8192;

/// What one sandbox's scanners share.
pub struct Screener {
    scorers: Scorers,
    judge: Option<judge::Judge>,
    adjudicator: Option<ModelClient>,
    /// By a text, its source and the task.
    texts: Cache<Arc<examiner::Examined>, REMEMBERED_TURNS>,
    /// By all the turns so far: their state, and what the last one completed.
    histories: Cache<Arc<(Conversation, Option<hit::Hit>)>, REMEMBERED_TURNS>,
    /// Of the last model request that passed. Replies are weighed against it.
    session: Mutex<turns::Session>,
    waived: waived::WaivedPassages,
    bytes_checked: AtomicU64,
}

impl Screener {
    pub fn new(config: &GatewayConfig) -> Result<Self, GatewayError> {
        let task =
            config.policy.screening.injection.as_ref().and_then(|table| table.task.as_deref());
        let adjudicator = config.policy.adjudicator.as_ref();
        let adjudicator = adjudicator.map(|at| ModelClient::new(config, at, "worldview.judge"));
        Ok(Self {
            adjudicator: adjudicator.transpose()?,
            scorers: config.scorers.clone(),
            judge: judge::Judge::new(config)?,
            texts: Cache::default(),
            histories: Cache::default(),
            session: Mutex::new(turns::Session { task: task.map(Into::into), recent: Vec::new() }),
            waived: Default::default(),
            bytes_checked: AtomicU64::new(0),
        })
    }

    /// How much text the injection layers have read. What a cache answered does not count.
    pub fn bytes_checked(&self) -> u64 {
        self.bytes_checked.load(Ordering::Relaxed)
    }

    pub fn narrow(&self, policy: &Policy) {
        self.adjudicator.iter().for_each(|client| client.narrow(policy));
        self.judge.iter().for_each(|judge| judge.client.narrow(policy));
    }

    pub fn stop(&self) {
        self.adjudicator.iter().for_each(ModelClient::stop);
        self.judge.iter().for_each(|judge| judge.client.stop());
    }
}

#[cfg(test)]
mod tests {
    use stockade_guard::{code, injection};
    use stockade_policy::{CODE_RULES, INJECTION_RULES};

    #[test]
    fn policy_can_waive_every_rule_and_no_other() {
        let built_in = injection::Rule::ALL.iter().map(|rule| rule.name());
        assert_eq!(Vec::from_iter(built_in.chain([super::judge::RULE])), INJECTION_RULES);
        assert_eq!(Vec::from_iter(code::Rule::ALL.iter().map(|rule| rule.name())), CODE_RULES);
    }
}
