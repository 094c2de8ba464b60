//! `custom_policy` and `content_gate`, which run on the guardian.

use serde_json::{Value, json};
use stockade_gateway::check_rules;
use stockade_guard::rego::Gate;

use super::fields::Security;
use super::network::domains;
use super::refused;
use crate::ApiError;
use crate::governance::Pack;

/// The Python client's own example fills this set, and declares no package.
const COMMAND_SET: &str = "deny_command";
const MAX_MODULES: usize = 32;

/// Adds our `[guardian]` table, and whatever a pack turns on, to `document`.
pub fn add(
    security: &Security,
    document: &mut Value,
    warnings: &mut Vec<String>,
) -> Result<(), ApiError> {
    let Security { custom_policy: custom, content_gate: gate, .. } = security;
    let gated = domains("content_gate", &gate.domains)?;
    if !custom.enabled {
        return Ok(());
    }
    if custom.inline_modules.len() > MAX_MODULES {
        let reason = format!("there can be at most {MAX_MODULES}");
        return Err(refused("security.custom_policy.inline_modules", reason));
    }
    let listed = custom.inline_modules.iter().enumerate();
    let given = listed.map(|(index, source)| (format!("inline_modules[{index}]"), source));
    let mut modules = Vec::new();
    for (name, source) in given.chain([("inline_rego".into(), &custom.inline_rego)]) {
        if !source.trim().is_empty() {
            let field = format!("security.custom_policy.{name}");
            modules.push((name, module(source).map_err(|cause| refused(field, cause))?));
        }
    }
    let mut reads_content = false;
    if !modules.is_empty() {
        let named: Vec<_> = modules.iter().map(|(name, text)| (&**name, &**text)).collect();
        let gates =
            check_rules(&named).map_err(|cause| refused("security.custom_policy", cause))?;
        reads_content = gates.contains(&Gate::DeclawContent);
        warnings.extend((!custom.default_deny).then(|| {
            "custom_policy: an action is refused if its rules fail to run, though default_deny is false"
                .to_owned()
        }));
    }
    let mut sources: Vec<_> = modules.into_iter().map(|(_, source)| source).collect();
    if !custom.policy_ref.is_empty() {
        let pack = Pack::referred_to(&custom.policy_ref)
            .map_err(|cause| refused("security.custom_policy.policy_ref", cause))?;
        sources.extend(pack.rego.iter().map(|source| (*source).to_owned()));
        if pack.blocks_injection {
            block_injection(document, warnings);
        }
    }
    if sources.is_empty() {
        return Ok(());
    }
    document["guardian"] = json!({ "rego": sources });
    if reads_content {
        // Rules that were given must run somewhere, so without a list they run everywhere.
        let hosts = if gate.enabled { gated } else { vec!["*".into()] };
        document["guardian"]["content_hosts"] = hosts.into();
    }
    Ok(())
}

fn block_injection(document: &mut Value, warnings: &mut Vec<String>) {
    if document["injection"]["action"] == "log" {
        warnings.push("the prompt-injection pack blocks, though the action is log_only".into());
    }
    document["injection"]["action"] = "block".into();
    document["injection"]["all_requests"] = true.into();
}

/// The source as the guardian takes it.
fn module(source: &str) -> Result<String, String> {
    let mut source = source.to_owned();
    if rule_names(&source).any(|name| name == COMMAND_SET) {
        if !rule_names(&source).any(|name| name == "package") {
            source = format!("package declaw.platform.cmd\n{source}");
        }
        source += &format!("\ndeny contains reason if {{ some reason in {COMMAND_SET} }}\n");
    }
    // Beside another module that denies, such a one would pass for a library.
    let unasked = rule_names(&source).find(|name| name.starts_with("deny_"));
    match unasked.filter(|_| !rule_names(&source).any(|name| name == "deny")) {
        Some(name) => Err(format!("{name} would never be asked; name the set `deny`")),
        None => Ok(source.clone()),
    }
}

/// The first word of each line, which is where a rule has its name.
fn rule_names(source: &str) -> impl Iterator<Item = &str> {
    let is_end = |character: char| !character.is_alphanumeric() && character != '_';
    source.lines().filter_map(move |line| line.trim_start().split(is_end).next())
}
