//! Checks a policy without making a sandbox.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{PolicyRequest, translate};
use crate::extract::Json;
use crate::{ApiError, App, Caller, blocking};

#[derive(Deserialize, ToSchema)]
struct PolicyQuestion {
    template: Option<String>,
    #[serde(flatten)]
    request: PolicyRequest,
}

#[derive(Serialize, ToSchema)]
struct CheckedPolicy {
    /// With the ceiling applied, defaults filled in and groups expanded.
    #[schema(value_type = Object)]
    policy: Value,
    warnings: Vec<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(check_policy))
}

/// Get the policy that a create request would run under, or its refusal
#[utoipa::path(post, path = "/policy/check", tag = "policy", request_body = PolicyQuestion,
    responses((status = 200, body = CheckedPolicy)))]
async fn check_policy(
    State(app): State<App>,
    caller: Caller,
    Json(PolicyQuestion { template, request }): Json<PolicyQuestion>,
) -> Result<Json<CheckedPolicy>, ApiError> {
    blocking(move || {
        let made = translate(&app, &caller, template.as_deref(), &request)?;
        let policy = made.compiled(&app.home)?;
        let warnings = [&made.warnings[..], &policy.warnings].concat();
        Ok(Json(CheckedPolicy { policy: policy.canonical_json(), warnings }))
    })
    .await
}
