//! How far a pattern reaches, for code that makes one policy out of several lists.

use crate::address::is_wholly_restricted;
use crate::entry::Written;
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

    /// Whether, as a grant, it opens addresses that are not public.
    pub fn opens_restricted(&self) -> bool {
        self.hosts.network().is_some_and(is_wholly_restricted)
    }
}
