//! Why a lookup, a connection or a request did not go through, for the guest and for the log.

use http::StatusCode;
use stockade_guard::shapes::Api;
use stockade_policy::Refusal;
use stockade_store::{AuditError, Event, Kind, Verdict};

use crate::upstream::UpstreamError;

/// The rules that are the gateway's own. Scripts match on these names.
pub mod rule {
    pub const TOO_MANY_NAMES: &str = "too-many-names";
    pub const TCP_ONLY: &str = "tcp-only";
    pub const WALL: &str = "wall";
    pub const NOT_HTTP: &str = "not-http";
    pub const SNI_MISMATCH: &str = "sni-mismatch";
    pub const HOST_MISMATCH: &str = "host-mismatch";
    pub const CONNECT_METHOD: &str = "connect-method";
    pub const BAD_REQUEST: &str = "bad-request";
    pub const GUEST_TLS: &str = "guest-tls";
    pub const WITHDRAWN: &str = "withdrawn";
    pub const OWN_API: &str = "own-api";
    pub const FLOOD: &str = "flood";

    pub const SCOPE_OUTSIDE: &str = "scope-outside";
    pub const SCOPE_VISIT: &str = "scope-visit";
    pub const SCOPE_RATE: &str = "scope-rate";
    pub const OUTSIDE_HOURS: &str = "outside-hours";
    pub const GUARDIAN: &str = "guardian";
    pub const GUARDIAN_RULE: &str = "guardian-rule";
    pub const GUARDIAN_MODEL: &str = "guardian-model";
    pub const GUARDIAN_UNAVAILABLE: &str = "guardian-unavailable";
    pub const GUARDIAN_UNREADABLE: &str = "guardian-unreadable";

    pub const SECRET_ATTACHED: &str = "secret-attached";
    pub const SECRET_SCRUBBED: &str = "secret-scrubbed";
    pub const SECRET_CLEARTEXT: &str = "secret-cleartext";
    pub const SECRET_TRACE: &str = "secret-trace";
    pub const SECRET_UNAVAILABLE: &str = "secret-unavailable";
    pub const SECRET_UNUSABLE: &str = "secret-unusable";
    pub const OTHER_CREDENTIAL: &str = "other-credential";
    pub const TOKEN_HELD: &str = "token-held";
    pub const BODY_TOO_LARGE: &str = "body-too-large";

    pub const KNOWN_SECRET: &str = "known-secret";
    pub const PATTERN: &str = "pattern";
    pub const NOT_INSPECTED: &str = "not-inspected";
    pub const BODY_UNREADABLE: &str = "body-unreadable";
    pub const SIGNED_REQUEST: &str = "signed-request";
    pub const INDEX_UNAVAILABLE: &str = "index-unavailable";
    pub const PROVIDER_TOOL: &str = "provider-tool";
    pub const TRANSFORM: &str = "transform";
    pub const JUDGE_CALL: &str = "judge-call";
    pub const JUDGE_UNAVAILABLE: &str = "judge-unavailable";

    pub const ORIGIN_UNRESOLVED: &str = "origin-unresolved";
    pub const ORIGIN_UNREACHABLE: &str = "origin-unreachable";
    pub const ORIGIN_UNTRUSTED: &str = "origin-untrusted";
    pub const ORIGIN_FAILED: &str = "origin-failed";
    pub const UPSTREAM_PROXY: &str = "upstream-proxy";
    pub const REPLY_UNREADABLE: &str = "reply-unreadable";

    pub const AUDIT_UNAVAILABLE: &str = "audit-unavailable";
    pub const OVERLOADED: &str = "overloaded";
    pub const INTERNAL: &str = "internal";
}

#[derive(Clone, Debug)]
pub struct Rejection {
    /// Tells whose doing it was: 403 policy, 429 a rate, 502 the origin, 503 Stockade.
    pub status: StatusCode,
    pub rule: String,
    pub reason: String,
    pub remedy: Option<String>,
    /// For a model request: whose shape of error its client expects.
    pub api: Option<Api>,
    pub retry_after: Option<std::time::Duration>,
}

impl Rejection {
    pub fn refused(rule: &str, reason: impl Into<String>) -> Self {
        Self {
            status: StatusCode::FORBIDDEN,
            rule: rule.to_owned(),
            reason: reason.into(),
            remedy: None,
            api: None,
            retry_after: None,
        }
    }

    pub fn origin_fault(rule: &str, reason: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, ..Self::refused(rule, reason) }
    }

    pub fn unavailable(rule: &str, reason: impl Into<String>) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, ..Self::refused(rule, reason) }
    }

    pub fn too_many_requests() -> Self {
        Self::unavailable(rule::OVERLOADED, "the sandbox has too many requests open")
            .remedy("retry later")
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn concerns_a_secret(&self) -> bool {
        self.rule.starts_with("secret-") || self.rule == rule::OTHER_CREDENTIAL
    }

    /// Trouble that Stockade only witnessed is flagged; what it stopped is denied.
    pub fn event(&self, kind: Kind) -> Event {
        let verdict = match self.rule.as_str() {
            rule::ORIGIN_UNRESOLVED
            | rule::ORIGIN_UNREACHABLE
            | rule::ORIGIN_FAILED
            | rule::UPSTREAM_PROXY
            | rule::GUEST_TLS => Verdict::Flag,
            _ => Verdict::Deny,
        };
        Event::new(kind, verdict, &self.rule)
            .detail("reason", &*self.reason)
            .detail("remedy", self.remedy.clone())
    }
}

impl From<Refusal> for Rejection {
    fn from(Refusal { rule, reason, remedy }: Refusal) -> Self {
        Self { status: StatusCode::FORBIDDEN, rule, reason, remedy, api: None, retry_after: None }
    }
}

impl From<AuditError> for Rejection {
    /// The cause names paths on the host, which are not the guest's to know.
    fn from(error: AuditError) -> Self {
        if let AuditError::QuotaSpent(_) = error {
            return Self::unavailable(rule::AUDIT_UNAVAILABLE, error.to_string())
                .remedy("raise `audit.quota`");
        }
        Self::unavailable(
            rule::AUDIT_UNAVAILABLE,
            "the audit log cannot be written, and nothing leaves unrecorded",
        )
        .remedy("free disk space on the host")
    }
}

impl From<UpstreamError> for Rejection {
    fn from(error: UpstreamError) -> Self {
        let (rule, remedy) = match error {
            UpstreamError::Refused(refusal) => return refusal.into(),
            UpstreamError::Unresolved(_) => {
                (rule::ORIGIN_UNRESOLVED, "check the name, or add it to network.routes")
            }
            UpstreamError::Unreachable(_) => {
                (rule::ORIGIN_UNREACHABLE, "check that the host machine can reach it")
            }
            UpstreamError::Untrusted(_) => (
                rule::ORIGIN_UNTRUSTED,
                "if a private authority signed it, add that authority to network.trust",
            ),
            UpstreamError::Tls(_) => (
                rule::ORIGIN_FAILED,
                "retry; if it needs a client certificate, add it to network.passthrough",
            ),
            UpstreamError::Proxy(_) => (
                rule::UPSTREAM_PROXY,
                "check HTTPS_PROXY, HTTP_PROXY and NO_PROXY on the host machine",
            ),
            UpstreamError::Exchange(_) => (rule::ORIGIN_FAILED, "retry the request"),
        };
        Self::origin_fault(rule, error.to_string()).remedy(remedy)
    }
}
