//! The routes that build, list and delete templates.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::spec::BuildRequest;
use super::{BuildStatus, Template, build, log};
use crate::extract::{Json, Path};
use crate::holdings::{self, Held};
use crate::replies::{Deleted, Made};
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking, new_id};

#[derive(Serialize, ToSchema)]
struct TemplateInfo {
    template_id: String,
    alias: String,
    build_id: String,
    status: BuildStatus,
    created_at: Time,
}

#[derive(Serialize, ToSchema)]
struct BuildInfo {
    #[serde(flatten)]
    template: TemplateInfo,
    /// Every line so far.
    logs: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct TemplateList {
    templates: Vec<TemplateInfo>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_templates))
        .routes(routes!(build_template))
        .routes(routes!(get_build))
        .routes(routes!(get_template, delete_template))
        .routes(routes!(rebuild_template))
}

/// Start building a template. Once it is ready, it replaces any other of its alias
#[utoipa::path(post, path = "/templates/build", tag = "templates", request_body = BuildRequest,
    responses((status = 202, body = BuildInfo)))]
async fn build_template(
    State(app): State<App>,
    caller: Caller,
    Json(request): Json<BuildRequest>,
) -> Made<BuildInfo> {
    request.check()?;
    in_turn(app, caller, move |app, caller, _| {
        Template::check_room(app, caller, app.quotas.templates)?;
        let (id, status, created_at) = (new_id("tpl"), BuildStatus::Building, Time::now());
        let template =
            Template { id, request, build_id: String::new(), status, error: None, created_at };
        Ok((StatusCode::ACCEPTED, Json(build::start(app, caller, template)?.with_log(app))))
    })
    .await
}

/// Try a failed build again
#[utoipa::path(post, path = "/templates/{id}/rebuild", tag = "templates", params(("id" = String, Path)),
    responses((status = 202, body = BuildInfo)))]
async fn rebuild_template(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Made<BuildInfo> {
    in_turn(app, caller, move |app, caller, _| {
        let template = Template::get(app, caller, &id)?;
        if template.status != BuildStatus::Failed {
            return Err(ApiError::conflict("only a template whose build failed can be rebuilt"));
        }
        Ok((StatusCode::ACCEPTED, Json(build::start(app, caller, template)?.with_log(app))))
    })
    .await
}

/// Follow a build
#[utoipa::path(get, path = "/templates/builds/{id}", tag = "templates", params(("id" = String, Path)),
    responses((status = 200, body = BuildInfo)))]
async fn get_build(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<BuildInfo>, ApiError> {
    in_turn(app, caller, move |app, _, all| {
        let template = all.into_iter().find(|template| template.build_id == id);
        let template =
            template.ok_or_else(|| ApiError::not_found(format!("you have no build {id:?}")))?;
        Ok(Json(template.with_log(app)))
    })
    .await
}

/// List your templates
#[utoipa::path(get, path = "/templates", tag = "templates", responses((status = 200, body = TemplateList)))]
async fn list_templates(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<TemplateList>, ApiError> {
    let templates = in_turn(app, caller, |_, _, all| Ok(all)).await?;
    Ok(Json(TemplateList { templates: templates.into_iter().map(Template::shown).collect() }))
}

/// Describe a template, by id or alias
#[utoipa::path(get, path = "/templates/{id}", tag = "templates", params(("id" = String, Path)),
    responses((status = 200, body = TemplateInfo)))]
async fn get_template(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TemplateInfo>, ApiError> {
    in_turn(app, caller, move |app, caller, _| {
        Ok(Json(Template::named(app, caller, &id)?.ok_or_else(|| Template::missing(&id))?.shown()))
    })
    .await
}

/// Delete a template. Its sandboxes and their snapshots carry on
#[utoipa::path(delete, path = "/templates/{id}", tag = "templates", params(("id" = String, Path)),
    responses((status = 200, body = Deleted)))]
async fn delete_template(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    in_turn(app, caller, move |app, caller, _| {
        let template = Template::named(app, caller, &id)?.ok_or_else(|| Template::missing(&id))?;
        if template.status == BuildStatus::Building {
            return Err(ApiError::conflict("it is being built; delete it once that has ended"));
        }
        template.delete(app, caller)?;
        Ok(Json(Deleted { deleted: true }))
    })
    .await
}

/// `work` gets the caller's templates. A build whose server has died is marked as failed first.
async fn in_turn<T: Send + 'static>(
    app: App,
    caller: Caller,
    work: impl FnOnce(&App, &Caller, Vec<Template>) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    blocking(move || {
        let _turn = holdings::turn(&app, &caller)?;
        let mut all = Template::all(&app, &caller)?;
        for template in all.iter_mut().filter(|it| it.status == BuildStatus::Building) {
            if !log::is_being_written(&app, &template.id) {
                template.status = BuildStatus::Failed;
                template.error = Some("the server stopped during the build; rebuild it".into());
                template.save(&app, &caller)?;
            }
        }
        work(&app, &caller, all)
    })
    .await
}

impl Template {
    fn shown(self) -> TemplateInfo {
        let Self { id, request, build_id, status, created_at, .. } = self;
        TemplateInfo { template_id: id, alias: request.alias, build_id, status, created_at }
    }

    fn with_log(mut self, app: &App) -> BuildInfo {
        let mut logs = log::lines(app, &self.id);
        logs.extend(self.error.take());
        BuildInfo { template: self.shown(), logs }
    }
}
