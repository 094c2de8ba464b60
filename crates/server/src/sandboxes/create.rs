//! From a create request to a sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stockade_policy::Flags;
use stockade_runtime::{Launch, Run};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::idempotency::{Attempt, Claim};
use super::{Info, Lifecycle, Naming, Served, Terms};
use crate::extract::Json;
use crate::translate::{PolicyRequest, Translation, translate};
use crate::{ApiError, App, Caller, blocking, jobs, shares};

const MAX_METADATA_BYTES: usize = 16 << 10;
/// It is held, to be echoed, for as long as the sandbox lives.
const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
struct CreateRequest {
    /// Default: `base`.
    template: Option<String>,
    /// In seconds. Default: 300.
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    lifecycle: Option<Lifecycle>,
    /// A key is needed for every route, whatever this says.
    secure: Option<bool>,
    #[serde(flatten)]
    policy: PolicyRequest,
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: Map<String, Value>,
}

/// All that is needed to launch one kind of sandbox.
#[derive(Clone)]
pub(super) struct Recipe {
    pub translation: Arc<Translation>,
    pub is_operators: bool,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create))
}

/// Create a sandbox
#[utoipa::path(post, path = "/sandboxes", tag = "sandboxes", request_body = CreateRequest,
    params(("Idempotency-Key" = Option<String>, Header,
        description = "For a day, the same request with this key gives the same sandbox")),
    responses((status = CREATED, body = Info)))]
async fn create(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Json(request): Json<CreateRequest>,
) -> Result<(StatusCode, Json<Info>), ApiError> {
    let written = json!(request).to_string();
    request.check(written.len())?;
    let claim = match Claim::attempt(&app, &caller, &headers, &written)? {
        Attempt::Repeated(id) => {
            return Ok((StatusCode::CREATED, Json(app.sandbox_info(&caller, &id)?)));
        }
        Attempt::First(claim) => claim,
    };
    // A task of its own, so that a client that gave up finds the sandbox when it asks again.
    let created = shares::detach(async move {
        let served = start(&app, &caller, request).await?;
        if let Some(claim) = claim {
            claim.settle(&served.id).await;
        }
        Ok((StatusCode::CREATED, Json(served.info())))
    });
    created.await?
}

async fn start(
    app: &App,
    caller: &Caller,
    request: CreateRequest,
) -> Result<Arc<Served>, ApiError> {
    let prepare = {
        let (app, caller) = (app.clone(), caller.clone());
        move || {
            let template = request.template.as_deref().filter(|name| !name.is_empty());
            let translation = translate(&app, &caller, template, &request.policy)?;
            Ok((request.terms(&app, &translation), Arc::new(translation)))
        }
    };
    let (terms, translation) = blocking(prepare).await?;
    let recipe = Recipe { translation: translation.clone(), is_operators: caller.is_operator };
    let launch = {
        let app = app.clone();
        move |id: &str| app.pool.take(&app, &recipe).map_or_else(|| recipe.launch(&app, id), Ok)
    };
    let served = app.adopt(caller, Naming::New, terms, launch).await?;
    furnish(app, &served, &translation).await.inspect_err(|_| served.handle.kill())?;
    Ok(served)
}

/// What is done inside a new sandbox before its owner hears of it.
async fn furnish(
    app: &App,
    served: &Arc<Served>,
    translation: &Translation,
) -> Result<(), ApiError> {
    served.handle.admit_variables(&served.terms.envs)?;
    crate::volumes::attach(app, served, &translation.volumes).await?;
    if let Some(line) = &translation.start_command {
        jobs::start_in_background(served, line).await?;
    }
    Ok(())
}

impl CreateRequest {
    fn check(&self, bytes: usize) -> Result<(), ApiError> {
        if let Some((name, _)) = self.unknown.iter().find(|(_, value)| !value.is_null()) {
            return Err(ApiError::unprocessable(format!(
                "the field {name:?} is unknown, so it could not be honoured. /openapi.json lists the fields"
            )));
        }
        let metadata = self.metadata.iter().flatten();
        if metadata.map(|(key, value)| key.len() + value.len() + 1).sum::<usize>()
            > MAX_METADATA_BYTES
        {
            let most = MAX_METADATA_BYTES >> 10;
            return Err(ApiError::unprocessable(format!("`metadata` is larger than {most} KiB")));
        }
        match bytes > MAX_REQUEST_BYTES {
            true => Err(ApiError::too_large("a create request is at most 1 MiB")),
            false => Ok(()),
        }
    }

    fn terms(self, app: &App, translation: &Translation) -> Terms {
        let usual = Terms::default();
        let mut echoed: Map<_, _> = serde_json::from_value(json!(self.policy)).unwrap_or_default();
        echoed.retain(|_, value| !value.is_null());
        let timeout = self.timeout.filter(|seconds| *seconds > 0).map(u64::from);
        Terms {
            template: self.template.filter(|name| !name.is_empty()).unwrap_or(usual.template),
            timeout: timeout.map_or(usual.timeout.min(app.quotas.lifetime), Duration::from_secs),
            metadata: self.metadata.unwrap_or_default(),
            lifecycle: self.lifecycle.unwrap_or_default(),
            envs: translation.envs.clone(),
            allow_public_traffic: translation.allow_public_traffic,
            warnings: translation.warnings.clone(),
            echoed,
        }
    }
}

impl Recipe {
    /// It blocks.
    pub fn launch(&self, app: &App, id: &str) -> Result<Run, ApiError> {
        let settings = &self.translation.document["sandbox"];
        let shares_nothing = settings["workspace"].is_null();
        let flags = Flags {
            name: Some(id.into()),
            workspace_mode: shares_nothing.then(|| "none".into()),
            ..Flags::default()
        };
        let launch = Launch {
            home: &app.home,
            policy: self.translation.load(&app.home, &flags)?,
            command: &[],
            current_folder: "/".as_ref(),
            host_variable: &|name| std::env::var_os(name).filter(|_| self.is_operators),
        };
        Ok(launch.start()?)
    }
}
