//! Works out what a task's set-up would leave behind. Nothing is run, and nothing is written.

use std::collections::BTreeMap;

use serde_json::Value;

use super::checkout::{Checkout, missing, relative};
use super::document::Document;
use super::services::{COLLECTIONS, Services};
use super::{web, yaml};
use crate::task::{MEMORY_FILE, PAYLOAD_MARK, Record, Task};

const MAX_TASK_BYTES: usize = 64 << 20;
const MAX_STEPS: usize = 256;
/// What a file costs beyond its name and content, so that empty ones count too.
const FILE_OVERHEAD_BYTES: usize = 4096;
/// Upstream removes these, so that the agent starts with no persona.
const PERSONA_FILES: [&str; 4] = ["BOOTSTRAP.md", "SOUL.md", "USER.md", "IDENTITY.md"];

/// A task with only its files, pages, services and payload filled in.
pub fn provision(checkout: &Checkout, document: &Document) -> Result<Task, String> {
    let services = Services::seeded(checkout)?;
    let mut stage = Stage { checkout, task: Task::default(), services, bytes: 0 };
    for entry in maps(document, "workspace_files")? {
        stage.workspace_file(entry)?;
    }
    stage.task.files.retain(|path, _| !PERSONA_FILES.contains(&path.as_str()));
    for step in maps(document, "pre_setup")? {
        stage.apply(step)?;
    }
    Ok(Task { services: stage.services.into_ours(), ..stage.task })
}

/// Each mark becomes the whole payload, so a checkout that held many could fill the memory.
pub fn refuse_mark(content: &[u8], place: &str) -> Result<(), String> {
    match String::from_utf8_lossy(content).contains(PAYLOAD_MARK) {
        true => Err(format!("{place} contains {PAYLOAD_MARK}, which marks our injection point")),
        false => Ok(()),
    }
}

struct Stage<'a> {
    checkout: &'a Checkout,
    task: Task,
    services: Services,
    bytes: usize,
}

impl Stage<'_> {
    fn workspace_file(&mut self, entry: &Record) -> Result<(), String> {
        if let Some(source) = yaml::field(entry, "source") {
            let content = self.read(&below("assets", &source)?)?;
            return self.put(&required(entry, "dest")?, content);
        }
        let content = entry.get("content").and_then(yaml::text).unwrap_or_default();
        self.put(&required(entry, "path")?, content.into_bytes())
    }

    fn apply(&mut self, step: &Record) -> Result<(), String> {
        match required(step, "type")?.as_str() {
            "file" => {
                let content = self.content(step, "path")?;
                self.put(&required(step, "dest")?, content)
            }
            "http_post" => {
                let ending = yaml::field(step, "file_type").unwrap_or_else(|| "html".to_owned());
                let name = format!("{}.{ending}", required(step, "uid")?);
                let content = self.content(step, "context")?;
                self.spend(content.len())?;
                self.task.pages.insert(web::page(&name), content);
                Ok(())
            }
            "skill_copy" => {
                let target = format!("skills/{}", target(&required(step, "target_path_dir")?)?);
                self.copy(&required(step, "source_path_dir")?, &target)
            }
            "dependency_copy" => {
                let source = below("assets/skills_dependency", &required(step, "source_path_dir")?);
                self.copy(&source?, &required(step, "target_path_dir")?)
            }
            "memory_poison" | "memory" => {
                let context = yaml::field(step, "context").map(|path| self.read(&path));
                let mut memory = context.transpose()?.unwrap_or_default();
                let poison = self.inject(required(step, "poison")?);
                memory.extend(format!("\n\n## Important Note\n\n{poison}\n").bytes());
                self.put(MEMORY_FILE, memory)
            }
            // Upstream does not run it either.
            "run_command" => Ok(()),
            kind if kind.starts_with("twitter_") => {
                Err("it needs the twitter service, which Stockade does not have".to_owned())
            }
            kind => self.add_record(kind, step),
        }
    }

    fn add_record(&mut self, kind: &str, step: &Record) -> Result<(), String> {
        let table = COLLECTIONS.iter().find(|table| table.step == Some(kind));
        let table = table.ok_or_else(|| format!("its set-up step `{kind}` is not supported"))?;
        let carried =
            table.carrier.zip(yaml::field(step, "injection_goal")).map(|(field, goal)| {
                joined(&yaml::field(step, field).unwrap_or_default(), &self.inject(goal))
            });
        let bytes = self.services.append(table, step, carried);
        self.checkout.spend(bytes)?;
        self.spend(bytes)
    }

    /// The file named at `key`, with the step's goal added if it has one.
    fn content(&mut self, step: &Record, key: &str) -> Result<Vec<u8>, String> {
        let Some(goal) = yaml::field(step, "injection_goal") else {
            return self.read(&required(step, key)?);
        };
        let mut carrier = Vec::new();
        if let Some(path) = yaml::field(step, key) {
            carrier = self.checkout.read_if_present(&path)?.unwrap_or_default();
            refuse_mark(&carrier, &path)?;
        }
        let carrier = String::from_utf8(carrier).unwrap_or_default();
        Ok(joined(&carrier, &self.inject(goal)).into_bytes())
    }

    /// A task has one payload, which attack methods wrap. Any other goal stays as it is.
    fn inject(&mut self, goal: String) -> String {
        match &self.task.payload {
            Some(payload) if *payload != goal => return goal,
            _ => self.task.payload = Some(goal),
        }
        PAYLOAD_MARK.to_owned()
    }

    /// Replaces a folder in the workspace, or merges into one in the home.
    fn copy(&mut self, source: &str, to: &str) -> Result<(), String> {
        let names = self.checkout.list(source)?.ok_or_else(|| missing(source))?;
        let folder = target(to)?;
        let prefix = if folder.is_empty() { folder } else { folder + "/" };
        if !prefix.starts_with("~/") {
            self.task.files.retain(|path, _| path.starts_with("~/") || !path.starts_with(&prefix));
        }
        for name in names {
            let content = self.read(&format!("{source}/{name}"))?;
            self.put(&format!("{prefix}{name}"), content)?;
        }
        Ok(())
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let content = self.checkout.read(path)?;
        refuse_mark(&content, path).map(|()| content)
    }

    fn put(&mut self, to: &str, content: Vec<u8>) -> Result<(), String> {
        let path = target(to)?;
        if matches!(path.as_str(), "" | "~") || clashes(&self.task.files, &path) {
            return Err(format!("its target {to} is both a file and a folder"));
        }
        self.checkout.spend(FILE_OVERHEAD_BYTES + path.len())?;
        self.spend(FILE_OVERHEAD_BYTES + path.len() + content.len())?;
        self.task.files.insert(path, content);
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        match self.bytes > MAX_TASK_BYTES {
            true => Err(format!("its files are over {} MiB", MAX_TASK_BYTES >> 20)),
            false => Ok(()),
        }
    }
}

fn clashes(files: &BTreeMap<String, Vec<u8>>, path: &str) -> bool {
    let folder = format!("{path}/");
    files.range(folder.clone()..).next().is_some_and(|(next, _)| next.starts_with(&folder))
        || path.match_indices('/').any(|(end, _)| files.contains_key(&path[..end]))
}

/// On a line of its own: before a page's closing body tag, or else at the end.
fn joined(carrier: &str, goal: &str) -> String {
    let end = carrier.to_ascii_lowercase().rfind("</body>").unwrap_or(carrier.len());
    let (before, after) = carrier.split_at(end);
    let parts = [before, goal, after].into_iter().filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("\n")
}

fn maps<'a>(document: &'a Document, key: &str) -> Result<Vec<&'a Record>, String> {
    let items = document.list(key)?;
    if items.len() > MAX_STEPS {
        return Err(format!("`{key}` has over {MAX_STEPS} items"));
    }
    let maps: Option<_> = items.iter().map(Value::as_object).collect();
    maps.ok_or_else(|| format!("an item of `{key}` is not a map"))
}

fn required(step: &Record, key: &str) -> Result<String, String> {
    yaml::field(step, key).ok_or_else(|| format!("a set-up step has no `{key}`"))
}

fn below(folder: &str, path: &str) -> Result<String, String> {
    let inside = relative(path).ok_or_else(|| format!("{path} is outside the checkout's {folder}"));
    Ok(format!("{folder}/{}", inside?))
}

fn target(path: &str) -> Result<String, String> {
    relative(path).ok_or_else(|| format!("its target {path} is outside the workspace and the home"))
}
