//! Teams and environments. They only sort one owner's secrets, and share nothing between owners.

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Json, Path};
use crate::holdings::{self, Held};
use crate::replies::Made;
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking, new_id};

const MAX_TEAMS: usize = 32;
const MAX_ENVIRONMENTS: usize = 32;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub team_id: String,
    pub name: String,
    created_at: Time,
    pub environments: Vec<Environment>,
}

impl Held for Team {
    const KIND: &str = "team";

    fn id(&self) -> &str {
        &self.team_id
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub env_id: String,
    pub name: String,
}

impl Team {
    pub fn environment(&self, name: &str) -> Option<&Environment> {
        self.environments.iter().find(|environment| environment.name == name)
    }
}

#[derive(Deserialize, ToSchema)]
struct NewName {
    name: String,
}

#[derive(Serialize, ToSchema)]
struct TeamList {
    teams: Vec<Team>,
}

#[derive(Serialize, ToSchema)]
struct EnvironmentList {
    environments: Vec<Environment>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_teams, create_team))
        .routes(routes!(list_environments, create_environment))
}

/// List your teams
#[utoipa::path(get, path = "/teams", tag = "vault", responses((status = 200, body = TeamList)))]
async fn list_teams(State(app): State<App>, caller: Caller) -> Result<Json<TeamList>, ApiError> {
    Ok(Json(TeamList { teams: Team::all(&app, &caller)? }))
}

/// Make a team, or get the one that has the name
#[utoipa::path(post, path = "/teams", tag = "vault", request_body = NewName,
    responses((status = 201, body = Team)))]
async fn create_team(
    State(app): State<App>,
    caller: Caller,
    Json(NewName { name }): Json<NewName>,
) -> Made<Team> {
    holdings::check_name("name", &name)?;
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        if let Some(team) = Team::all(&app, &caller)?.into_iter().find(|team| team.name == name) {
            return Ok((StatusCode::CREATED, Json(team)));
        }
        Team::check_room(&app, &caller, MAX_TEAMS)?;
        let (team_id, environments) = (new_id("team"), Vec::new());
        let team = Team { team_id, name, created_at: Time::now(), environments };
        team.save(&app, &caller)?;
        Ok((StatusCode::CREATED, Json(team)))
    })
    .await
}

/// List a team's environments
#[utoipa::path(get, path = "/teams/{team}/environments", tag = "vault",
    params(("team" = String, Path)), responses((status = 200, body = EnvironmentList)))]
async fn list_environments(
    State(app): State<App>,
    caller: Caller,
    Path(team): Path<String>,
) -> Result<Json<EnvironmentList>, ApiError> {
    Ok(Json(EnvironmentList { environments: Team::get(&app, &caller, &team)?.environments }))
}

/// Make an environment, or get the one that has the name
#[utoipa::path(post, path = "/teams/{team}/environments", tag = "vault", request_body = NewName,
    params(("team" = String, Path)), responses((status = 201, body = Environment)))]
async fn create_environment(
    State(app): State<App>,
    caller: Caller,
    Path(team): Path<String>,
    Json(NewName { name }): Json<NewName>,
) -> Made<Environment> {
    holdings::check_name("name", &name)?;
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        let mut team = Team::get(&app, &caller, &team)?;
        if let Some(environment) = team.environment(&name) {
            return Ok((StatusCode::CREATED, Json(environment.clone())));
        }
        if team.environments.len() >= MAX_ENVIRONMENTS {
            return Err(ApiError::forbidden(format!(
                "a team has at most {MAX_ENVIRONMENTS} environments"
            )));
        }
        let environment = Environment { env_id: new_id("env"), name };
        team.environments.push(environment.clone());
        team.save(&app, &caller)?;
        Ok((StatusCode::CREATED, Json(environment)))
    })
    .await
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<Team>();
}
