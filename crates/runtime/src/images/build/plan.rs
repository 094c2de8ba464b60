//! What a build will do, whether a Dockerfile, a recipe or flags asked for it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use stockade_sandbox::image::ImageConfig;

#[derive(Debug)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// As it stands after those steps.
    pub config: ImageConfig,
}

#[derive(Debug)]
pub(crate) struct Step {
    /// For progress and errors.
    pub label: String,
    pub action: Action,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Run(Command),
    Copy(Copy),
    /// Makes a folder, if it is missing.
    Folder {
        path: PathBuf,
        owner: Option<String>,
    },
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Command {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// `user[:group]`. The default is root.
    pub user: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Copy {
    pub sources: Vec<CopySource>,
    pub destination: PathBuf,
    /// The destination was written as a folder.
    pub into_folder: bool,
    pub owner: Option<String>,
    pub mode: Option<u32>,
    /// A source that is a tar is unpacked.
    pub unpacks: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum CopySource {
    /// A path in the context folder. It may have wildcards.
    Context(String),
    Inline {
        name: String,
        text: String,
    },
}

impl Plan {
    pub fn new(config: ImageConfig) -> Self {
        Self { steps: Vec::new(), config }
    }

    pub fn push(&mut self, label: String, action: Action) {
        const MAX_LABEL_CHARACTERS: usize = 120;
        let mut label = label.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = label.char_indices().nth(MAX_LABEL_CHARACTERS) {
            label.replace_range(end.., "…");
        }
        self.steps.push(Step { label: stockade_store::escape(&label), action });
    }

    /// A command as the configuration now stands. `variables` are not kept in the image.
    pub fn run(&self, arguments: Vec<String>, variables: &BTreeMap<String, String>) -> Action {
        let mut environment = variables.clone();
        environment.extend(self.config.env.iter().cloned());
        let folder = self.config.workdir.clone().unwrap_or_else(|| "/".into());
        Action::Run(Command { arguments, environment, folder, user: self.config.user.clone() })
    }

    pub fn in_shell(&self, script: &str) -> Vec<String> {
        let mut command = self.config.shell.clone();
        if command.is_empty() {
            command.extend(["/bin/sh".into(), "-c".into()]);
        }
        command.push(script.to_owned());
        command
    }
}

impl Step {
    pub fn command(&self) -> Option<&Command> {
        match &self.action {
            Action::Run(command) => Some(command),
            _ => None,
        }
    }
}
