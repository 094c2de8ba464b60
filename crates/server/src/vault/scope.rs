//! Where a secret goes, and how.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::ApiError;
use crate::translate::{Hosts, Purpose, checked, refused};

const MAX_SCOPES: usize = 16;
const MAX_SCOPE_BYTES: usize = 4096;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = VaultScope)]
pub struct Scope {
    /// It must stand for a list of names and `.*\.suffixes`.
    pub domain_regex: String,
    /// `bearer` (the default), `header`, `basic` or `query`.
    pub injection_type: String,
    /// For `query`, the parameter's name.
    pub header_name: String,
    pub value_prefix: String,
    pub basic_username: String,
    pub extra_headers: BTreeMap<String, String>,
    pub query_params: BTreeMap<String, String>,
}

impl Scope {
    pub fn hosts(&self) -> Result<Vec<Hosts>, String> {
        let regex = self.domain_regex.strip_prefix('~').unwrap_or(&self.domain_regex);
        Hosts::matching(regex, Purpose::Grant).map_err(|cause| format!("domain_regex: {cause}"))
    }

    /// One of our `[[secrets]]` tables.
    pub fn binding(&self, variable: &str, entry: &str, hosts: &[Hosts]) -> Result<Value, String> {
        let (inject, name_key) = match (&*self.injection_type, &*self.header_name) {
            ("" | "bearer", "") => ("bearer", "header"),
            ("" | "bearer" | "header", _) => ("header", "header"),
            ("basic", _) => ("basic", "header"),
            ("query", _) => ("query", "param"),
            (other, _) => {
                return Err(format!(
                    "the injection_type {other:?} cannot be enforced; this server brokers bearer, \
                     header, basic and query"
                ));
            }
        };
        if self.header_name.is_empty() && matches!(inject, "header" | "query") {
            return Err(format!("the injection_type {inject} needs a header_name"));
        }
        let prefix = match (&*self.injection_type, &*self.value_prefix) {
            ("bearer", "") if inject == "header" => "Bearer ",
            (_, given) => given,
        };
        let hosts: Vec<_> = hosts.iter().map(|hosts| format!("{}:443", hosts.entry)).collect();
        let mut table = json!({
            "env": variable, "name": entry, "hosts": hosts, "inject": inject,
            "headers": self.extra_headers, "params": self.query_params,
        });
        let texts = [
            (name_key, &*self.header_name),
            ("prefix", prefix),
            ("username", &self.basic_username),
        ];
        for (key, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            table[key] = text.into();
        }
        Ok(table)
    }
}

/// Refuses now whatever would refuse a sandbox later.
pub fn check(scopes: &[Scope]) -> Result<(), ApiError> {
    if !(1..=MAX_SCOPES).contains(&scopes.len()) {
        return Err(refused("scopes", format!("give from 1 to {MAX_SCOPES}, or a provider")));
    }
    let mut tables = Vec::new();
    for (index, scope) in scopes.iter().enumerate() {
        let field = format!("scopes[{index}]");
        let table = scope.hosts().and_then(|hosts| scope.binding("SECRET", "SECRET", &hosts));
        let table = table.map_err(|cause| refused(&field, cause))?;
        if table.to_string().len() > MAX_SCOPE_BYTES {
            return Err(refused(field, format!("it is over {MAX_SCOPE_BYTES} bytes")));
        }
        tables.push(table);
        checked(&field, &json!({ "secrets": tables }))?;
    }
    Ok(())
}
