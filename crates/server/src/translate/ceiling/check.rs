//! Refuses a compiled policy that reaches beyond the ceiling.

use serde_json::{Value, json};
use stockade_policy::{Isolation, Policy, Question, RedactPolicy, RedactRule, ScannerKind};

use super::{Ceiling, FIXED, LIMITS, Limits, SCANNERS, beyond};
use crate::ApiError;

impl Ceiling {
    pub fn check(&self, policy: &Policy) -> Result<(), ApiError> {
        if self.needs_vm && policy.sandbox.isolation != Isolation::Vm {
            return Err(beyond("run outside a VM"));
        }
        let Some(limits) = &self.file else { return Ok(()) };
        let excess = (limits.resources(policy))
            .or_else(|| limits.network(policy))
            .or_else(|| limits.redaction(&policy.redact))
            .or_else(|| ScannerKind::ALL.into_iter().find_map(|kind| limits.scanner(kind, policy)))
            .or_else(|| limits.fixed_tables(policy));
        excess.map_or(Ok(()), |what| Err(beyond(what)))
    }

    /// The gateway dials a judge whatever the allow list says, so it is a way out of its own.
    pub fn check_judges(&self, document: &Value) -> Result<(), ApiError> {
        let Some(limits) = self.file.as_ref().filter(|it| it.has("/network/allow")) else {
            return Ok(());
        };
        for table in ["injection", "guardian"] {
            let Some(url) = document[table]["judge"]["url"].as_str() else { continue };
            let question = Question::parse(url).ok();
            let permit =
                question.and_then(|it| limits.policy.network.connect(&it.destination).ok());
            if permit.is_none_or(|permit| permit.http_only()) {
                return Err(beyond(format!("use that host in `{table}.judge`")));
            }
        }
        Ok(())
    }
}

/// Each gives the first excess that it finds, in words that follow "does not let a sandbox".
impl Limits {
    fn resources(&self, policy: &Policy) -> Option<String> {
        let (own, theirs) = (json!(self.policy.sandbox), json!(policy.sandbox));
        let exceeds = |key: &&str| {
            own[key].as_f64().is_some_and(|most| theirs[key].as_f64().is_none_or(|it| it > most))
        };
        let key = LIMITS.into_iter().find(exceeds)?;
        Some(format!("have `sandbox.{key}` above {}", self.document["sandbox"][key]))
    }

    fn network(&self, policy: &Policy) -> Option<String> {
        let (own, theirs) = (&self.policy.network, &policy.network);
        let is_denied = |pattern| theirs.deny_rules().iter().any(|rule| rule.pattern == pattern);
        if let Some(rule) = own.deny_rules().iter().find(|it| !is_denied(it.pattern.clone())) {
            return Some(format!("reach {}", rule.pattern));
        }
        let mut tables = SCANNERS.into_iter().chain(["redact", "guardian"]);
        let inspects = tables.any(|table| self.has(&format!("/{table}")));
        if inspects && theirs.allow_rules().iter().any(|it| it.name.starts_with("passthrough:")) {
            return Some("set `network.passthrough`, which would get round its guardrails".into());
        }
        if !self.has("/network/allow") {
            return None;
        }
        if theirs.learns() {
            return Some("set `network.learn`".into());
        }
        let is_allowed = |pattern| own.allow_rules().iter().any(|it| it.pattern.includes(pattern));
        let mut grants = theirs.allow_rules().iter().map(|rule| &rule.pattern);
        grants.find(|pattern| !is_allowed(pattern)).map(|pattern| format!("allow {pattern}"))
    }

    fn redaction(&self, theirs: &RedactPolicy) -> Option<String> {
        let own = self.has("/redact").then_some(&self.policy.redact)?;
        let is_milder = |rule: &RedactRule| {
            let shares = |types: &[&str]| rule.types.iter().any(|name| types.contains(name));
            let ruled = own.rules.iter().filter(|it| shares(&it.types)).map(|it| it.action);
            let mut actions = ruled.chain(shares(&own.types).then_some(own.action));
            !own.rules.contains(rule) && actions.any(|action| rule.action < action)
        };
        let weakened = [
            ("types", !is_within(&own.types, &theirs.types)),
            ("action", theirs.action < own.action),
            ("hosts", !is_within(&own.hosts, &theirs.hosts)),
            ("patterns", !is_within(&own.patterns, &theirs.patterns)),
            ("rules", !is_within(&own.rules, &theirs.rules) || theirs.rules.iter().any(is_milder)),
            ("allow", !is_within(&theirs.allow, &own.allow)),
            ("exceptions", !is_within(&theirs.exceptions, &own.exceptions)),
            ("provider_tools", theirs.provider_tools < own.provider_tools),
        ];
        let (key, _) = weakened.into_iter().find(|(_, is_weakened)| *is_weakened)?;
        Some(format!("redact less than it does, as `redact.{key}` would"))
    }

    fn scanner(&self, kind: ScannerKind, policy: &Policy) -> Option<String> {
        let own = self.policy.screening.scanner(kind)?;
        let [own_table, table] =
            [&self.policy, policy].map(|it| json!(it.screening)[kind.name()].clone());
        let keeps = |key: &str| own_table[key].is_null() || own_table[key] == table[key];
        let is_as_strict = policy.screening.scanner(kind).is_some_and(|theirs| {
            theirs.action >= own.action
                && (theirs.all_requests || !own.all_requests)
                && (theirs.hosts.is_empty() || theirs.hosts == own.hosts)
                && (theirs.only_hosts.is_empty() || theirs.only_hosts == own.only_hosts)
                && is_within(&theirs.skip_hosts, &own.skip_hosts)
                && is_within(&theirs.waivers, &own.waivers)
                && table["threshold"].as_f64() <= own_table["threshold"].as_f64()
                && ["classifier", "judge"].into_iter().all(keeps)
        });
        (!is_as_strict).then(|| format!("have a weaker `{}` than its own", kind.name()))
    }

    fn fixed_tables(&self, policy: &Policy) -> Option<String> {
        let (own, theirs) = (self.policy.canonical_json(), policy.canonical_json());
        let differs = |table: &&str| self.has(&format!("/{table}")) && own[table] != theirs[table];
        FIXED.into_iter().find(differs).map(|table| format!("have its own `{table}` settings"))
    }
}

fn is_within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
    part.iter().all(|item| whole.contains(item))
}
