//! The resolver and the proxy.

mod accept;
mod authority;
mod commons;
mod connection;
mod control;
mod crypto;
mod dns;
mod engaged;
pub mod fetch;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gateway;
mod guardian;
mod limits;
mod login;
mod mcp;
mod opening;
mod record;
mod rejection;
mod relay;
mod scanning;
mod scope;
mod secrets;
mod shares;
pub mod sigv4;
mod sniff;
mod stages;
mod sync;
#[cfg(test)]
mod tests;
mod trust_bundle;
mod upstream;
mod web;
mod wire;

pub use authority::{Authority, AuthorityError, SavedAuthority};
pub use commons::Commons;
pub use crypto::provider as tls_provider;
pub use engaged::{
    Caller, InternalReply, InternalRequest, Observation, Overseer, REPLY_RULE, Seen,
};
pub use gateway::{Gateway, GatewayConfig, GatewayError, Listeners, Wall};
pub use guardian::{DeniedCommand, check_rules, run_if_evaluator};
pub use login::{Login, LoginError, SERVICES, Service};
pub use mcp::{Delivery, McpFilter};
pub use scope::{ApprovedHours, UnknownZone};
pub use secrets::{Secrets, SecretsError};
pub use shares::share_descriptors;
pub use stages::screening::{DangerousCommand, Scorer, Scorers, UnknownLabel};
pub use trust_bundle::{
    AddedRoots, JAVA_KEYSTORE_PATHS, SYSTEM_BUNDLE_PATHS, TrustBundle, TrustBundleError,
};
pub use upstream::{UpstreamProxy, UpstreamProxyError, keep_sandboxes_from};
