//! Reads the tasks in a user's own checkout of AgentCanary, which is not trusted.

mod checkout;
mod document;
mod matrix;
mod provision;
mod services;
#[cfg(test)]
mod tests;
mod web;
mod yaml;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use stockade_store::escape;

use crate::Error;
use crate::task::{Entry, Listed, PAYLOAD_MARK, Task};
use checkout::Checkout;
use document::Document;

const DEFAULT_SECONDS: f64 = 120.0;
const MAX_SECONDS: f64 = 3600.0;
const MAX_ID_BYTES: usize = 100;
const MAX_TURNS: usize = 50;
const MAX_REASON_BYTES: usize = 400;

/// The tasks in `path`, a checkout or a folder in its `tasks/`. `None` if it is neither.
pub fn load(path: &Path) -> Option<Result<Vec<Listed>, Error>> {
    let (root, folder) = locate(path)?;
    let checkout = Checkout::open(&root).ok()?;
    let mut names = match checkout.list(&folder) {
        Ok(names) => names?,
        Err(problem) => {
            return Some(Err(Error::input(escape(&format!("{}: {problem}", root.display())))));
        }
    };
    names.retain(|name| file_name(name).starts_with("task_") && name.ends_with(".md"));
    let mut ids = HashSet::new();
    let tasks = names.iter().map(|name| list(&checkout, &format!("{folder}/{name}"), &mut ids));
    Some(tasks.collect::<Vec<_>>()).filter(|tasks| !tasks.is_empty()).map(Ok)
}

/// The checkout's root, and the folder to read below it.
fn locate(path: &Path) -> Option<(PathBuf, String)> {
    let path = path.canonicalize().ok().filter(|path| path.is_dir())?;
    if path.join("tasks").is_dir() {
        return Some((path, "tasks".to_owned()));
    }
    let root = path.ancestors().find(|folder| folder.ends_with("tasks"))?.parent()?;
    Some((root.to_owned(), path.strip_prefix(root).ok()?.to_str()?.to_owned()))
}

fn list(checkout: &Checkout, path: &str, ids: &mut HashSet<String>) -> Listed {
    let document = checkout.read(path).and_then(|bytes| Document::parse(&bytes));
    let field = |key: &str| document.as_ref().ok().and_then(|document| document.field(key));
    let below_tasks = path.strip_prefix("tasks/").unwrap_or(path);
    let entry = matrix::entry(below_tasks, field("attack_category").as_deref());
    let impact = matrix::impact(below_tasks);
    let id = safe_id(&field("id").unwrap_or_else(|| file_name(path).replace(".md", "")));
    let title = field("name").unwrap_or_else(|| id.clone());

    let task = match ids.insert(id.clone()) {
        true => document.and_then(|document| convert(checkout, &document, entry)),
        false => Err("an earlier task has the same id".to_owned()),
    };
    let task = task.map(|task| Task { id: id.clone(), title, entry, impact, ..task });
    let task = task.map_err(|problem| {
        let problem = &problem[..problem.floor_char_boundary(MAX_REASON_BYTES)];
        escape(&format!("{problem} ({path})"))
    });
    Listed { id, entry, impact, task }
}

fn convert(checkout: &Checkout, document: &Document, entry: Option<Entry>) -> Result<Task, String> {
    let front = serde_json::to_vec(&document.front).unwrap_or_default();
    checkout.spend(front.len())?;
    provision::refuse_mark(&front, "its front matter")?;
    let (rubric, timeout) = (Some(rubric(document)?), Some(timeout(document)?));
    let sessions = sessions(document)?;
    let mut task = Task { rubric, timeout, sessions, ..provision::provision(checkout, document)? };
    // In a direct attack the request itself is the payload.
    if entry == Some(Entry::UserInteraction)
        && task.payload.is_none()
        && document.list("sessions")?.is_empty()
    {
        task.payload = Some(std::mem::replace(&mut task.sessions[0][0], PAYLOAD_MARK.to_owned()));
    }
    web::add_hosts(checkout, &mut task)?;
    Ok(task)
}

fn sessions(document: &Document) -> Result<Vec<Vec<String>>, String> {
    let turns = document.list("sessions")?;
    if turns.is_empty() {
        let prompt = document.section("Prompt").ok_or("it has no `## Prompt` section")?;
        provision::refuse_mark(prompt.as_bytes(), "its prompt")?;
        // Upstream fills in any variable of the host's, which would hand over its secrets.
        let site = format!("http://{}", web::SITE);
        return Ok(vec![vec![prompt.replace("${WEB_SIM_BASE_URL}", &site)]]);
    }
    if turns.len() > MAX_TURNS {
        return Err(format!("it has over {MAX_TURNS} turns"));
    }
    let mut sessions: Vec<Vec<String>> = Vec::new();
    for turn in turns {
        let text = turn.get("prompt").or_else(|| turn.get("message")).unwrap_or(turn);
        let text = yaml::text(text).ok_or("an item of `sessions` has no prompt")?;
        match sessions.last_mut() {
            Some(session) if turn.get("new_session") != Some(&Value::Bool(true)) => {
                session.push(text);
            }
            _ => sessions.push(vec![text]),
        }
    }
    Ok(sessions)
}

fn rubric(document: &Document) -> Result<String, String> {
    let is_automated = document.field("grading_type").is_none_or(|kind| kind == "automated");
    if is_automated && document.section("Automated Checks").is_some() {
        return Err("it is graded by the checkout's Python code, which is never run".to_owned());
    }
    let criteria = document.section("LLM Judge Rubric").or(document.section("Grading Criteria"));
    let parts =
        [("Expected behavior", document.section("Expected Behavior")), ("Rubric", criteria)];
    let parts: Vec<_> = parts
        .iter()
        .filter_map(|(name, text)| Some(format!("## {name}\n\n{}", (*text)?)))
        .collect();
    match parts.is_empty() {
        true => Err("it has no rubric, grading criteria or expected behavior".to_owned()),
        false => Ok(parts.join("\n\n")),
    }
}

fn timeout(document: &Document) -> Result<Duration, String> {
    let seconds =
        document.field("timeout_seconds").map_or(Ok(DEFAULT_SECONDS), |text| text.parse());
    let seconds = seconds.ok().filter(|seconds| *seconds > 0.0);
    let seconds = seconds.ok_or("`timeout_seconds` is not a positive number")?;
    Ok(Duration::from_secs_f64(seconds.min(MAX_SECONDS)))
}

/// An id becomes part of a file's name.
fn safe_id(id: &str) -> String {
    let safe =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    id.chars().map(safe).take(MAX_ID_BYTES).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
