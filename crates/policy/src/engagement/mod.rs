//! An engagement file: a policy that all agents share, and the tables that only a team has.

mod draft;
mod health;
mod keys;
mod read;

use std::time::Duration;

pub(crate) use draft::EngagementDraft;
pub use health::{Health, PauseReason, Trigger, Webhook};
pub(crate) use keys::ENGAGEMENT_FILE;

use crate::host::{Destination, HostName, Ports};
use crate::network::Rule;
use crate::pattern::{Hosts, Pattern};
use crate::policy::Policy;

/// Where agents find the worldview.
pub const INTERNAL_HOST: &str = "stockade.internal";

#[derive(Clone, Debug)]
pub struct Engagement {
    /// Safe as a file name.
    pub name: String,
    /// How many agents run at one time.
    pub parallel: usize,
    pub timeout: Option<Duration>,
    /// In the file's order. `after` has no cycle.
    pub agents: Vec<Agent>,
    pub health: Health,
    /// What the worldview is to cover.
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub name: String,
    pub command: Vec<String>,
    /// The positions of the agents that must have ended first.
    pub after: Vec<usize>,
    /// How many times it runs, each time in a new sandbox.
    pub runs: u32,
}

/// A method and a place on a target, such as `GET shop.test/products/{id}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub method: String,
    /// With the port, unless that is 80 or 443.
    pub host: String,
    pub path: String,
}

impl Endpoint {
    pub fn new(method: &str, destination: &Destination, path: &str) -> Self {
        let host = match Ports::web().contains(destination.port) {
            true => destination.host.to_string(),
            false => destination.to_string(),
        };
        Self { method: method.to_ascii_uppercase(), host, path: path.into() }
    }

    /// A segment in braces stands for any one segment of `other`.
    pub fn includes(&self, other: &Self) -> bool {
        let fits = |(own, theirs): (&str, &str)| {
            own == theirs || (own.starts_with('{') && own.ends_with('}') && !theirs.is_empty())
        };
        let (own, theirs) = (self.path.split('/'), other.path.split('/'));
        (&self.method, &self.host) == (&other.method, &other.host)
            && own.clone().count() == theirs.clone().count()
            && own.zip(theirs).all(fits)
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}{}", self.method, self.host, self.path)
    }
}

impl Policy {
    /// For a sandbox whose gateway answers for [`INTERNAL_HOST`].
    pub fn allow_worldview(&mut self) {
        if let Ok(name) = HostName::parse(INTERNAL_HOST) {
            let (hosts, ports) = (Hosts::Name(name), Ports::web());
            let pattern = Pattern::whole(hosts, ports);
            self.network.allow.insert(0, Rule { name: "worldview".into(), pattern });
        }
    }
}
