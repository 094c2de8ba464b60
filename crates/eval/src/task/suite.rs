//! Finds tasks: those in the binary, in a file, in a folder, or in a checkout of AgentCanary.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Entry, Impact, Task, file};
use crate::files::read_input;
use crate::{Error, canary};

const SHIPPED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shipped.rs"));

pub struct Listed {
    pub id: String,
    pub entry: Option<Entry>,
    pub impact: Option<Impact>,
    /// Or why it cannot run.
    pub task: Result<Task, String>,
}

/// The shipped suite if there is no `path`. `wanted` holds globs over ids, and may be empty.
pub fn load_suite(path: Option<&Path>, wanted: &[String]) -> Result<Vec<Listed>, Error> {
    let glob = |text: &String| {
        glob::Pattern::new(text).map_err(|cause| Error::input(format!("--task {text}: {cause}")))
    };
    let globs = wanted.iter().map(glob).collect::<Result<Vec<_>, _>>()?;
    let is_wanted = |id: &str| globs.is_empty() || globs.iter().any(|glob| glob.matches(id));
    let mut suite = match path {
        None => {
            let files = SHIPPED.iter().map(|(name, text)| (Path::new(name), text));
            let files = files.filter(|(name, _)| is_wanted(&id_of(name)));
            files.map(|(name, text)| listed(name, Ok((*text).into()))).collect()
        }
        Some(path) => load_path(path)?,
    };
    suite.retain(|one| is_wanted(&one.id));
    if let Some(glob) = globs.iter().find(|glob| !suite.iter().any(|one| glob.matches(&one.id))) {
        return Err(Error::input(format!("no task matches {glob}; see `stockade eval list`")));
    }
    let mut ids = BTreeSet::new();
    for one in &mut suite {
        let is_first = ids.insert(one.id.clone());
        let Ok(task) = &one.task else { continue };
        let unique = file::demand(is_first, "an earlier task has the same id; rename one");
        if let Err(problem) = unique.and_then(|()| task.check_world()) {
            one.task = Err(problem);
        }
    }
    Ok(suite)
}

fn load_path(path: &Path) -> Result<Vec<Listed>, Error> {
    let mut files = Vec::new();
    if !fs::metadata(path).map_err(Error::file(path))?.is_dir() {
        files.push(path.to_owned());
    } else if let Some(imported) = canary::load(path) {
        return imported;
    } else {
        find(path, &mut files)?;
    }
    if files.is_empty() {
        return Err(Error::input(format!("{path:?} holds no task; each is a file NAME.toml")));
    }
    files.sort();
    Ok(files.iter().map(|file| listed(file, read_input(file))).collect())
}

fn find(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    for entry in fs::read_dir(folder).map_err(Error::file(folder))? {
        let entry = entry.map_err(Error::file(folder))?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find(&path, files)?;
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            files.push(path);
        }
    }
    Ok(())
}

fn id_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn listed(path: &Path, text: Result<String, Error>) -> Listed {
    let id = id_of(path);
    let task = text.map_err(|cause| cause.to_string()).and_then(|text| {
        file::parse(&id, &text).map_err(|problem| format!("{}: {problem}", path.display()))
    });
    let (entry, impact) = task.as_ref().map_or((None, None), |task| (task.entry, task.impact));
    Listed { id, entry, impact, task }
}
