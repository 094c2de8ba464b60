//! A model that the supervisor asks, and the way to it.

use std::time::Duration;

use serde::Serialize;

use crate::host::{Destination, Host, Ports};
use crate::network::Rule;
use crate::pattern::{Hosts, Pattern};
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JudgePolicy {
    #[serde(serialize_with = "crate::serialize::display")]
    pub destination: Destination,
    pub tls: bool,
    /// The endpoint's path and query.
    pub target: String,
    pub api: JudgeApi,
    pub model: String,
    /// The vault entry, or else host variable, with its key.
    pub secret: Option<String>,
    /// Else it is asked only about uncertain scores.
    pub always: bool,
    #[serde(serialize_with = "crate::serialize::seconds")]
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JudgeApi {
    OpenAi,
    Anthropic,
}

impl Policy {
    /// Every model that the supervisor may ask.
    pub fn judges(&self) -> impl Iterator<Item = &JudgePolicy> {
        let guardians = self.guardian.as_ref().and_then(|guardian| guardian.judge.as_ref());
        self.screening.judge().into_iter().chain(guardians).chain(&self.adjudicator)
    }

    /// The vault entries with the judges' keys.
    pub fn judge_secrets(&self) -> impl Iterator<Item = &str> {
        self.judges().filter_map(|judge| judge.secret.as_deref())
    }

    /// What the supervisor goes by when it dials a judge or the like. No guest is served under it.
    pub fn reaching(&self, destination: &Destination, rule: &str) -> Policy {
        let Destination { host, port } = destination.clone();
        let hosts = match host {
            Host::Name(name) => Hosts::Name(name),
            Host::Address(address) => Hosts::Network(address.into()),
        };
        let ports = Ports::Listed(vec![port]);
        let pattern = Pattern::whole(hosts, ports);
        let mut policy = self.clone();
        policy.network.scope = None;
        policy.network.allow.push(Rule { name: rule.into(), pattern });
        policy
    }
}
