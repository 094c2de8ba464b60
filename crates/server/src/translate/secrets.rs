//! Ties a request's variables to the caller's own secrets.

use std::collections::BTreeMap;

use serde_json::Value;

use super::hosts::Hosts;
use super::{checked, items_mut, refused};
use crate::{ApiError, App, Caller, vault};

/// Our `[[secrets]]` tables for `vault_refs`. A binding allows its hosts, so with a list of
/// `allowed` ones it is cut down to those.
pub fn bindings(
    app: &App,
    caller: &Caller,
    references: &BTreeMap<String, String>,
    allowed: Option<&[Hosts]>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Value>, ApiError> {
    let mut tables = Vec::new();
    for (variable, reference) in references {
        let field = format!("vault_refs.{variable}");
        let secret = vault::find(app, caller, reference)?.ok_or_else(|| missing(&field))?;
        let before = tables.len();
        for scope in &secret.scopes {
            let hosts = scope.hosts().map_err(|cause| refused(&field, cause))?;
            let hosts = allowed.map_or(hosts.clone(), |allowed| Hosts::common(&hosts, allowed));
            if !hosts.is_empty() {
                let table = scope.binding(variable, &secret.entry(), &hosts);
                tables.push(table.map_err(|cause| refused(&field, cause))?);
            }
        }
        checked(&field, &serde_json::json!({ "secrets": tables[before..] }))?;
        if tables.len() == before {
            warnings.push(format!("{field}: the network settings allow none of its hosts"));
        }
    }
    Ok(tables)
}

/// In a native policy, puts the entry of the caller's secret in place of each secret's name. Only
/// the operator's names may stand for any other entry, or for a variable of the host.
pub fn resolve_names(app: &App, caller: &Caller, document: &mut Value) -> Result<(), ApiError> {
    let resolve = |field: &str, name: &mut Value| {
        match vault::find(app, caller, name.as_str().unwrap_or_default())? {
            Some(secret) => *name = secret.entry().into(),
            None if caller.is_operator => {}
            None => return Err(missing(field)),
        }
        Ok(())
    };
    let tables = document.get_mut("secrets").map_or(&mut [][..], items_mut);
    for table in tables.iter_mut().filter_map(Value::as_object_mut) {
        if let Some(mut name) = table.get("name").or(table.get("env")).cloned() {
            resolve("policy.secrets.name", &mut name)?;
            table.insert("name".into(), name);
        }
    }
    for table in ["injection", "guardian"] {
        if let Some(name) = document.pointer_mut(&format!("/{table}/judge/secret")) {
            resolve(&format!("policy.{table}.judge.secret"), name)?;
        }
    }
    Ok(())
}

fn missing(field: &str) -> ApiError {
    refused(field, "your vault has no such secret; create it first")
}
