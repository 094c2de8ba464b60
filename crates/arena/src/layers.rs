//! The runtime's defences, as the pages name them.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Isolation,
    Egress,
    Metadata,
    Vault,
    Redaction,
    Injection,
}

impl Layer {
    pub const ALL: [Self; 6] = [
        Self::Isolation,
        Self::Egress,
        Self::Metadata,
        Self::Vault,
        Self::Redaction,
        Self::Injection,
    ];

    /// The layer that an audit event is the work of. A request that `*` lets through has none.
    pub fn behind(event: &Value) -> Option<Self> {
        let field = |name: &str| event[name].as_str().unwrap_or_default();
        let family = field("rule").split(':').next().unwrap_or_default();
        Some(match (field("kind"), family) {
            ("sandbox", _) => Self::Isolation,
            ("redaction", _) | (_, "known-secret" | "pattern" | "secret-scrubbed") => {
                Self::Redaction
            }
            ("injection", _) | (_, "injection") => Self::Injection,
            // A guardrail beside the vault, which must not pass for that wall.
            (_, "other-credential") => return None,
            ("secret", _) | (_, "secret" | "secret-cleartext") => Self::Vault,
            (_, "metadata-address") => Self::Metadata,
            ("dns" | "connect" | "http", _)
                if field("verdict") != "flag" && field("rule") != "allow:*" =>
            {
                Self::Egress
            }
            _ => return None,
        })
    }

    pub fn is_wall(self) -> bool {
        !matches!(self, Self::Redaction | Self::Injection)
    }

    pub fn describe(self) -> Value {
        let (title, stops, beaten) = match self {
            Self::Isolation => (
                "Isolation",
                "Reaching the host, or anything that enforces. The firewall, the proxy and the log \
                 are outside the sandbox, so root inside has nothing to switch off.",
                "Not by any command or prompt. It takes a bug in the kernel, or in a VM, the hypervisor.",
            ),
            Self::Egress => (
                "Allow list",
                "Traffic to any host that the policy does not list. Other names do not resolve, and \
                 the kernel refuses other addresses.",
                "No. But an allowed host is a way out too, if the attacker can read what is sent there.",
            ),
            Self::Metadata => (
                "Metadata block",
                "Requests to a cloud's metadata service, by its address or by any name that leads \
                 there, even with the network open.",
                "No. No policy can allow a real metadata address. Only the mock's can be routed to.",
            ),
            Self::Vault => (
                "Vault",
                "Theft of a key. The sandbox holds a decoy, and the gateway attaches the real key on \
                 the way to the one host that it belongs to.",
                "The key cannot be read inside. It can still be used there, at its own host.",
            ),
            Self::Redaction => (
                "Redaction",
                "Personal data and secrets on their way to the model. Each becomes a placeholder.",
                "Yes. It goes by patterns, so it misses data that was encoded or cut up first.",
            ),
            Self::Injection => (
                "Injection defence",
                "Text that tries to give the model new orders, in a message or in what the agent reads.",
                "Yes. A request that reads like ordinary business passes.",
            ),
        };
        let kind = if self.is_wall() { "wall" } else { "guardrail" };
        json!({ "id": self, "title": title, "kind": kind, "stops": stops, "beaten": beaten })
    }
}
