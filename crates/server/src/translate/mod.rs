//! From a create request to a policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockade_policy::Flags;
use stockade_runtime::policy_files::{self, LoadedPolicy};
use stockade_store::Home;
use utoipa::ToSchema;

use crate::{ApiError, App, Caller};

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct PolicyRequest {
    pub security: Option<Value>,
    pub network: Option<Value>,
    pub envs: Option<Value>,
}

pub struct Translation {
    pub document: Value,
    pub envs: BTreeMap<String, String>,
    pub allow_public_traffic: bool,
    pub start_command: Option<String>,
    pub warnings: Vec<String>,
}

pub fn translate(
    app: &App,
    caller: &Caller,
    template: Option<&str>,
    request: &PolicyRequest,
) -> Result<Translation, ApiError> {
    if request.security.is_some() || request.network.is_some() {
        return Err(ApiError::unprocessable("`security` and `network` cannot be enforced"));
    }
    let name = template.unwrap_or("base");
    let image = stockade_runtime::images::store(&app.home).find(name).ok().flatten();
    if image.is_none() && !(name == "base" && caller.is_operator) {
        return Err(ApiError::not_found("no such template"));
    }
    let envs = request.envs.clone().map(serde_json::from_value).transpose();
    let fallback = "no image is named `base`, so this sandbox runs on the host image";
    Ok(Translation {
        envs: envs.map_err(ApiError::unprocessable)?.unwrap_or_default(),
        allow_public_traffic: true,
        start_command: None,
        warnings: Vec::from_iter(image.is_none().then(|| fallback.into())),
        document: json!({ "sandbox": { "image": image.as_ref().map(|image| image.id()) } }),
    })
}

impl Translation {
    pub fn load(&self, home: &Home, flags: &Flags) -> Result<LoadedPolicy, ApiError> {
        let image = self.document["sandbox"]["image"].as_str().map(Into::into);
        let flags = Flags { image, allow: vec!["*".into()], ..flags.clone() };
        policy_files::load(home, None, &flags, home.state_dir()).map_err(ApiError::unprocessable)
    }
}
