//! All that a policy is compiled from, in a form that can be stored.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_gateway::Commons;
use stockade_policy::{Draft, Flags, Groups, Policy, PolicyError};

use crate::RuntimeError;
use crate::packages::Packages;
use crate::policy_files::LoadError;

/// A compiled policy, with the contents of the files that it names.
pub struct LoadedPolicy {
    pub policy: Policy,
    pub groups: Groups,
    pub file: Option<PathBuf>,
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
    /// What `@packages` stood for at the launch, if the policy names it.
    #[serde(default)]
    pub packages: Option<Packages>,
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
        let (draft, groups) = self.parse()?;
        self.finish(&draft, groups)
    }

    /// Also reads the settings of this user's package managers, if the policy names `@packages`.
    pub fn compile_here(mut self) -> Result<LoadedPolicy, LoadError> {
        let (draft, groups) = self.parse()?;
        if draft.names_packages(&groups) {
            self.packages = Some(Packages::find(draft.sandbox(), self.folder.as_ref())?);
        }
        let is_engaged = self.file.as_ref().is_some_and(|file| !matches!(file.part, Part::Policy));
        let loaded = self.finish(&draft, groups)?;
        if is_engaged && loaded.policy.network.learns() {
            return Err(LoadError::CannotLearn);
        }
        Ok(loaded)
    }

    fn parse(&self) -> Result<(Draft, Groups), PolicyError> {
        let mut draft = self.file.as_ref().map(Text::draft).transpose()?.unwrap_or_default();
        draft.supply_rule_files(&self.rule_files);
        draft.apply_flags(&self.flags, self.folder.as_ref())?;
        if let Some(home) = &self.user_home {
            draft.expand_home(home.as_ref());
        }
        let groups =
            self.config.as_ref().map(|file| Groups::from_toml(&file.text, file.path.as_ref()));
        Ok((draft, groups.transpose()?.unwrap_or_default()))
    }

    fn finish(self, draft: &Draft, mut groups: Groups) -> Result<LoadedPolicy, PolicyError> {
        if let Some(packages) = &self.packages {
            groups.set_registries(packages.registries.clone());
        }
        let mut policy = draft.compile(&groups)?;
        policy.warnings.extend(self.packages.iter().flat_map(|found| found.warnings.clone()));
        Ok(LoadedPolicy {
            policy,
            groups,
            file: self.file.as_ref().map(|file| file.path.clone().into()),
            extra_roots_pem: self.extra_roots_pem.clone().into(),
            commons: Commons::default(),
            source: self,
        })
    }
}

impl LoadedPolicy {
    /// What points the guest's package managers at `@packages`, if that is allowed.
    pub(crate) fn packages(&self) -> Option<&Packages> {
        self.source.packages.as_ref().filter(|_| self.policy.network.allows_packages())
    }

    /// Its own file, and those with its rules and its roots of trust.
    pub(crate) fn files(&self) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::from_iter(self.file.clone());
        if let Some(Ok(draft)) = self.source.file.as_ref().map(Text::draft) {
            files.extend(draft.named_files().into_iter().chain(draft.rule_files().to_vec()));
        }
        files
    }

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
