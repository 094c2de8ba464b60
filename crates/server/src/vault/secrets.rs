//! The routes for secrets. None of them gives a value back.

use axum::extract::State;
use axum::http::StatusCode;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use stockade_store::{SecretValue, Vault, VaultError};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::presets::{self, Preset};
use super::teams::Team;
use super::{DEFAULT_ENVIRONMENT, Scope, Secret, scope};
use crate::extract::{Json, Path};
use crate::holdings::{self, Held};
use crate::replies::{Deleted, Made};
use crate::time::Time;
use crate::translate::refused;
use crate::{ApiError, App, Caller, blocking, new_id};

const MAX_SECRETS: usize = 500;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    value: String,
    /// The default is `prod`.
    environment: Option<String>,
    /// The default is the provider.
    name: Option<String>,
    /// The key of a preset, whose scopes apply unless others are given.
    provider: Option<String>,
    scopes: Option<Vec<Scope>>,
    rotation_interval_days: Option<u16>,
}

#[derive(Deserialize, ToSchema)]
struct NewValue {
    value: String,
}

#[derive(Deserialize, ToSchema)]
struct NewScopes {
    scopes: Vec<Scope>,
}

#[derive(Serialize, ToSchema)]
struct SecretInfo {
    #[serde(flatten)]
    secret: Secret,
    rotation_due: bool,
}

#[derive(Serialize, ToSchema)]
struct SecretList {
    secrets: Vec<SecretInfo>,
}

#[derive(Serialize, ToSchema)]
struct PresetList {
    presets: Vec<Preset>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_presets))
        .routes(routes!(list_secrets, create_secret))
        .routes(routes!(delete_secret))
        .routes(routes!(rotate_secret))
        .routes(routes!(set_scopes))
}

/// List the providers whose scopes are built in
#[utoipa::path(get, path = "/vault/presets", tag = "vault", responses((status = 200, body = PresetList)))]
async fn list_presets() -> Json<PresetList> {
    Json(PresetList { presets: presets::all().collect() })
}

/// List a team's secrets
#[utoipa::path(get, path = "/teams/{team}/vault/secrets", tag = "vault",
    params(("team" = String, Path)), responses((status = 200, body = SecretList)))]
async fn list_secrets(
    State(app): State<App>,
    caller: Caller,
    Path(team): Path<String>,
) -> Result<Json<SecretList>, ApiError> {
    Team::get(&app, &caller, &team)?;
    let secrets = Secret::all(&app, &caller)?.into_iter().filter(|secret| secret.team_id == team);
    Ok(Json(SecretList { secrets: secrets.map(shown).collect() }))
}

/// Store a secret
#[utoipa::path(post, path = "/teams/{team}/vault/secrets", tag = "vault", request_body = NewSecret,
    params(("team" = String, Path)), responses((status = 201, body = SecretInfo)))]
async fn create_secret(
    State(app): State<App>,
    caller: Caller,
    Path(team): Path<String>,
    Json(new): Json<NewSecret>,
) -> Made<SecretInfo> {
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        let secret = new.record(&Team::get(&app, &caller, &team)?)?;
        super::recover(&app, &caller)?;
        let is_same =
            |other: &Secret| (&other.env_id, &other.name) == (&secret.env_id, &secret.name);
        if Secret::all(&app, &caller)?.iter().any(is_same) {
            let name = &secret.name;
            return Err(ApiError::conflict(format!("the secret {name} exists already; rotate it")));
        }
        Secret::check_room(&app, &caller, MAX_SECRETS)?;
        // The record comes first, so that no value is ever stored that its owner cannot remove.
        secret.save(&app, &caller)?;
        if let Err(error) =
            Vault::open(&app.home).set(&secret.entry(), &SecretValue::new(new.value))
        {
            secret.forget(&app, &caller)?;
            return Err(failure(error));
        }
        Ok((StatusCode::CREATED, Json(shown(secret))))
    })
    .await
}

/// Remove a secret, from running sandboxes too
#[utoipa::path(delete, path = "/teams/{team}/vault/secrets/{id}", tag = "vault",
    params(("team" = String, Path), ("id" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete_secret(
    State(app): State<App>,
    caller: Caller,
    Path((team, id)): Path<(String, String)>,
) -> Result<Json<Deleted>, ApiError> {
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        let secret = in_team(&app, &caller, &team, &id)?;
        match Vault::open(&app.home).remove(&secret.entry()) {
            Ok(()) | Err(VaultError::Unknown(_)) => secret.forget(&app, &caller)?,
            Err(error) => return Err(failure(error)),
        }
        Ok(Json(Deleted { deleted: true }))
    })
    .await
}

/// Replace a secret's value, in running sandboxes too
#[utoipa::path(post, path = "/teams/{team}/vault/secrets/{id}/rotate", tag = "vault", request_body = NewValue,
    params(("team" = String, Path), ("id" = String, Path)), responses((status = 200, body = SecretInfo)))]
async fn rotate_secret(
    State(app): State<App>,
    caller: Caller,
    Path(place): Path<(String, String)>,
    Json(NewValue { value }): Json<NewValue>,
) -> Result<Json<SecretInfo>, ApiError> {
    let vault = Vault::open(&app.home);
    change(app, caller, place, move |secret| {
        secret.rotated_at = Some(Time::now());
        vault.rotate(&secret.entry(), &SecretValue::new(value)).map_err(failure)
    })
    .await
}

/// Replace a secret's scopes, for sandboxes that are created from now on
#[utoipa::path(post, path = "/teams/{team}/vault/secrets/{id}/scopes", tag = "vault", request_body = NewScopes,
    params(("team" = String, Path), ("id" = String, Path)), responses((status = 200, body = SecretInfo)))]
async fn set_scopes(
    State(app): State<App>,
    caller: Caller,
    Path(place): Path<(String, String)>,
    Json(NewScopes { scopes }): Json<NewScopes>,
) -> Result<Json<SecretInfo>, ApiError> {
    change(app, caller, place, move |secret| {
        secret.scopes = scopes;
        scope::check(&secret.scopes)
    })
    .await
}

async fn change(
    app: App,
    caller: Caller,
    (team, id): (String, String),
    edit: impl FnOnce(&mut Secret) -> Result<(), ApiError> + Send + 'static,
) -> Result<Json<SecretInfo>, ApiError> {
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        let mut secret = in_team(&app, &caller, &team, &id)?;
        edit(&mut secret)?;
        secret.updated_at = Time::now();
        secret.save(&app, &caller)?;
        Ok(Json(shown(secret)))
    })
    .await
}

impl NewSecret {
    fn record(&self, team: &Team) -> Result<Secret, ApiError> {
        let environment = self.environment.as_deref().unwrap_or(DEFAULT_ENVIRONMENT);
        let environment = team.environment(environment);
        let environment = environment.ok_or_else(|| refused("environment", "create it first"))?;
        let preset = self.provider.as_ref().map(|key| {
            let preset = presets::all().find(|preset| preset.key == key);
            preset.ok_or_else(|| refused("provider", "it is not in /vault/presets; give scopes"))
        });
        let preset = preset.transpose()?.map(|preset| preset.scopes);
        let scopes = self.scopes.clone().filter(|it| !it.is_empty()).or(preset).unwrap_or_default();
        scope::check(&scopes)?;
        let name = self.name.clone().or(self.provider.clone()).unwrap_or_default();
        holdings::check_name("name", &name)?;
        Ok(Secret {
            secret_id: new_id("sec"),
            name,
            team_id: team.team_id.clone(),
            env_id: environment.env_id.clone(),
            scopes,
            created_at: Time::now(),
            updated_at: Time::now(),
            rotated_at: None,
            rotation_interval_days: self.rotation_interval_days.unwrap_or(0),
        })
    }
}

fn in_team(app: &App, caller: &Caller, team: &str, id: &str) -> Result<Secret, ApiError> {
    let secret = Secret::find(app, caller, id)?.filter(|secret| secret.team_id == team);
    secret.ok_or_else(|| Secret::missing(id))
}

fn shown(secret: Secret) -> SecretInfo {
    let interval = SignedDuration::from_hours(24 * i64::from(secret.rotation_interval_days));
    let age = Time::now().0.duration_since(secret.rotated_at.unwrap_or(secret.created_at).0);
    SecretInfo { rotation_due: !interval.is_zero() && age >= interval, secret }
}

pub(super) fn failure(error: VaultError) -> ApiError {
    match error {
        VaultError::EmptyValue => refused("value", "it is blank"),
        VaultError::ValueTooLarge | VaultError::NulInValue => refused("value", error),
        VaultError::Unknown(_) => {
            ApiError::conflict("the secret has no value; delete it and store it again")
        }
        VaultError::Storage(_) | VaultError::Unrecorded(_) => ApiError::unavailable(error),
        _ => ApiError::internal(error.to_string()),
    }
}
