//! How far a pattern reaches, for code that makes one policy out of several lists.

use crate::address::is_wholly_restricted;
use crate::entry::Written;
use crate::host::Ports;
use crate::pattern::{Hosts, Pattern};

impl Pattern {
    /// What one entry of an allow list grants.
    pub fn granted_by(entry: &str) -> Result<Self, String> {
        Ok(Written::parse(entry)?.granting())
    }

    /// Whether it has every host that `other` has, whatever their ports and paths.
    pub fn has_hosts_of(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (hosts, Hosts::Name(name)) => hosts.matches_name(name),
            (Hosts::Below(own), Hosts::Below(suffix)) => suffix == own || suffix.is_below(own),
            (Hosts::Network(own), Hosts::Network(range)) => own.contains(range),
            _ => false,
        }
    }

    /// Whether it grants all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_ports = match &other.ports {
            Ports::Listed(ports) => ports.iter().all(|port| self.ports.contains(*port)),
            Ports::Any => self.ports == Ports::Any,
        };
        let has_paths = self.prefix.as_ref().is_none_or(|own| {
            let rest = other.prefix.as_ref().and_then(|it| it.as_str().strip_prefix(own.as_str()));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        });
        let has_methods = self.methods.as_ref().is_none_or(|own| {
            other.methods.as_ref().is_some_and(|it| own.shared_with(it).as_ref() == Some(it))
        });
        self.has_hosts_of(other) && has_ports && has_paths && has_methods
    }

    /// What it grants on the hosts of `other`, if it has them all.
    pub fn narrowed_to(&self, other: &Self) -> Option<Self> {
        self.has_hosts_of(other).then(|| Self { hosts: other.hosts.clone(), ..self.clone() })
    }

    /// Whether, as a grant, it opens addresses that are not public.
    pub fn opens_restricted(&self) -> bool {
        self.hosts.network().is_some_and(is_wholly_restricted)
    }
}
