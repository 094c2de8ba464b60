//! Declaw's SecurityPolicy, as its Python, JavaScript and Go clients write it.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::refused;
use crate::ApiError;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Security {
    pub pii: Pii,
    pub injection_defense: InjectionDefense,
    pub code_security: CodeSecurity,
    pub toxicity: Toxicity,
    pub invisible_text: InvisibleText,
    pub transformations: Vec<Transformation>,
    pub network: Option<Network>,
    pub audit: Audit,
    pub env_security: EnvSecurity,
    pub content_gate: ContentGate,
    pub custom_policy: CustomPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pii {
    pub enabled: bool,
    pub types: Vec<String>,
    pub action: Option<String>,
    pub rehydrate_response: Option<bool>,
    pub domains: Vec<String>,
    pub model: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InjectionDefense {
    pub enabled: bool,
    pub action: Option<String>,
    pub sensitivity: String,
    pub threshold: Option<f64>,
    pub domains: Vec<String>,
    pub injection_mode: String,
    pub judge: Judge,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    pub enabled: bool,
    pub always: bool,
    pub policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CodeSecurity {
    pub enabled: bool,
    pub threshold: Option<f64>,
    pub action: Option<String>,
    pub excluded_languages: Vec<String>,
    pub domains: Vec<String>,
    pub detect_suspicious_imports: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toxicity {
    pub enabled: bool,
    pub threshold: Option<f64>,
    pub action: Option<String>,
    pub domains: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InvisibleText {
    pub enabled: bool,
    pub action: Option<String>,
    pub domains: Vec<String>,
    pub detect_zero_width: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transformation {
    #[serde(rename = "match")]
    pub regex: String,
    #[serde(default)]
    pub replace: String,
    #[serde(default)]
    pub direction: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub allow_out: Vec<String>,
    pub deny_out: Vec<String>,
    pub allow_public_traffic: Option<bool>,
    pub mask_request_host: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub enabled: Option<bool>,
    pub redact_sensitive_data: Option<bool>,
}

/// The log holds no variable's value, so every list of names to mask is met already.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnvSecurity {
    #[serde(rename = "mask_patterns")]
    _mask_patterns: Vec<String>,
    #[serde(rename = "sensitive_vars")]
    _sensitive_vars: Vec<Value>,
    pub auto_mask_in_audit: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContentGate {
    pub enabled: bool,
    pub domains: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CustomPolicy {
    pub enabled: bool,
    pub inline_rego: String,
    pub inline_modules: Vec<String>,
    pub policy_ref: String,
    pub default_deny: bool,
}

impl Security {
    /// Python and JavaScript wrap the policy as a string in `policy_json`. Go sends it bare.
    pub fn read(given: Option<&Value>) -> Result<Self, ApiError> {
        let mut policy = given.cloned().unwrap_or_default();
        if let Some(wrapped) = policy.as_object_mut().and_then(|it| it.remove("policy_json")) {
            if policy.as_object().is_some_and(|rest| !rest.is_empty()) {
                return Err(refused("security", "give `policy_json` or the fields, not both"));
            }
            let text: String = read("security.policy_json", Some(&wrapped))?;
            policy = serde_json::from_str(&text)
                .map_err(|cause| refused("security.policy_json", cause))?;
        }
        for name in ["injection_defense", "audit"] {
            if let Some(switch) = policy.get_mut(name).filter(|it| it.is_boolean()) {
                *switch = serde_json::json!({ "enabled": switch });
            }
        }
        read("security", Some(&policy))
    }
}

/// An error names the field at fault, starting from `name`. A null stands for an absent field.
pub fn read<T: DeserializeOwned + Default>(
    name: &str,
    given: Option<&Value>,
) -> Result<T, ApiError> {
    let Some(mut value) = given.filter(|value| !value.is_null()).cloned() else {
        return Ok(T::default());
    };
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let joint = if path.starts_with('[') { "" } else { "." };
        refused(format!("{name}{joint}{path}").trim_end_matches('.'), error.inner())
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
