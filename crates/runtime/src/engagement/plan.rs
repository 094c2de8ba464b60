//! An engagement file, read once and checked. Nothing reads the file again.

use std::path::{Path, PathBuf};

use stockade_policy::{Draft, Engagement, Flags, Policy, Scope, WorkspaceMode};
use stockade_store::Home;

use crate::RuntimeError;
use crate::policy_files::{LoadError, LoadedPolicy, PolicyFile};
use crate::policy_source::Part;

pub struct Plan {
    pub settings: Engagement,
    /// The engagement's own policy, which no sandbox runs under.
    pub(super) shared: LoadedPolicy,
    /// The file's, which is the workspace unless it names another.
    pub(super) folder: PathBuf,
    draft: Draft,
}

impl Plan {
    pub fn read(home: &Home, path: &Path) -> Result<Self, RuntimeError> {
        Self::new(home, PolicyFile::read_engagement(path, None))
    }

    /// As if `text` were a file in `folder`. With none, agents have no workspace unless it names one.
    pub fn from_text(home: &Home, text: &str, folder: Option<&Path>) -> Result<Self, RuntimeError> {
        let path = folder.unwrap_or("/".as_ref()).join("engagement");
        Self::new(home, PolicyFile::read_engagement(&path, Some(text)))
    }

    pub fn policy(&self) -> &Policy {
        &self.shared.policy
    }

    pub fn scope(&self) -> &Scope {
        self.policy().scope().expect("an engagement without a scope does not compile")
    }

    /// In the order of the file.
    pub fn agent_policies(&self) -> impl Iterator<Item = Result<Policy, RuntimeError>> {
        (0..self.settings.agents.len()).map(|position| Ok(self.agent_policy(position, 1)?.policy))
    }

    pub(super) fn sandbox_name(&self, position: usize) -> String {
        format!("{}-{}", self.settings.name, self.settings.agents[position].name)
    }

    /// For that run of that agent, counting from 1.
    pub(super) fn agent_policy(
        &self,
        position: usize,
        run: u32,
    ) -> Result<LoadedPolicy, RuntimeError> {
        let mut source = self.shared.source.clone();
        source.file.iter_mut().for_each(|file| file.part = Part::Agent(position));
        source.flags.name = Some(self.sandbox_name(position));
        source.flags.env = vec![
            format!("STOCKADE_ENGAGEMENT={}", self.settings.name),
            format!("STOCKADE_AGENT={}", self.settings.agents[position].name),
            format!("STOCKADE_AGENT_RUN={run}"),
        ];
        let mut loaded = source.compile().map_err(invalid)?;
        let sandbox = &mut loaded.policy.sandbox;
        if self.folder.parent().is_none() && sandbox.workspace.is_none() {
            sandbox.workspace_mode.get_or_insert(WorkspaceMode::None);
        }
        self.draft.enlist(position, self.policy(), &mut loaded.policy).map_err(invalid)?;
        Ok(loaded)
    }

    fn new(home: &Home, file: Result<PolicyFile, LoadError>) -> Result<Self, RuntimeError> {
        let file = file.map_err(invalid)?;
        let folder = file.path().parent().unwrap_or(file.path()).to_owned();
        let shared = file.compile(home, &Flags::default(), &folder).map_err(invalid)?;
        let draft = shared.source.file.as_ref().map(|text| text.draft()).transpose();
        let draft = draft.map_err(invalid)?.unwrap_or_default();
        let settings = draft.engagement(&shared.policy).map_err(invalid)?;
        let plan = Self { settings, shared, folder, draft };
        plan.check_apart()?;
        Ok(plan)
    }

    /// What one agent can write, no other may read: it would be a way round adjudication.
    fn check_apart(&self) -> Result<(), RuntimeError> {
        let mut earlier: Vec<(&str, Share)> = Vec::new();
        for (agent, policy) in self.settings.agents.iter().zip(self.agent_policies()) {
            let shares = self.shares(&policy?);
            for share in &shares {
                if let Some((other, _)) = earlier.iter().find(|(_, theirs)| share.meets(theirs)) {
                    return Err(RuntimeError::invalid(
                        format!(
                            "{other} and {} could reach one another through {}, which one of them \
                             can write",
                            agent.name,
                            share.place.display()
                        ),
                        "Give each a folder of its own under [agents.sandbox], outside what the \
                         others see.",
                    ));
                }
            }
            earlier.extend(shares.into_iter().map(|share| (&*agent.name, share)));
        }
        Ok(())
    }

    fn shares(&self, Policy { sandbox, .. }: &Policy) -> Vec<Share> {
        let share = |path: &Path, is_writable| Share {
            place: path.canonicalize().unwrap_or_else(|_| path.into()),
            is_writable,
        };
        let workspace = sandbox.workspace.as_deref().unwrap_or(&self.folder);
        let workspace = match sandbox.workspace_mode {
            Some(WorkspaceMode::None) => None,
            mode => Some(share(workspace, mode == Some(WorkspaceMode::Direct))),
        };
        let mounts = sandbox.mounts.iter().map(|mount| share(&mount.source, mount.writable));
        let home = (sandbox.home.iter())
            .map(|name| Share { place: format!("the home {name}").into(), is_writable: true });
        let volumes = sandbox.volumes.iter().map(|volume| Share {
            place: format!("the volume {}", volume.source.display()).into(),
            is_writable: volume.writable,
        });
        workspace.into_iter().chain(mounts).chain(volumes).chain(home).collect()
    }
}

struct Share {
    place: PathBuf,
    is_writable: bool,
}

impl Share {
    fn meets(&self, other: &Self) -> bool {
        (self.is_writable || other.is_writable)
            && (self.place.starts_with(&other.place) || other.place.starts_with(&self.place))
    }
}

pub(super) fn invalid(cause: impl ToString) -> RuntimeError {
    RuntimeError::invalid(cause.to_string(), "Nothing was started.")
}
