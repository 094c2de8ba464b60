//! Turns a request for a sandbox into our policy. Each field is enforced, or refused by name.
//!
//! Declaw's fields and our own `policy` both become one document in the policy's JSON form, which
//! is then held to what the caller may name and to the operator's ceiling.

mod ceiling;
mod content;
mod custom;
mod fields;
mod hosts;
mod network;
mod route;
mod scanners;
mod secrets;
mod tenant;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockade_policy::{DECLAW_DECOY, Draft, Flags, Groups, Policy};
use stockade_runtime::policy_files::{self, LoadError, LoadedPolicy};
use stockade_store::Home;
use utoipa::ToSchema;

use crate::volumes::{self, Attachment};
use crate::{ApiError, App, Caller, templates};
pub use ceiling::Ceiling;
use fields::Security;
pub use fields::read;
pub use hosts::{Hosts, Purpose};
use network::Egress;
pub use route::routes;

const MAX_VAULT_REFS: usize = 64;
/// Below the kernel's limit for one variable, so that no command fails for it.
const MAX_VARIABLE_BYTES: usize = 100 << 10;

/// The fields of a create request that shape its policy.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct PolicyRequest {
    /// Declaw's SecurityPolicy, bare or as a string in `policy_json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub security: Option<Value>,
    /// `allow_out`, `deny_out` and `allow_public_traffic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub network: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub envs: Option<Value>,
    /// Variables, each with the name or `vault://` address of the secret that it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub vault_refs: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Attachment>>)]
    pub volumes: Option<Value>,
    /// Stockade's own policy in its JSON form, in place of `security` and `network`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub policy: Option<Value>,
}

#[derive(Default)]
pub struct Translation {
    /// Our policy in its JSON form. Equal documents make equal sandboxes.
    pub document: Value,
    /// For every command.
    pub envs: BTreeMap<String, String>,
    pub allow_public_traffic: bool,
    pub start_command: Option<String>,
    pub warnings: Vec<String>,
    pub volumes: Vec<Attachment>,
}

/// It blocks.
pub fn translate(
    app: &App,
    caller: &Caller,
    template: Option<&str>,
    request: &PolicyRequest,
) -> Result<Translation, ApiError> {
    let references: BTreeMap<String, String> =
        fields::read("vault_refs", request.vault_refs.as_ref())?;
    if references.len() > MAX_VAULT_REFS {
        return Err(refused("vault_refs", format!("there can be at most {MAX_VAULT_REFS}")));
    }
    let mut made = match &request.policy {
        Some(policy) => Translation::of_native(app, caller, policy, request, &references)?,
        None => Translation::of_declaw(app, caller, request, &references)?,
    };
    made.add_variables(request, &references)?;
    made.volumes = fields::read("volumes", request.volumes.as_ref())?;
    for (key, entry) in volumes::settings(app, caller, &made.volumes)? {
        push(&mut made.document["sandbox"][key], entry.into());
    }
    made.start_command =
        templates::apply(app, caller, template, &mut made.document["sandbox"], &mut made.warnings)?;
    made.hold_to_limits(app, caller)?;
    Ok(made)
}

/// The policy of a template's build: open egress, as far as the ceiling goes.
pub fn for_build(app: &App, caller: &Caller, sandbox: Value) -> Result<Value, ApiError> {
    let mut made =
        Translation::of_declaw(app, caller, &PolicyRequest::default(), &BTreeMap::new())?;
    made.document["sandbox"] = sandbox;
    made.hold_to_limits(app, caller)?;
    Ok(made.document)
}

impl Translation {
    pub fn load(&self, home: &Home, flags: &Flags) -> Result<LoadedPolicy, ApiError> {
        policy_files::from_text(home, &self.document.to_string(), flags)
            .map_err(|error| refused("policy", cause(&error)))
    }

    fn of_declaw(
        app: &App,
        caller: &Caller,
        request: &PolicyRequest,
        references: &BTreeMap<String, String>,
    ) -> Result<Self, ApiError> {
        let security = Security::read(request.security.as_ref())?;
        content::check_audit(&security)?;
        let inner = security.network.as_ref().map(|it| Egress::read("security.network", it));
        let egress = Egress::read("network", &fields::read("network", request.network.as_ref())?)?;
        let egress = egress.and(inner.transpose()?.unwrap_or(Egress::OPEN));

        let mut warnings = Vec::new();
        let allowed = egress.allowed.as_deref();
        let mut document = json!({
            "sandbox": {},
            "network": egress.table(&app.ceiling)?,
            "secrets": secrets::bindings(app, caller, references, allowed, &mut warnings)?,
            "redact": content::redact(&security.pii)?,
            "transform": content::transforms(&security.transformations)?,
        });
        scanners::add(&security, app.ceiling.judge.as_ref(), &mut document)?;
        custom::add(&security, &mut document, &mut warnings)?;
        let allow_public_traffic = egress.allow_public_traffic;
        Ok(Self { document, allow_public_traffic, warnings, ..Self::default() })
    }

    fn of_native(
        app: &App,
        caller: &Caller,
        policy: &Value,
        request: &PolicyRequest,
        references: &BTreeMap<String, String>,
    ) -> Result<Self, ApiError> {
        if request.security.is_some() || request.network.is_some() {
            return Err(refused("policy", "it takes the place of `security` and `network`"));
        }
        let mut document = policy.clone();
        let has_tables = policy.is_object() && policy.get("sandbox").is_none_or(Value::is_object);
        if !has_tables {
            return Err(refused("policy", "it is an object, and so is its `sandbox`"));
        }
        secrets::resolve_names(app, caller, &mut document)?;
        // A misspelt key gets the parser's suggestion, whoever sends it.
        let draft = Draft::from_json(&document.to_string(), Path::new("/policy"))
            .map_err(|error| refused("policy", error.message()))?;
        if !caller.is_operator {
            tenant::check_keys(&document)?;
            tenant::check_alone(&document, &draft, &app.ceiling)?;
        }
        app.ceiling.check_judges(&document)?;
        let mut warnings = Vec::new();
        for binding in secrets::bindings(app, caller, references, None, &mut warnings)? {
            push(&mut document["secrets"], binding);
        }
        document["sandbox"] = policy.get("sandbox").cloned().unwrap_or(json!({}));
        Ok(Self { document, allow_public_traffic: true, warnings, ..Self::default() })
    }

    fn add_variables(
        &mut self,
        request: &PolicyRequest,
        references: &BTreeMap<String, String>,
    ) -> Result<(), ApiError> {
        self.envs = fields::read("envs", request.envs.as_ref())?;
        let tables = items(&self.document["secrets"]);
        let is_brokered = |name: &&String| {
            references.contains_key(*name) || tables.iter().any(|table| table["env"] == **name)
        };
        if let Some(name) = self.envs.keys().find(is_brokered) {
            return Err(refused(format!("envs.{name}"), "it stands for a secret too; keep one"));
        }
        let decoy = if request.policy.is_some() { stockade_policy::DECOY } else { DECLAW_DECOY };
        self.envs.extend(references.keys().map(|name| (name.clone(), decoy.into())));
        self.envs.iter().try_for_each(|(name, value)| check_variable("envs", name, value))
    }

    fn hold_to_limits(&mut self, app: &App, caller: &Caller) -> Result<(), ApiError> {
        if !caller.is_operator {
            tenant::check_expressions(&self.document)?;
        }
        app.ceiling.add_network(&mut self.document);
        app.ceiling.add_default_limits(&mut self.document);
        let mut policy = self.compiled(&app.home)?;
        let asked = self.document.clone();
        app.ceiling.fit(&mut self.document, &policy, &mut self.warnings);
        if self.document != asked {
            policy = self.compiled(&app.home)?;
        }
        if !caller.is_operator {
            tenant::check_values(&policy, app.ceiling.policy())?;
        }
        app.ceiling.check(&policy)
    }

    fn compiled(&self, home: &Home) -> Result<Policy, ApiError> {
        Ok(self.load(home, &Flags::default())?.policy)
    }
}

/// The 422 that names a field.
pub fn refused(field: impl Display, reason: impl Display) -> ApiError {
    ApiError::unprocessable(format!("{field}: {reason}"))
}

/// Compiles a part of a policy by itself, so that its error can name the field that it came from.
pub fn checked(field: &str, part: &Value) -> Result<Policy, ApiError> {
    let draft = Draft::from_json(&part.to_string(), Path::new("/policy"));
    let compiled = draft.and_then(|draft| draft.compile(&Groups::default()));
    compiled.map_err(|error| refused(field, error.message()))
}

pub fn check_variable(field: &str, name: &str, value: &str) -> Result<(), ApiError> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(refused(field, "a variable's name is not empty, and has no `=` or NUL"));
    }
    if value.contains('\0') || name.len() + value.len() > MAX_VARIABLE_BYTES {
        return Err(refused(field, "a variable has no NUL, and at most 100 KiB"));
    }
    Ok(())
}

/// A place in a document that the caller never saw would only mislead.
fn cause(error: &LoadError) -> String {
    match error {
        LoadError::Policy(error) => error.message().into(),
        other => other.to_string(),
    }
}

/// In a policy, a lone value stands for a list of one.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(items) => items,
        lone => std::slice::from_ref(lone),
    }
}

fn items_mut(list: &mut Value) -> &mut [Value] {
    match list {
        Value::Array(items) => items,
        lone => std::slice::from_mut(lone),
    }
}

fn push(list: &mut Value, item: Value) {
    *list = [items(list), &[item]].concat().into();
}
