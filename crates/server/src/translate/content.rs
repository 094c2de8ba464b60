//! The fields of a SecurityPolicy that change or record content: PII, transformations and audit.

use serde_json::{Value, json};

use super::fields::{Pii, Security, Transformation};
use super::network::domains;
use super::{checked, refused};
use crate::ApiError;

const PII_TYPES: [&str; 8] =
    ["ssn", "credit_card", "email", "phone", "person_name", "api_key", "address", "ip_address"];
/// Each is compiled, and run over every body.
pub const MAX_EXPRESSIONS: usize = 128;

/// Our `[redact]` table. Unasked, Declaw rewrites nothing.
pub fn redact(pii: &Pii) -> Result<Value, ApiError> {
    let mut table = json!({ "types": [], "provider_tools": "allow" });
    if !pii.enabled {
        return Ok(table);
    }
    if !pii.model.is_empty() {
        return Err(refused("security.pii.model", "the detectors cannot be chosen; leave it out"));
    }
    let known = |name: &String| {
        let name = if name == "phone_number" { "phone" } else { name };
        PII_TYPES.into_iter().find(|known| *known == name).ok_or_else(|| {
            refused(
                "security.pii.types",
                format!("{name:?} is not one of {}", PII_TYPES.join(", ")),
            )
        })
    };
    let types = pii.types.iter().map(known).collect::<Result<Vec<_>, _>>()?;
    table["rehydrate"] = pii.rehydrate_response.unwrap_or(true).into();
    table["rules"] = json!([{
        "hosts": domains("pii", &pii.domains)?,
        "types": if types.is_empty() { PII_TYPES.into() } else { types },
        "action": action("pii", pii.action.as_deref(), &["redact", "block", "log_only"])?,
    }]);
    Ok(table)
}

/// Our word for one of `choices`, the first of which is the default.
pub fn action(
    table: &str,
    given: Option<&str>,
    choices: &[&'static str],
) -> Result<&'static str, ApiError> {
    let given = given.map_or(choices[0], |word| if word == "audit" { "log_only" } else { word });
    let chosen = choices.iter().find(|choice| **choice == given).ok_or_else(|| {
        refused(format!("security.{table}.action"), format!("it is one of {}", choices.join(", ")))
    })?;
    Ok(chosen.trim_end_matches("_only"))
}

/// Our `[[transform]]` tables.
pub fn transforms(rules: &[Transformation]) -> Result<Vec<Value>, ApiError> {
    if rules.len() > MAX_EXPRESSIONS / 2 {
        let reason = format!("there can be at most {}", MAX_EXPRESSIONS / 2);
        return Err(refused("security.transformations", reason));
    }
    let mut tables = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let field = format!("security.transformations[{index}]");
        let directions: &[&str] = match &*rule.direction {
            "" | "out" | "outbound" => &["outbound"],
            "in" | "inbound" => &["inbound"],
            "both" => &["outbound", "inbound"],
            _ => return Err(refused(field + ".direction", "it is outbound, inbound or both")),
        };
        let mut table =
            json!({ "regex": rule.regex, "replace": replacement(&rule.replace), "hosts": "*" });
        checked(&field, &json!({ "transform": table }))?;
        for direction in directions {
            table["direction"] = (*direction).into();
            tables.push(table.clone());
        }
    }
    Ok(tables)
}

/// `$1` is ours already. Python's client writes a group as `\1` or `\g<name>`.
fn replacement(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut ours = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        let digits = piece.bytes().take_while(u8::is_ascii_digit).count();
        let named = piece.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
        ours += &match named.or((digits > 0).then(|| piece.split_at(digits))) {
            Some((group, rest)) => format!("${{{group}}}{rest}"),
            None if piece.is_empty() => format!("\\{}", pieces.next().unwrap_or_default()),
            None => format!("\\{piece}"),
        };
    }
    ours
}

/// The log cannot be weakened.
pub fn check_audit(security: &Security) -> Result<(), ApiError> {
    let Security { audit, env_security, .. } = security;
    let unmasked = "secrets are always kept out of the audit log";
    let switches = [
        ("audit.enabled", audit.enabled, "every request is on record before it is sent"),
        ("audit.redact_sensitive_data", audit.redact_sensitive_data, unmasked),
        ("env_security.auto_mask_in_audit", env_security.auto_mask_in_audit, unmasked),
    ];
    match switches.into_iter().find(|(_, value, _)| *value == Some(false)) {
        Some((field, _, why)) => {
            Err(refused(format!("security.{field}"), format!("it cannot be false: {why}")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn groups_are_read_in_both_spellings() {
        assert_eq!(super::replacement(r"\1a $2 \g<host> \\1 \d"), r"${1}a $2 ${host} \1 \d");
    }
}
