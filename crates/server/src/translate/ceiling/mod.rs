//! The operator's limits, which hold for every key: a policy file that no sandbox may exceed.
//!
//! A request is first fitted to it, by filling in limits and adding its guardrails. What then
//! still reaches beyond it is refused. A snapshot's policy gets the second step alone.

mod check;
mod fit;

use std::path::Path;

use serde_json::{Value, json};
use stockade_policy::{Flags, Isolation, Policy, decode_text};
use stockade_runtime::policy_files::{self, PolicyFile};
use stockade_store::Home;

use super::hosts::Hosts;
use super::items_mut;
use crate::{ApiError, Settings};

const LIMITS: [&str; 5] = ["memory", "cpus", "disk", "processes", "timeout"];
/// Tables that are given whole to every sandbox, since additions to them could weaken them.
const FIXED: [&str; 2] = ["guardian", "audit"];
const SCANNERS: [&str; 4] = ["injection", "invisible_text", "code_security", "toxicity"];

pub struct Ceiling {
    file: Option<Limits>,
    pub needs_vm: bool,
    /// The `judge` table for requests that ask for one.
    pub judge: Option<Value>,
}

struct Limits {
    /// As written, but with full paths. It tells which keys were set.
    document: Value,
    policy: Policy,
}

impl Ceiling {
    pub fn load(home: &Home, settings: &Settings) -> Result<Self, String> {
        let judge = settings.judge.as_ref().map(|judge| json!(judge));
        let file = settings.ceiling.as_ref().map(|path| Limits::read(home, path)).transpose()?;
        let isolation = file.as_ref().map(|file| file.policy.sandbox.isolation);
        let needs_vm = settings.needs_vm || isolation == Some(Isolation::Vm);
        if needs_vm && isolation == Some(Isolation::Namespace) {
            return Err(
                "the ceiling has isolation = \"namespace\", but --min-isolation vm needs a VM"
                    .into(),
            );
        }
        if let Some(judge) = &judge {
            let network = file.as_ref().and_then(|file| file.document.get("network"));
            let mut trial = json!({ "injection": { "judge": judge } });
            trial["network"] = network.cloned().unwrap_or(json!({}));
            policy_files::from_text(home, &trial.to_string(), &Flags::default())
                .map_err(|error| format!("--judge-url: {}", super::cause(&error)))?;
        }
        Ok(Self { file, needs_vm, judge })
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.file.as_ref().map(|file| &file.policy)
    }

    /// The allow list for `hosts`, or for open egress, on every port and path that this permits.
    pub fn allow_list(&self, hosts: Option<&[Hosts]>) -> Result<Vec<String>, ApiError> {
        let Some(most) = self.file.as_ref().filter(|file| file.has("/network/allow")) else {
            let all = [Hosts::all()];
            return Ok(hosts.unwrap_or(&all).iter().map(|it| format!("{}:*", it.entry)).collect());
        };
        let most = most.policy.network.allow_rules().iter().map(|rule| &rule.pattern);
        let Some(hosts) = hosts else { return Ok(most.map(ToString::to_string).collect()) };
        let mut list = Vec::new();
        for Hosts { entry, pattern } in hosts {
            let before = list.len();
            list.extend(
                most.clone().filter_map(|it| it.narrowed_to(pattern)).map(|it| it.to_string()),
            );
            if list.len() == before {
                return Err(beyond(format!("allow {entry}")));
            }
        }
        Ok(list)
    }
}

impl Limits {
    fn read(home: &Home, path: &Path) -> Result<Self, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("--ceiling: {cause}");
        let path = std::path::absolute(path).map_err(|cause| failed(&cause))?;
        let folder = path.parent().unwrap_or(&path);
        let loaded =
            PolicyFile::read(&path).and_then(|it| it.compile(home, &Flags::default(), folder));
        let policy = loaded.map_err(|cause| failed(&cause))?.policy;

        let text = decode_text(&std::fs::read(&path).map_err(|cause| failed(&cause))?);
        let text = text.trim_start_matches('\u{feff}').lines().collect::<Vec<_>>().join("\n");
        let mut document: Value = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(&text).map_err(|cause| failed(&cause))?,
            false => toml::from_str(&text).map_err(|cause| failed(&cause))?,
        };
        if let Some(key) = unsupported_key(&document) {
            return Err(failed(&format!("`{key}` sets no limit, so a ceiling cannot have it")));
        }
        for files in ["/network/trust", "/guardian/rules"] {
            for file in document.pointer_mut(files).map_or(&mut [][..], items_mut) {
                let written =
                    file.as_str().filter(|it| !it.starts_with('~')).map(|it| folder.join(it));
                written.inspect(|full| *file = full.to_string_lossy().into());
            }
        }
        Ok(Self { document, policy })
    }

    fn has(&self, pointer: &str) -> bool {
        self.document.pointer(pointer).is_some()
    }
}

fn unsupported_key(document: &Value) -> Option<String> {
    document.as_object()?.iter().find_map(|(table, value)| {
        let is_supported = |key: &str| match &**table {
            "sandbox" => LIMITS.contains(&key) || ["isolation", "emulate"].contains(&key),
            _ => ["allow", "deny", "routes", "trust", "synthetic_range"].contains(&key),
        };
        match &**table {
            "sandbox" | "network" => {
                let key = value.as_object()?.keys().find(|key| !is_supported(key))?;
                Some(format!("{table}.{key}"))
            }
            "version" | "redact" => None,
            other => (!FIXED.contains(&other) && !SCANNERS.contains(&other)).then(|| other.into()),
        }
    })
}

fn beyond(what: impl std::fmt::Display) -> ApiError {
    ApiError::forbidden(format!("this server's ceiling does not let a sandbox {what}"))
        .code("above_ceiling")
}
