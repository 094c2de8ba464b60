//! Fills in what a request leaves open, and lays the ceiling's guardrails under it.

use serde_json::{Value, json};
use stockade_policy::{Isolation, Policy, ScannerKind};

use super::{Ceiling, FIXED, LIMITS, Limits};
use crate::translate::items;

/// Keys by which a scanner reads or refuses less.
const NARROWING: [&str; 4] = ["hosts", "skip_hosts", "only_hosts", "waive"];

/// For a sandbox whose request and ceiling set none. They are a VM's usual size.
const DEFAULT_LIMITS: [(&str, &str); 2] = [("memory", "2GiB"), ("disk", "20GiB")];

impl Ceiling {
    /// No served sandbox is without these limits.
    pub fn add_default_limits(&self, document: &mut Value) {
        for (key, value) in DEFAULT_LIMITS {
            let has_own = self.file.as_ref().is_some_and(|it| it.has(&format!("/sandbox/{key}")));
            if !has_own && document["sandbox"][key].is_null() {
                document["sandbox"][key] = value.into();
            }
        }
    }

    /// `asked` is `document`, compiled.
    pub fn fit(&self, document: &mut Value, asked: &Policy, warnings: &mut Vec<String>) {
        if self.needs_vm && asked.sandbox.isolation == Isolation::Auto {
            document["sandbox"]["isolation"] = "vm".into();
        }
        let Some(limits) = &self.file else { return };
        let own = &limits.document;
        for key in LIMITS.into_iter().chain(["isolation"]) {
            fill(document, own, "sandbox", key);
        }
        if self.needs_vm || asked.sandbox.isolation == Isolation::Vm {
            fill(document, own, "sandbox", "emulate");
        }
        for table in FIXED.into_iter().filter(|table| !own[table].is_null()) {
            if document[table].is_null() {
                document[table] = own[table].clone();
            }
        }
        if limits.has("/redact") {
            limits.fit_redaction(&mut document["redact"], asked);
        }
        for kind in ScannerKind::ALL.into_iter().filter(|kind| !own[kind.name()].is_null()) {
            let table = &mut document[kind.name()];
            let before = table.clone();
            limits.fit_scanner(kind, table, asked);
            if before.as_object().into_iter().flatten().any(|(key, was)| table[key] != *was) {
                warnings.push(format!("the ceiling makes {} stricter than was asked", kind.name()));
            }
        }
    }

    /// Routes, roots and denials. They come first, since a judge may need a route to compile.
    pub fn add_network(&self, document: &mut Value) {
        let Some(own) = self.network_for(document) else { return };
        for key in ["deny", "trust"].into_iter().filter(|key| !own["network"][key].is_null()) {
            append(&mut document["network"][key], &own["network"][key]);
        }
        self.add_routes(document);
    }

    pub fn add_routes(&self, document: &mut Value) {
        let Some(own) = self.network_for(document) else { return };
        fill(document, own, "network", "synthetic_range");
        for (name, address) in own["network"]["routes"].as_object().into_iter().flatten() {
            let routes = &mut document["network"]["routes"];
            if routes.is_object() || routes.is_null() {
                routes[name] = address.clone();
            }
        }
    }

    /// The ceiling's document, if `document` has room for its network settings.
    fn network_for(&self, document: &Value) -> Option<&Value> {
        let has_room = document["network"].is_object() || document["network"].is_null();
        self.file.as_ref().filter(|_| has_room).map(|limits| &limits.document)
    }
}

impl Limits {
    fn fit_redaction(&self, table: &mut Value, asked: &Policy) {
        let (own, theirs) = (&self.policy.redact, &asked.redact);
        let compiled = json!(own);
        // Their rules must not take on our types or action, which are their defaults.
        *table = json!(theirs);
        for key in ["types", "hosts", "rules", "patterns", "allow", "exceptions"] {
            append(&mut table[key], &compiled[key]);
        }
        let action =
            if theirs.types.is_empty() { own.action } else { own.action.max(theirs.action) };
        table["action"] = json!(action);
        table["rehydrate"] = (own.rehydrate && theirs.rehydrate).into();
        table["provider_tools"] = json!(own.provider_tools.max(theirs.provider_tools));
        table["names_model"] = json!(own.names_model.as_ref().or(theirs.names_model.as_ref()));
        table.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
    }

    fn fit_scanner(&self, kind: ScannerKind, table: &mut Value, asked: &Policy) {
        let mut own = self.document[kind.name()].clone();
        let compiled = &json!(self.policy.screening)[kind.name()];
        if !own["model"].is_null() {
            own["model"] = compiled["classifier"]["model"].clone();
        }
        own.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        let (Some(ours), Some(theirs), Some(keys)) = (
            self.policy.screening.scanner(kind),
            asked.screening.scanner(kind),
            table.as_object_mut(),
        ) else {
            *table = own;
            return;
        };
        keys.retain(|key, value| !NARROWING.contains(&&**key) || own[key] == *value);
        let others = own.as_object().into_iter().flatten();
        let others = others.filter(|(key, _)| !NARROWING.contains(&key.as_str()));
        keys.extend(others.map(|(key, value)| (key.clone(), value.clone())));
        table["action"] = json!(ours.action.max(theirs.action));
        table["all_requests"] = (ours.all_requests || theirs.all_requests).into();
        let asked = &json!(asked.screening)[kind.name()];
        for key in ["threshold", "uncertain"] {
            if let Some((ours, theirs)) = compiled[key].as_f64().zip(asked[key].as_f64()) {
                table[key] = ours.min(theirs).into();
            }
        }
    }
}

fn fill(document: &mut Value, own: &Value, table: &str, key: &str) {
    let is_unset = document.get(table).and_then(|table| table.get(key)).is_none();
    if is_unset && !own[table][key].is_null() {
        document[table][key] = own[table][key].clone();
    }
}

fn append(list: &mut Value, more: &Value) {
    *list = [items(list), items(more)].concat().into();
}
