//! Policy packs: named sets of denials that `custom_policy.policy_ref` turns on.

use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Json, Path};
use crate::{ApiError, App};

pub struct Pack {
    name: &'static str,
    version: &'static str,
    description: &'static str,
    /// Each control, its gate, and what it refuses.
    controls: &'static [[&'static str; 3]],
    /// What the pack is not.
    limit: &'static str,
    pub rego: &'static [&'static str],
    pub blocks_injection: bool,
}

const PACKS: &[Pack] = &[
    Pack {
        name: "baseline-hardening",
        version: "v1",
        description: "Refuses commands and ports that an agent's work does not need.",
        controls: &[
            ["BH-1", "cmd", "loading or replacing kernel code"],
            ["BH-2", "cmd", "entering or making namespaces, roots and mounts"],
            ["BH-3", "cmd", "firewall tools"],
            ["BH-4", "cmd", "formatting or overwriting a disk"],
            ["BH-5", "cmd", "nc or socat with a program attached"],
            ["BH-6", "network", "port 25"],
            ["BH-7", "network", "the ports of Docker, etcd and the kubelet"],
        ],
        limit: "The command gate reads what the API is asked to run, not what that goes on to \
                start. The sandbox's walls hold either way.",
        rego: &[include_str!("baseline_commands.rego"), include_str!("baseline_network.rego")],
        blocks_injection: false,
    },
    Pack {
        name: "prompt-injection",
        version: "v3",
        description: "Turns the injection scanner on, and makes it block.",
        controls: &[
            ["PI-1", "content", "a request in which the user's words hold an injection"],
            [
                "PI-2",
                "content",
                "an injected passage in a tool result or a reply, which is removed",
            ],
        ],
        limit: "It is a guardrail: it misses some attacks and raises some false alarms.",
        rego: &[],
        blocks_injection: true,
    },
];

impl Pack {
    /// By `name` or `name@version`.
    pub fn referred_to(reference: &str) -> Result<&'static Self, String> {
        let is_it = |pack: &&Self| reference == pack.name || reference == pack.reference();
        PACKS.iter().find(is_it).ok_or_else(|| {
            let known: Vec<_> = PACKS.iter().map(Self::reference).collect();
            format!("there is no pack {reference:?}; this server has {}", known.join(" and "))
        })
    }

    fn reference(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }

    fn shown(&self) -> PackInfo {
        let mut gates: Vec<_> = self.controls.iter().map(|[_, gate, _]| *gate).collect();
        gates.dedup();
        let control = |&[control, gate, rule]: &[&'static str; 3]| PackControl {
            control,
            gate,
            rule,
            playbook: "Look the refusal up in the sandbox's audit log.",
        };
        PackInfo {
            name: self.name,
            version: self.version,
            framework: "Stockade",
            description: self.description,
            gates,
            enforces: self.controls.iter().map(control).collect(),
            advisory: vec![PackAdvice { control: self.name, reason: self.limit }],
            policy_ref: self.reference(),
            seeded: true,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct PackInfo {
    name: &'static str,
    version: &'static str,
    framework: &'static str,
    description: &'static str,
    gates: Vec<&'static str>,
    enforces: Vec<PackControl>,
    advisory: Vec<PackAdvice>,
    policy_ref: String,
    seeded: bool,
}

#[derive(Serialize, ToSchema)]
struct PackControl {
    control: &'static str,
    gate: &'static str,
    rule: &'static str,
    playbook: &'static str,
}

#[derive(Serialize, ToSchema)]
struct PackAdvice {
    control: &'static str,
    reason: &'static str,
}

#[derive(Serialize, ToSchema)]
struct PackList {
    packs: Vec<PackInfo>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_packs)).routes(routes!(get_pack))
}

/// List the policy packs
#[utoipa::path(get, path = "/governance/packs", tag = "policy", responses((status = 200, body = PackList)))]
async fn list_packs() -> Json<PackList> {
    Json(PackList { packs: PACKS.iter().map(Pack::shown).collect() })
}

/// Describe a policy pack
#[utoipa::path(get, path = "/governance/packs/{name}", tag = "policy",
    params(("name" = String, Path)), responses((status = 200, body = PackInfo)))]
async fn get_pack(Path(name): Path<String>) -> Result<Json<PackInfo>, ApiError> {
    Ok(Json(Pack::referred_to(&name).map_err(ApiError::not_found)?.shown()))
}
