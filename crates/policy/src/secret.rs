//! Which secret goes to which hosts, and how. No value is ever held here.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::host::Destination;
use crate::pattern::Pattern;
use crate::permit::RequestPermit;

/// What the guest finds in a brokered variable.
pub const DECOY: &str = "stockade:vault-managed";
/// What it finds there when a Declaw client made the sandbox. The gateway takes either.
pub const DECLAW_DECOY: &str = "declaw:vault-managed";

/// Ties a secret to the hosts that may receive it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretBinding {
    /// The guest's variable, which holds the decoy. Several bindings may share one.
    pub env: String,
    /// The vault entry, or else the host variable, with the real value.
    pub name: String,
    pub hosts: Vec<Pattern>,
    #[serde(flatten)]
    pub inject: Injection,
    pub other_credentials: OtherCredentials,
    pub refresh: Option<Refresh>,
    /// Goes before the value in a header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(flatten)]
    pub companions: Companions,
}

/// What is set on each request that gets the secret, such as an API's version. None of it is secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Companions {
    /// Valid names in lower case, and valid values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
}

/// Where in a request the real value goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "inject", rename_all = "lowercase")]
pub enum Injection {
    /// In place of the decoy, in whichever auth header carries it.
    Replace,
    Bearer,
    /// `header` is a valid header name in lower case.
    Header {
        header: String,
    },
    /// As the password. With no `username`, the one that the guest sent is kept.
    Basic {
        username: Option<String>,
    },
    Query {
        param: String,
    },
    /// The value is the secret access key. Region and service, if absent, come from the request.
    SigV4 {
        access_key_env: String,
        session_token_env: Option<String>,
        region: Option<String>,
        service: Option<String>,
    },
}

/// What happens to a request that brings a credential of its own to a bound host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OtherCredentials {
    #[default]
    Refuse,
    Allow,
}

/// An endpoint that issues tokens, which must not reach the guest either.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refresh {
    pub url: Pattern,
    /// The fields of its reply that hold tokens.
    pub fields: Vec<String>,
}

impl SecretBinding {
    /// Whether this host and port are bound, over TLS or not and whatever the path.
    pub fn covers(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(destination))
    }

    /// Every guest variable that holds a decoy for this binding.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let others = match &self.inject {
            Injection::SigV4 { access_key_env, session_token_env, .. } => {
                [Some(access_key_env.as_str()), session_token_env.as_deref()]
            }
            _ => [None, None],
        };
        std::iter::once(self.env.as_str()).chain(others.into_iter().flatten())
    }
}

impl Injection {
    /// The value of the `inject` key.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::Bearer => "bearer",
            Self::Header { .. } => "header",
            Self::Basic { .. } => "basic",
            Self::Query { .. } => "query",
            Self::SigV4 { .. } => "sigv4",
        }
    }

    /// All decoys look alike, so only their place in a request tells two secrets apart.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Query { param }, Self::Query { param: other }) => param == other,
            (Self::Query { .. }, _) | (_, Self::Query { .. }) => false,
            (Self::Replace, _) | (_, Self::Replace) => true,
            _ => self.header() == other.header(),
        }
    }

    pub(crate) fn header(&self) -> &str {
        match self {
            Self::Header { header } => header,
            _ => "authorization",
        }
    }
}

impl Refresh {
    /// Whether the request might reach the endpoint, however its path is spelled.
    pub fn matches(&self, request: &RequestPermit) -> bool {
        self.url.matches(&request.destination)
            && self.url.may_cover(request.path.segments().ok().as_ref())
    }
}
