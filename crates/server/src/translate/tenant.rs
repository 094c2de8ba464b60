//! What a key other than the operator's may set in a native policy. Any other key is refused, so
//! one that is added to the format is the operator's until it is listed here.

use regex::RegexBuilder;
use serde_json::Value;
use stockade_policy::{AddressClass, Draft, Groups, Host, Policy, classify};

use super::content::MAX_EXPRESSIONS;
use super::{Ceiling, checked, items, refused};
use crate::ApiError;

/// For all of a policy's regular expressions, which live in the server's own memory.
const MAX_COMPILED_BYTES: usize = 16 << 20;

const SCANNER: &str = "action hosts skip_hosts only_hosts all_requests waive threshold";
const JUDGE: &str = "url model secret api when timeout";
const WAIVER: &str = "rule host tool";

/// Each table, and its keys. A key that holds tables has a row of its own, or `*` for any names.
const MAY_SET: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "version sandbox network secrets redact transform audit scope guardian",
            "injection invisible_text code_security toxicity",
        ],
    ),
    ("sandbox", &["isolation user env timeout memory cpus disk processes"]),
    ("network", &["allow deny only passthrough"]),
    (
        "secrets",
        &[
            "env name hosts inject header username param prefix headers params other_credentials refresh",
        ],
    ),
    ("secrets.headers", &["*"]),
    ("secrets.params", &["*"]),
    ("secrets.refresh", &["url fields"]),
    ("redact", &["types action rehydrate hosts exceptions provider_tools rules allow patterns"]),
    ("redact.rules", &["hosts types action"]),
    ("redact.allow", &["secrets hosts"]),
    ("redact.patterns", &["name regex"]),
    ("transform", &["regex replace direction hosts"]),
    ("audit", &["reads"]),
    ("scope", &["target visit blocked raw rate protect hours timezone only agent_rate urls"]),
    (
        "scope.urls",
        &["match kind access methods accounts account_field fields optional_fields rate"],
    ),
    ("guardian", &["rego judge instructions skip_hosts content_hosts"]),
    ("guardian.judge", &[JUDGE]),
    ("injection", &[SCANNER, "task uncertain judge"]),
    ("injection.judge", &[JUDGE]),
    ("injection.waive", &[WAIVER]),
    ("invisible_text", &[SCANNER]),
    ("code_security", &[SCANNER]),
    ("code_security.waive", &[WAIVER]),
    ("toxicity", &[SCANNER]),
];

/// It comes before the policy is loaded, since loading reads the files that a policy names.
pub fn check_keys(document: &Value) -> Result<(), ApiError> {
    let lists = ["/transform", "/redact/patterns", "/redact/exceptions", "/scope/urls"];
    let expressions = lists.iter().filter_map(|at| document.pointer(at)).map(|it| items(it).len());
    if expressions.sum::<usize>() > MAX_EXPRESSIONS {
        return Err(refused(
            "policy",
            format!("it has over {MAX_EXPRESSIONS} regular expressions"),
        ));
    }
    check_table("", document)
}

fn check_table(table: &str, value: &Value) -> Result<(), ApiError> {
    let rows = MAY_SET.iter().filter(|(name, _)| *name == table).flat_map(|(_, keys)| *keys);
    let allowed: Vec<_> = rows.flat_map(|keys| keys.split(' ')).collect();
    for (key, value) in items(value).iter().filter_map(Value::as_object).flatten() {
        let path = if table.is_empty() { key.clone() } else { format!("{table}.{key}") };
        if !allowed.contains(&&**key) && !allowed.contains(&"*") {
            return Err(operators(&format!("set `{path}`")));
        }
        check_table(&path, value)?;
    }
    Ok(())
}

/// Judges the request by itself, before the ceiling and the host's `config.toml` add what is the
/// operator's. Even a denial of one of the host's groups would show what that stands for.
pub fn check_alone(document: &Value, draft: &Draft, ceiling: &Ceiling) -> Result<(), ApiError> {
    let is_offered = ceiling.policy().is_some_and(|it| it.network.allows_packages());
    if draft.names_packages(&Groups::default()) && !is_offered {
        return Err(operators("name @packages, which stands for the host's own mirrors"));
    }
    let mut alone = document.clone();
    ceiling.add_routes(&mut alone);
    let policy = checked("policy", &alone)?;
    // The gateway dials a judge whatever the allow list says.
    let is_private =
        |host: &Host| matches!(host, Host::Address(it) if classify(*it) != AddressClass::Public);
    if policy.judges().any(|judge| is_private(&judge.destination.host)) {
        return Err(operators("use a judge at an address that is not public"));
    }
    Ok(())
}

/// A short expression can compile to megabytes. Each gets an equal part of the allowance.
pub fn check_expressions(document: &Value) -> Result<(), ApiError> {
    let lists = ["/transform", "/redact/patterns", "/redact/exceptions"];
    let all = lists.iter().filter_map(|at| document.pointer(at)).flat_map(items);
    let all: Vec<_> = all.filter_map(|it| it.get("regex").unwrap_or(it).as_str()).collect();
    let is_too_large = |text: &&str| {
        let built = RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES / all.len()).build();
        matches!(built, Err(regex::Error::CompiledTooBig(_)))
    };
    let reason = "its regular expressions are too large; use fewer, or [a-z0-9_] in place of \\w";
    if all.iter().any(is_too_large) { Err(refused("policy", reason)) } else { Ok(()) }
}

/// What shows only in the values. `offered` is the ceiling, whose entries are the operator's own.
pub fn check_values(policy: &Policy, offered: Option<&Policy>) -> Result<(), ApiError> {
    if let Some(copied) = policy.sandbox.env.iter().find(|setting| setting.value.is_none()) {
        return Err(operators(&format!(
            "copy the host's variable {} in `sandbox.env`",
            copied.name
        )));
    }
    if policy.secrets.iter().any(|binding| binding.variables().count() > 1) {
        return Err(operators("use inject = \"sigv4\", which names further entries of the vault"));
    }
    let offered = offered.map_or(&[][..], |ceiling| ceiling.network.allow_rules());
    let mut grants = policy.network.allow_rules().iter().map(|rule| &rule.pattern);
    match grants.find(|it| it.opens_restricted() && !offered.iter().any(|own| own.pattern == **it))
    {
        Some(private) => Err(operators(&format!("allow {private}, which is not public"))),
        None => Ok(()),
    }
}

fn operators(what: &str) -> ApiError {
    ApiError::forbidden(format!("only the operator's key may {what}")).code("operator_only")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_listed_table_is_in_the_format() {
        let schema = stockade_policy::json_schema();
        for (table, _) in &MAY_SET[1..] {
            let found = table.split('.').try_fold(&schema, |at, key| {
                at.pointer("/anyOf/1").unwrap_or(at)["properties"].get(key)
            });
            assert!(found.is_some(), "{table}");
        }
    }

    #[test]
    fn a_key_that_is_not_listed_is_refused_at_any_depth() {
        let allowed = json!({ "secrets": [{ "headers": { "x": "y" } }], "sandbox": { "cpus": 1 } });
        assert!(check_keys(&allowed).is_ok());
        for document in [
            json!({ "added_later": 1 }),
            json!({ "sandbox": { "mounts": "/etc" } }),
            json!({ "sandbox": [{ "home": "a" }] }),
            json!({ "network": { "allow": [{ "added_later": 1 }] } }),
            json!({ "secrets": [{}, { "access_key_env": "A" }] }),
            json!({ "secrets.headers": { "x": "y" } }),
            json!({ "guardian": { "rules": ["/etc/passwd"] } }),
            json!({ "injection": { "model": "/etc" } }),
        ] {
            assert!(check_keys(&document).is_err(), "{document}");
        }
    }
}
