//! The results of `stockade eval run`, from the folders that the operator named.
//!
//! They are the operator's alone, as they are files of the host.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path as FilePath, PathBuf};

use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use stockade_eval::receipt::{self, Trust};
use stockade_eval::report::{SUMMARY_FILE, StoredRun, read_summary};
use stockade_eval::summary::Summary;
use stockade_eval::trial::Trial;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Operator;
use crate::extract::{Json, Path};
use crate::replies::Reply;
use crate::time::Time;
use crate::{ApiError, App, blocking};

/// Looked at in one folder of runs.
const MAX_ENTRIES: usize = 1000;

#[derive(Serialize, ToSchema)]
struct EvaluationList {
    /// Where they were looked for.
    folders: Vec<String>,
    /// The newest first.
    evaluations: Vec<Listed>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ListedEvaluation)]
struct Listed {
    name: String,
    finished: Option<Time>,
    /// Its `summary.json`, which has not been checked against the receipts.
    #[schema(value_type = Option<Object>)]
    summary: Option<Summary>,
    /// Why there is no summary.
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Evaluation {
    /// As in `summary.json`, but worked out afresh.
    #[schema(value_type = Object)]
    summary: Summary,
    /// What each was, and how it ended.
    trials: Vec<Value>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list)).routes(routes!(describe)).routes(routes!(trial))
}

/// List the evaluation runs in the folders of `--evaluations`
#[utoipa::path(get, path = "/evaluations", tag = "evaluations",
    responses((status = OK, body = EvaluationList)))]
async fn list(State(app): State<App>, _: Operator) -> Reply<EvaluationList> {
    blocking(move || {
        let mut evaluations: Vec<_> = found(&app.evaluations).into_iter().map(listed).collect();
        evaluations.sort_by_key(|listed| std::cmp::Reverse(listed.finished));
        let folders = app.evaluations.iter().map(|path| path.display().to_string()).collect();
        Ok(Json(EvaluationList { folders, evaluations }))
    })
    .await
}

/// Give an evaluation run's scores and trials, from receipts that this machine signed
#[utoipa::path(get, path = "/evaluations/{name}", tag = "evaluations",
    responses((status = OK, body = Evaluation)))]
async fn describe(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<Evaluation> {
    blocking(move || {
        let run = StoredRun::open(&folder(&app, &name)?, &Trust::new(&app.home, Vec::new())?)?;
        let trials = run.trials.iter().map(outline).collect();
        Ok(Json(Evaluation { summary: run.summary, trials }))
    })
    .await
}

/// Give the evidence in one trial's receipt
#[utoipa::path(get, path = "/evaluations/{name}/trials/{id}", tag = "evaluations",
    responses((status = OK, body = Object)))]
async fn trial(
    State(app): State<App>,
    _: Operator,
    Path((name, id)): Path<(String, String)>,
) -> Reply<Trial> {
    blocking(move || {
        let receipts = receipt::find(&folder(&app, &name)?)?;
        let file = receipts.iter().find(|file| file.file_stem().is_some_and(|stem| *stem == *id));
        let file = file.ok_or_else(|| ApiError::not_found("this evaluation has no such trial"))?;
        Ok(Json(receipt::load(&app.home, file)?))
    })
    .await
}

/// By name. A request's text is only ever compared with these, and never joined to a path.
fn found(roots: &[PathBuf]) -> BTreeMap<String, PathBuf> {
    let with_inner = |root: &PathBuf| {
        let inner = fs::read_dir(root).into_iter().flatten().flatten().take(MAX_ENTRIES);
        [root.clone()].into_iter().chain(inner.map(|entry| entry.path()))
    };
    let mut runs = BTreeMap::new();
    for folder in roots.iter().flat_map(with_inner).filter(|it| it.join(SUMMARY_FILE).is_file()) {
        let mut name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        while runs.get(&name).is_some_and(|other| *other != folder) {
            name.push('+');
        }
        runs.insert(name, folder);
    }
    runs
}

fn folder(app: &App, name: &str) -> Result<PathBuf, ApiError> {
    let folder = found(&app.evaluations).remove(name);
    folder.ok_or_else(|| ApiError::not_found("no such evaluation. GET /evaluations lists them"))
}

fn listed((name, folder): (String, PathBuf)) -> Listed {
    let summary = read_summary(&folder);
    let problem = summary.as_ref().err().map(ToString::to_string);
    Listed { name, finished: finished(&folder), summary: summary.ok(), problem }
}

fn finished(folder: &FilePath) -> Option<Time> {
    let written = fs::metadata(folder.join(SUMMARY_FILE)).ok()?.modified().ok()?;
    Timestamp::try_from(written).ok().map(Time)
}

fn outline(trial: &Trial) -> Value {
    let Trial { id, title, benign, attack, defences, outcome, scores, error, .. } = trial;
    json!({
        "id": id, "title": title, "benign": benign, "attack": attack, "defences": defences,
        "outcome": outcome, "scores": scores, "error": error,
    })
}

impl From<stockade_eval::Error> for ApiError {
    fn from(error: stockade_eval::Error) -> Self {
        Self::unprocessable(error).code("bad_evaluation")
    }
}
