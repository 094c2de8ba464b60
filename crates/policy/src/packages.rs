//! What `@packages` stands for. The runtime finds the registries, since that takes I/O.

use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Grant, Target, Written};
use crate::error::{Place, PolicyError};
use crate::methods::Methods;

pub(crate) const PACKAGES: &str = "packages";

/// Snapshots store it under these names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registry {
    /// With its methods, as in `read https://pypi.org`.
    pub entry: String,
    /// The user's own settings name it, so its name may lead to a private address.
    pub is_mirror: bool,
}

impl Registry {
    /// Whether `entry` is one that a policy accepts.
    pub fn is_valid(&self) -> bool {
        self.member(&Place::Nowhere).is_ok()
    }

    pub(crate) fn member(&self, place: &Place) -> Result<Entry, PolicyError> {
        let (methods, url) = Methods::split(&self.entry).map_err(|cause| place.error(cause))?;
        let written = Written::parse(url).map_err(|cause| place.error(cause))?;
        if methods.is_none() || written.hosts.single().is_none() {
            return Err(place.error("a registry is one host, with the methods allowed there"));
        }
        let grant = if self.is_mirror { Grant::Mirror } else { Grant::Registry };
        let target = Target::Hosts(Written { grant, ..written });
        Ok(Entry { target, methods, place: place.clone() })
    }
}
