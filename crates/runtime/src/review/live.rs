//! A review from the launch of its sandbox to the end.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use stockade_policy::{ReviewLayer, SandboxSettings, WorkspaceMode};
use stockade_sandbox::LockedFolder;
use stockade_sandbox::locks::locked;
use stockade_sandbox::namespace::{Content, Entry, Sandbox};
use stockade_sandbox::transfer::{Layer, LayerKind, Survey, obstacle_to_overlay};
use stockade_store::{Chain, Home};

use super::keeper::Keeper;
use super::store::{self, Claim};
use super::{ApplyReport, Change, Pending, Review, Reviews, git_index};
use crate::RuntimeError;
use crate::known::Place;
use crate::policy_files::LoadedPolicy;

/// Entries that are checked for a foreign group before the start: about a millisecond's worth.
const FIRST_LOOK: usize = 1000;
/// If more of those are foreign, the rest will be too, and a copy is the better layer.
const MAX_FOREIGN: usize = 32;
const TICK: jiff::SignedDuration = jiff::SignedDuration::from_micros(1);

/// Dropping it leaves the folder as a crash would, for the next command to settle.
pub(crate) struct Live {
    // Fields drop in order: the keeper stops before the folder is unlocked.
    state: Mutex<State>,
    folder: LockedFolder,
    home: Home,
    pending: Pending,
    wanted_layer: ReviewLayer,
    applies: bool,
    first_index: Option<File>,
}

#[derive(Default)]
struct State {
    layer: Option<Layer>,
    survey: Option<Survey>,
    keeper: Option<Keeper>,
    warnings: Vec<String>,
}

/// What a run changed.
pub struct Closed {
    pub review: Review,
    pub changes: Vec<Change>,
    /// If policy asked for that, and the command succeeded.
    pub applied: Option<Result<ApplyReport, RuntimeError>>,
}

impl Live {
    /// `None` in the other workspace modes.
    pub fn begin(
        home: &Home,
        policy: &LoadedPolicy,
        workspace: &Path,
        audit: &Chain,
    ) -> Result<Option<Self>, RuntimeError> {
        let settings = &policy.policy.sandbox;
        if settings.workspace_mode.is_some_and(|mode| mode != WorkspaceMode::Review) {
            return refuse_review_settings(settings).map(|()| None);
        }
        let reviews = Reviews::new(home);
        let (earlier, mut state) = (reviews.sweep(workspace).pop(), State::default());
        // Commands take the newest run by default, and the clock may have been set back.
        let soonest = earlier.as_ref().and_then(|(_, run)| run.started.checked_add(TICK).ok());
        let mut policy_files = policy.files();
        let continued = match earlier {
            Some((folder, run)) if settings.continues => {
                policy_files.extend(run.policy_files.clone());
                Some(take_over(&folder, &run)?)
            }
            Some((_, Pending { name, .. })) => {
                state.warnings.push(format!(
                    "{name} left changes here that this run does not see. Apply or discard them, \
                     or start on top of them with --continue."
                ));
                None
            }
            None => None,
        };
        let pending = Pending {
            id: audit.id().into(),
            name: audit.name().into(),
            workspace: workspace.into(),
            started: jiff::Timestamp::now().max(soonest.unwrap_or_default()),
            running: false,
            policy_files: policy_files.into_iter().collect(),
        };
        let folder = continued.map_or_else(|| reviews.create(), Ok);
        let folder = folder
            .and_then(|folder| store::write_record(folder.path(), &pending).map(|()| folder))
            .map_err(RuntimeError::io("make a folder for the changes"))?;
        Ok(Some(Self {
            state: Mutex::new(state),
            first_index: git_index::hold(workspace, folder.path()),
            home: home.clone(),
            wanted_layer: settings.review_layer,
            applies: settings.apply,
            folder,
            pending,
        }))
    }

    /// Where a VM's changes go.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Puts a layer in the workspace's place, among a namespace sandbox's mounts.
    pub fn divert(&self, entries: &mut [Entry]) -> Result<(), RuntimeError> {
        let workspace = &self.pending.workspace;
        let direct =
            Entry::new(workspace, Content::Shared { source: workspace.clone(), writable: true });
        let others = entries.iter().map(|entry| entry.target.clone());
        let mount_points: Vec<PathBuf> = others.filter(|target| target != workspace).collect();
        let Some(entry) = entries.iter_mut().find(|entry| **entry == direct) else { return Ok(()) };

        let (hidden, mut state) = (self.home.private_paths(), self.state());
        let kind = match self.wanted_layer {
            ReviewLayer::Copy => LayerKind::Copy,
            ReviewLayer::Auto => self.choose_layer(&hidden, &mut state)?,
        };
        let layer = Layer::begin(self.folder(), kind, workspace, &hidden, &mount_points)?;
        entry.content = match kind {
            LayerKind::Overlay => {
                Content::Layered { source: workspace.clone(), layer: layer.path() }
            }
            LayerKind::Copy => Content::Shared { source: layer.files(), writable: true },
        };
        state.warnings.extend(crate::backend::unread_warning(layer.uncopied()));
        state.layer = Some(layer);
        Ok(())
    }

    /// Call it before any command runs.
    pub fn attend(&self, sandbox: &Sandbox) -> Result<(), RuntimeError> {
        let mut state = self.state();
        if let (Some(overlay), Some(layer), Some(survey)) =
            (sandbox.overlay(), state.layer.clone(), state.survey.take())
        {
            let keeper = Keeper::start(self.pending.workspace.clone(), layer, overlay, survey);
            state.keeper = Some(keeper.map_err(RuntimeError::io("watch the workspace"))?);
        }
        Ok(())
    }

    /// Where the agent's writes can be read while it runs.
    pub fn written_place(&self) -> Option<Place> {
        let place = |layer: &Layer| Place {
            is_layer: layer.kind() == LayerKind::Overlay,
            ..Place::shared(layer.files(), "")
        };
        self.state().layer.as_ref().map(place)
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.state().warnings)
    }

    /// Call it once the sandbox has ended. `None` if nothing has changed.
    pub fn close(self, has_succeeded: bool) -> Result<Option<Closed>, RuntimeError> {
        let Self { state, folder, home, pending, applies, first_index, .. } = self;
        drop(state);
        let path = folder.path().into();
        let Some(set) = store::settle(folder, first_index)? else { return Ok(None) };
        let mut review = Review { home, folder: path, pending, set: Some(set) };
        let changes = review.changes();
        let applied = (applies && has_succeeded).then(|| review.apply(&[]));
        Ok(Some(Closed { review, changes, applied }))
    }

    fn choose_layer(
        &self,
        hidden: &[PathBuf],
        state: &mut State,
    ) -> Result<LayerKind, RuntimeError> {
        let workspace = &self.pending.workspace;
        let mut survey =
            Survey::new(workspace, hidden).map_err(RuntimeError::io("read the workspace"))?;
        let obstacle = obstacle_to_overlay(workspace, self.folder()).or_else(|| {
            survey.advance(FIRST_LOOK);
            (survey.foreign.len() > MAX_FOREIGN).then_some("many of its files are another group's")
        });
        let Some(obstacle) = obstacle else {
            state.survey = Some(survey);
            return Ok(LayerKind::Overlay);
        };
        state.warnings.push(format!(
            "the agent works on a copy of the workspace, since {obstacle}. It will not see your \
             later edits. Pass --review-layer copy to hide this warning."
        ));
        Ok(LayerKind::Copy)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

fn take_over(folder: &Path, run: &Pending) -> Result<LockedFolder, RuntimeError> {
    let locked = Claim::wait(folder).ok().and_then(|claim| claim.folder);
    // A layer that could not be settled must not be replaced.
    match locked.filter(|_| matches!(Layer::open(folder), Ok(None))) {
        Some(locked) => Ok(locked),
        None => Err(RuntimeError::refused(
            format!("the changes of {} are in use, or cannot be read", run.name),
            format!("Run `stockade diff {}`, and then try again.", run.name),
        )),
    }
}

fn refuse_review_settings(settings: &SandboxSettings) -> Result<(), RuntimeError> {
    let given = [
        ("--apply", settings.apply),
        ("--continue", settings.continues),
        ("--review-layer", settings.review_layer != ReviewLayer::Auto),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        None => Ok(()),
        Some((flag, _)) => Err(RuntimeError::refused(
            format!("{flag} is a setting of review mode, and this run has another workspace mode"),
            format!("Use --workspace-mode review, or leave out {flag} and its policy key."),
        )),
    }
}
