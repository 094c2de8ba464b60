//! All that a policy is compiled from, in a form that can be stored.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_gateway::Commons;
use stockade_policy::{Draft, Flags, Groups, Policy, PolicyError};

use crate::RuntimeError;

/// A compiled policy, with the contents of the files that it names.
pub struct LoadedPolicy {
    pub policy: Policy,
    pub groups: Groups,
    pub file: Option<std::path::PathBuf>,
    pub extra_roots_pem: Vec<u8>,
    /// Sandboxes that are launched with clones of one share their rates.
    pub commons: Commons,
    pub(crate) source: PolicySource,
}

/// Snapshots hold it, so its fields are a stored format. It may hold the values of variables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PolicySource {
    pub file: Option<Text>,
    /// The user's groups.
    pub config: Option<Text>,
    pub extra_roots_pem: String,
    /// The contents of the files in `guardian.rules`.
    #[serde(default)]
    pub rule_files: Vec<String>,
    pub flags: Flags,
    /// Where relative paths in flags start.
    pub folder: OsString,
    pub user_home: Option<OsString>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Text {
    pub path: OsString,
    pub text: String,
    /// Never stored, as an engagement's agent has no snapshot.
    #[serde(skip)]
    pub part: Part,
}

/// What a text is read as.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Part {
    #[default]
    Policy,
    Engagement,
    /// The policy of the engagement's agent at this position.
    Agent(usize),
}

impl Text {
    /// Reads TOML, or JSON if the text starts with `{`.
    pub fn draft(&self) -> Result<Draft, PolicyError> {
        let is_json = self.text.trim_start_matches('\u{feff}').trim_start().starts_with('{');
        let (text, path) = (&*self.text, Path::new(&self.path));
        match self.part {
            Part::Policy if is_json => Draft::from_json(text, path),
            Part::Policy => Draft::from_toml(text, path),
            Part::Engagement => Draft::from_engagement(text, path, is_json, None),
            Part::Agent(position) => Draft::from_engagement(text, path, is_json, Some(position)),
        }
    }
}

impl PolicySource {
    /// Reads no file.
    pub fn compile(self) -> Result<LoadedPolicy, PolicyError> {
        let mut draft = self.file.as_ref().map(Text::draft).transpose()?.unwrap_or_default();
        draft.supply_rule_files(&self.rule_files);
        draft.apply_flags(&self.flags, self.folder.as_ref())?;
        if let Some(home) = &self.user_home {
            draft.expand_home(home.as_ref());
        }
        let groups =
            self.config.as_ref().map(|file| Groups::from_toml(&file.text, file.path.as_ref()));
        let groups = groups.transpose()?.unwrap_or_default();
        Ok(LoadedPolicy {
            policy: draft.compile(&groups)?,
            groups,
            file: self.file.as_ref().map(|file| file.path.clone().into()),
            extra_roots_pem: self.extra_roots_pem.clone().into(),
            commons: Commons::default(),
            source: self,
        })
    }
}

impl LoadedPolicy {
    pub(crate) fn withdraw(&mut self, patterns: &[String]) -> Result<(), RuntimeError> {
        self.policy = withdrawn(&self.policy, patterns, &self.groups)?;
        Ok(())
    }
}

/// The source is left out, for the values that it may hold.
impl std::fmt::Debug for LoadedPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.policy.fmt(f)
    }
}

/// With all of the patterns denied, or an error if one is wrong.
pub(crate) fn withdrawn(
    policy: &Policy,
    patterns: &[String],
    groups: &Groups,
) -> Result<Policy, RuntimeError> {
    let narrow = |policy: Policy, pattern: &String| policy.withdraw(pattern, groups);
    patterns.iter().try_fold(policy.clone(), narrow).map_err(RuntimeError::part)
}
