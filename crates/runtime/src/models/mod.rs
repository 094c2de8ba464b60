//! Finds, fetches and loads models. One is named by a short name, a hub name or a folder.

mod download;
mod hub;
pub(crate) mod redaction;
pub(crate) mod screening;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

pub use download::{Progress, install};
use stockade_gateway::fetch::FetchError;
use stockade_guard::detect::NameFinder;
use stockade_guard::model::{self, Classifier, ModelError, NameModel, Tagger};
use stockade_sandbox::locks::locked;
use stockade_store::Home;

pub const NAMES: &str = "names";
pub const SHORT_NAMES: [(&str, &str); 3] = [
    (NAMES, "dslim/bert-base-NER"),
    ("toxicity", "unitary/toxic-bert"),
    ("injection", "protectai/deberta-v3-base-prompt-injection-v2"),
];

#[derive(Debug, thiserror::Error)]
pub enum ModelsError {
    #[error(
        "{0:?} names no model. Give OWNER/NAME as on huggingface.co, a folder that starts with / or \
         ./, or one of: {names}",
        names = SHORT_NAMES.map(|(name, _)| name).join(", ")
    )]
    Name(String),
    #[error(
        "the model {0} is not installed. Run `stockade setup models {0}`, or name a folder that holds it"
    )]
    Missing(String),
    #[error("the model {name} cannot be installed: {reason}")]
    Hub { name: String, reason: String },
    #[error(
        "{0}. To use another hub, set HF_ENDPOINT. A folder that holds the model works with no download"
    )]
    Fetch(#[from] FetchError),
    #[error("could not write {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Model(#[from] ModelError),
}

/// The model for names in prose. With no `choice`, it is the default one, if that is installed.
pub fn names(
    home: &Home,
    choice: Option<&str>,
) -> Result<Option<Arc<dyn NameFinder>>, ModelsError> {
    /// Sandboxes of one process share the weights.
    static LOADED: Mutex<Vec<(PathBuf, Weak<Tagger>)>> = Mutex::new(Vec::new());
    let folder = match folder(home, choice.unwrap_or(NAMES)) {
        Err(ModelsError::Missing(_)) if choice.is_none() => return Ok(None),
        other => other?,
    };
    let mut loaded = locked(&LOADED);
    loaded.retain(|(_, tagger)| tagger.strong_count() > 0);
    let shared =
        loaded.iter().find(|(path, _)| *path == folder).and_then(|(_, tagger)| tagger.upgrade());
    let tagger = match shared {
        Some(tagger) => tagger,
        None => {
            let tagger = Arc::new(Tagger::load(&folder)?);
            loaded.push((folder, Arc::downgrade(&tagger)));
            tagger
        }
    };
    Ok(Some(Arc::new(NameModel::new(tagger))))
}

pub fn classifier(home: &Home, choice: &str) -> Result<Classifier, ModelsError> {
    Ok(Classifier::load(&folder(home, choice)?)?)
}

/// Whether `choice` is a path. A bare `a/b` never is, so that a workspace cannot stand in for a model.
pub fn is_folder(choice: &str) -> bool {
    choice.starts_with(['/', '.'])
}

/// Where the files of a model are.
pub fn folder(home: &Home, choice: &str) -> Result<PathBuf, ModelsError> {
    if is_folder(choice) {
        return Ok(choice.into());
    }
    let folder = HubName::parse(choice)?.folder(home);
    model::is_complete(&folder).then_some(folder).ok_or_else(|| ModelsError::Missing(choice.into()))
}

/// `OWNER/NAME`, safe to put in a path and a URL.
pub struct HubName(String);

impl HubName {
    /// Takes a short name too.
    pub fn parse(choice: &str) -> Result<Self, ModelsError> {
        const MAX_PART_BYTES: usize = 96;
        let short = SHORT_NAMES.iter().find(|(short, _)| *short == choice);
        let name = short.map_or(choice, |(_, name)| name);
        let is_part = |part: &str| {
            part.len() <= MAX_PART_BYTES
                && part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        match name.split_once('/') {
            Some((owner, model)) if is_part(owner) && is_part(model) => Ok(Self(name.into())),
            _ => Err(ModelsError::Name(choice.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn folder(&self, home: &Home) -> PathBuf {
        home.state_dir().join("models").join(&self.0)
    }

    fn refusal(&self, reason: impl ToString) -> ModelsError {
        ModelsError::Hub { name: self.0.clone(), reason: reason.to_string() }
    }
}

impl ModelsError {
    fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}
