//! Parses policy into types and decides, with no I/O and no clock.
//!
//! A [`Draft`] is a policy as written, plus flags. It compiles to a [`Policy`], whose decisions are
//! permits or a [`Refusal`]. Only this crate can make a permit, so code that demands one cannot run
//! before the check did.

mod action;
mod address;
mod attempt;
mod audit;
mod compile;
mod document;
mod draft;
mod engagement;
mod entry;
mod error;
mod explain;
mod extent;
mod flags;
mod groups;
mod guardian;
mod home_files;
mod host;
mod http_rules;
mod judge;
mod judge_draft;
mod judge_keys;
mod keys;
mod mcp;
mod methods;
mod network;
mod packages;
mod path;
mod pattern;
mod permit;
mod policy;
mod propose;
mod reader;
mod redact;
mod redact_draft;
mod redact_keys;
mod refusal;
mod sandbox;
mod schema;
mod scope;
mod screening;
mod screening_draft;
mod screening_keys;
mod secret;
mod secret_draft;
mod secret_keys;
mod serialize;
mod text;
mod units;

pub use action::{Action, GitService};
pub use address::{AddressClass, classify};
pub use attempt::{Attempt, Granted};
pub use audit::AuditSettings;
pub use draft::Draft;
pub use engagement::{
    Agent, Endpoint, Engagement, Health, INTERNAL_HOST, PauseReason, Trigger, Webhook,
};
pub use error::PolicyError;
pub use explain::{Answer, Question};
pub use flags::Flags;
pub use groups::Groups;
pub use guardian::{GuardianPolicy, RegoSource};
pub use home_files::HomeFile;
pub use host::{Destination, Host, HostName, Ports};
pub use ipnet::Ipv4Net;
pub use judge::{JudgeApi, JudgePolicy};
pub use mcp::{McpFlags, McpPolicy, OnChange};
pub use network::{NetworkPolicy, Route, Rule};
pub use packages::Registry;
pub use path::CanonicalPath;
pub use pattern::Pattern;
pub use permit::{AttachPermit, ConnectPermit, DialPermit, NameGrant, RequestPermit};
pub use policy::Policy;
pub use propose::{Proposed, propose};
pub use redact::{
    Bound, CUSTOM_TYPE, CustomPattern, Direction, NamesModel, PII_TYPES, ProviderTools,
    RedactAction, RedactPolicy, RedactRule, SECRET_TYPES, SecretGrant, Transform, Treatment,
    TypeTreatment,
};
pub use refusal::Refusal;
pub use sandbox::{
    EnvSetting, GuestUser, Isolation, MAX_LABEL_BYTES, Mount, Publish, ReviewLayer,
    SandboxSettings, WorkspaceMode, label, without_dots,
};
pub use schema::json_schema;
pub use scope::{Access, Admission, Hours, Login, Quota, Rate, Scope, ScopeRequest, Tier, UrlRule};
pub use screening::{
    ClassifierChoice, InjectionPolicy, ScanAction, Scanner, ScannerKind, Screening, ToxicityPolicy,
    Waiver,
};
pub use screening_keys::{CODE_RULES, INJECTION_RULES};
pub use secret::{
    Companions, DECLAW_DECOY, DECOY, Injection, OtherCredentials, Refresh, SecretBinding,
};
pub use secret_draft::{MAX_VAULT_NAME_BYTES, is_vault_name};
pub use text::decode_text;
pub use units::parse_duration;
