//! Something that a guest once tried, judged afresh.

use std::net::IpAddr;

use crate::action::Action;
use crate::host::{Destination, Host, HostName, Ports};
use crate::path::CanonicalPath;
use crate::permit::ConnectPermit;
use crate::policy::Policy;
use crate::refusal::Refusal;
use crate::scope::ScopeRequest;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attempt {
    Lookup(HostName),
    /// A connection whose traffic is not known.
    Connect(Destination),
    /// Bytes that were passed on unread.
    Relay(Destination),
    Request(Destination, Action, CanonicalPath),
}

/// What a policy grants for an [`Attempt`].
pub struct Granted {
    pub rule: String,
    /// The vault entries and variables whose values could be attached.
    pub secrets: Vec<String>,
}

impl Attempt {
    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Lookup(_) => None,
            Self::Connect(to) | Self::Relay(to) | Self::Request(to, ..) => Some(to),
        }
    }

    pub fn host(&self) -> Host {
        match self {
            Self::Lookup(name) => Host::Name(name.clone()),
            Self::Connect(to) | Self::Relay(to) | Self::Request(to, ..) => to.host.clone(),
        }
    }
}

impl Policy {
    /// `address` is where the name led, if that is known.
    pub fn replay(&self, attempt: &Attempt, address: Option<IpAddr>) -> Result<Granted, Refusal> {
        let granted = |rule: &str| Granted { rule: rule.into(), secrets: Vec::new() };
        match attempt {
            Attempt::Lookup(name) => Ok(granted(self.network.resolve(name)?.rule())),
            Attempt::Connect(to) => Ok(granted(self.reach(to, address)?.rule())),
            Attempt::Relay(to) => {
                let permit = self.reach(to, address)?;
                if permit.http_only() {
                    let reason =
                        format!("this was passed on unread, and now only HTTP may go to {to}");
                    return Err(Refusal::new("not-http", reason));
                }
                Ok(granted(permit.rule()))
            }
            Attempt::Request(to, action, path) => {
                let request = self.request(&self.reach(to, address)?, action, path)?;
                self.check_scope(to, action, path)?;
                let bindings =
                    self.credentials_for(&request, true).into_iter().map(|it| it.binding());
                let names = bindings.flat_map(|it| it.variables().chain([it.name.as_str()]));
                Ok(Granted {
                    secrets: names.map(String::from).collect(),
                    ..granted(request.rule())
                })
            }
        }
    }

    /// As far as that can be told with no headers and no body, on which a login depends.
    pub(crate) fn check_scope(
        &self,
        to: &Destination,
        action: &Action,
        path: &CanonicalPath,
    ) -> Result<(), Refusal> {
        let Some(scope) = self.scope().filter(|scope| scope.tier(to).is_some()) else {
            return Ok(());
        };
        let (method, body) = (action.method.as_str(), Some(&[][..]));
        let upgrade = action.websocket.then(|| ("upgrade".to_owned(), "websocket".to_owned()));
        match scope.admit(&ScopeRequest {
            destination: to,
            method,
            target: path,
            headers: upgrade.as_slice(),
            body,
        }) {
            Err(refusal) if refusal.rule != "scope-auth-only" => Err(refusal),
            _ => Ok(()),
        }
    }

    fn reach(&self, to: &Destination, address: Option<IpAddr>) -> Result<ConnectPermit, Refusal> {
        if *to == Destination::host_port(to.port) {
            return self.host_port(to.port);
        }
        let permit = self.network.connect(to)?;
        if let Some(address) = permit.route().or(address.map(|ip| (ip, to.port).into())) {
            self.network.dial(&permit, address)?;
        }
        Ok(permit)
    }
}

/// Whether an entry with no port stands for exactly these.
pub(crate) fn are_web_ports(ports: impl Iterator<Item = u16>) -> bool {
    Ports::Listed(ports.collect()) == Ports::web()
}
