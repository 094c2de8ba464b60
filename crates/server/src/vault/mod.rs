//! Each owner's secrets. The values are in the encrypted vault, under the secrets' ids.

mod presets;
mod scope;
mod secrets;
mod teams;

use serde::{Deserialize, Serialize};
use stockade_store::Vault;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::holdings::Held;
use crate::time::Time;
use crate::{ApiError, App, Caller};
pub use scope::Scope;
use teams::Team;

/// Where the clients put a secret that is known by its name alone.
const DEFAULT_TEAM: &str = "default";
const DEFAULT_ENVIRONMENT: &str = "prod";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Secret {
    secret_id: String,
    name: String,
    team_id: String,
    env_id: String,
    pub scopes: Vec<Scope>,
    created_at: Time,
    updated_at: Time,
    rotated_at: Option<Time>,
    /// 0 for never. Nothing is rotated for you: it only sets `rotation_due`.
    rotation_interval_days: u16,
}

impl Held for Secret {
    const KIND: &str = "secret";

    fn id(&self) -> &str {
        &self.secret_id
    }
}

impl Secret {
    /// Its name in the vault, and so in the audit log.
    pub fn entry(&self) -> String {
        format!("{}.{}", self.name, self.secret_id)
    }
}

pub fn routes() -> OpenApiRouter<App> {
    teams::routes().merge(secrets::routes())
}

/// By `vault://TEAM/ENVIRONMENT/NAME`, or by a name alone.
pub fn find(app: &App, caller: &Caller, reference: &str) -> Result<Option<Secret>, ApiError> {
    let parts: Option<Vec<_>> =
        reference.strip_prefix("vault://").map(|it| it.split('/').collect());
    let (team, environment, name) = match parts.as_deref() {
        None => (DEFAULT_TEAM, DEFAULT_ENVIRONMENT, reference),
        Some(&[team, environment, name]) => (team, environment, name),
        Some(_) => return Ok(None),
    };
    let teams = Team::all(app, caller)?;
    let team = teams.iter().find(|it| it.team_id == team || it.name == team);
    let Some(place) = team.and_then(|team| team.environment(environment)) else { return Ok(None) };
    let secrets = Secret::all(app, caller)?;
    Ok(secrets.into_iter().find(|secret| secret.env_id == place.env_id && secret.name == name))
}

/// Drops the record of a secret whose value is gone, or was never stored before a crash.
pub fn recover(app: &App, caller: &Caller) -> Result<(), ApiError> {
    let entries = Vault::open(&app.home).list().map_err(secrets::failure)?;
    let is_lost = |secret: &Secret| !entries.iter().any(|entry| entry.name == secret.entry());
    let lost = Secret::all(app, caller)?.into_iter().filter(is_lost);
    lost.into_iter().try_for_each(|secret| secret.forget(app, caller))
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<Secret>();
}
