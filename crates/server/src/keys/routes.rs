//! Routes that make, list and revoke keys.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Key, KeyError, NewKey};
use crate::auth::KeyId;
use crate::extract::{Json, Path};
use crate::{ApiError, App, Caller, blocking};

#[derive(Serialize, ToSchema)]
struct Identity {
    owner_id: String,
    is_operator: bool,
    key_id: String,
}

#[derive(Deserialize, ToSchema)]
struct KeyRequest {
    name: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct KeyList {
    api_keys: Vec<Key>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(me)).routes(routes!(create, list)).routes(routes!(revoke))
}

/// Say whose key this is
#[utoipa::path(get, path = "/auth/me", tag = "keys", responses((status = OK, body = Identity)))]
async fn me(caller: Caller, Extension(KeyId(key_id)): Extension<KeyId>) -> Json<Identity> {
    Json(Identity { owner_id: caller.owner, is_operator: caller.is_operator, key_id })
}

/// Make a key
///
/// The operator may name any owner, a new one too.
#[utoipa::path(post, path = "/accounts/{owner_id}/api-keys", tag = "keys",
    request_body = KeyRequest, responses((status = CREATED, body = NewKey)))]
async fn create(
    State(app): State<App>,
    caller: Caller,
    Path(owner): Path<String>,
    Json(request): Json<KeyRequest>,
) -> Result<(StatusCode, Json<NewKey>), ApiError> {
    may_manage(&caller, &owner)?;
    let name = request.name.unwrap_or_default();
    let made = blocking(move || Ok(app.keys.create(&owner, &name, Some(&caller.owner))?)).await?;
    Ok((StatusCode::CREATED, Json(made)))
}

/// List an owner's keys
#[utoipa::path(get, path = "/accounts/{owner_id}/api-keys", tag = "keys",
    responses((status = OK, body = KeyList)))]
async fn list(
    State(app): State<App>,
    caller: Caller,
    Path(owner): Path<String>,
) -> Result<Json<KeyList>, ApiError> {
    may_manage(&caller, &owner)?;
    Ok(Json(KeyList { api_keys: app.keys.list(Some(&owner))? }))
}

/// Revoke a key
#[utoipa::path(delete, path = "/accounts/{owner_id}/api-keys/{key_id}", tag = "keys",
    responses((status = OK, body = Key)))]
async fn revoke(
    State(app): State<App>,
    caller: Caller,
    Path((owner, id)): Path<(String, String)>,
) -> Result<Json<Key>, ApiError> {
    may_manage(&caller, &owner)?;
    blocking(move || Ok(Json(app.keys.revoke(Some(&owner), &id, Some(&caller.owner))?))).await
}

fn may_manage(caller: &Caller, owner: &str) -> Result<(), ApiError> {
    match caller.is_operator || caller.owner == owner {
        true => Ok(()),
        false => Err(ApiError::not_found("no such account. GET /auth/me gives your own id")),
    }
}

impl From<KeyError> for ApiError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Invalid(_) => Self::unprocessable(error),
            KeyError::TooMany(_) => Self::conflict(error),
            KeyError::Unknown(_) => Self::not_found(error),
            KeyError::Storage(error) => error.into(),
            KeyError::Audit(error) => error.into(),
        }
    }
}
