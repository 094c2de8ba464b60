//! Carries out a plan. An image is stored whole, so steps are taken in stages, with one image for
//! each: first any that add files, then a row of commands that share a user and a sandbox.

use std::fs;
use std::io::{self, Seek};

use stockade_policy::Flags;
use stockade_sandbox::image::{Digest, Draft, Image, ImageConfig};

use super::context::Context;
use super::files::Layer;
use super::plan::{Action, Plan, Step};
use super::{Build, sandboxed};
use crate::RuntimeError;
use crate::images::messages::{invalid, quoted};
use crate::images::{Result, store};

pub(super) struct Stages<'a> {
    pub build: &'a Build<'a>,
    pub flags: Flags,
    pub context: Option<&'a Context>,
}

impl Stages<'_> {
    /// The image has no name yet.
    pub fn run(&self, mut image: Option<Image>, plan: &Plan) -> Result<Image> {
        let share_a_stage = |step: &Step, next: &Step| {
            step.command().is_none_or(|one| next.command().is_some_and(|two| one.user == two.user))
        };
        let mut stages: Vec<_> = plan.steps.chunk_by(share_a_stage).collect();
        let last = stages.pop().unwrap_or_default();
        let name = self.build.name;
        for steps in stages {
            let origin = format!("a stage of building {name}");
            image = Some(self.stage(image.as_ref(), steps, &ImageConfig::default(), &origin)?);
        }
        self.stage(image.as_ref(), last, &plan.config, &format!("built as {name}"))
    }

    fn stage(
        &self,
        base: Option<&Image>,
        steps: &[Step],
        config: &ImageConfig,
        origin: &str,
    ) -> Result<Image> {
        let Build { home, progress, uses_cache, .. } = *self.build;
        let store = store(home);
        let (file_steps, commands) =
            steps.split_at(steps.partition_point(|it| it.command().is_none()));
        let mut draft = store.draft(base)?;
        let mut layers = Vec::new();
        for step in file_steps {
            progress(&step.label);
            layers.push(self.add_files(&mut draft, step).map_err(|cause| step.fault(&cause))?);
        }

        // A note beside the base says what the same stage led to before.
        let inputs = (&layers, commands.iter().map(Step::command).collect::<Vec<_>>(), config);
        let key = Digest::of(&serde_json::to_vec(&inputs).map_err(RuntimeError::part)?);
        let shared = base.filter(|_| self.build.tenant.is_none());
        let note = shared.map(|base| base.cache_folder().join(format!("stage-v1-{}", key.hex())));
        let noted = note.as_ref().filter(|_| uses_cache).and_then(|it| fs::read_to_string(it).ok());
        if let Some(image) = noted.map(|id| store.find(&id)).transpose()?.flatten() {
            commands.iter().for_each(|step| progress(&format!("{} (cached)", step.label)));
            return Ok(image);
        }

        let image = match commands.first() {
            None => draft.finish(config.clone(), origin, None)?,
            Some(first) => {
                let user = first.command().and_then(|command| command.user.as_deref());
                let account = account(&mut draft, user).map_err(|cause| first.fault(&cause))?;
                let root = match base.filter(|_| file_steps.is_empty()) {
                    Some(base) => base.clone(),
                    None => draft.finish(ImageConfig::default(), origin, None)?,
                };
                let change = || {
                    let mut draft = store.draft(Some(&root))?;
                    let scratch = draft.scratch_folder();
                    let mut layer = sandboxed::run(
                        self.build,
                        &self.flags,
                        &root,
                        &account,
                        commands,
                        scratch,
                    )?;
                    let added = layer.rewind().and_then(|()| draft.add_layer(layer));
                    added.map_err(RuntimeError::io("store what the commands changed"))?;
                    Ok::<_, RuntimeError>(draft.finish(config.clone(), origin, None)?)
                };
                let image = change();
                if !file_steps.is_empty() {
                    store.discard(root)?;
                }
                image?
            }
        };
        // Without the note, the next build only takes longer.
        let _ = note.map(|note| fs::write(note, image.id()));
        Ok(image)
    }

    fn add_files(&self, draft: &mut Draft<'_>, step: &Step) -> io::Result<Digest> {
        let owner = match &step.action {
            Action::Copy(copy) => &copy.owner,
            Action::Folder { owner, .. } => owner,
            Action::Run(_) => &None,
        };
        let owner = owner.as_deref().map(|owner| account(draft, Some(owner))).transpose()?;
        let mut layer = Layer::new(draft, owner.map(|account| (account.uid, account.gid)))?;
        match (&step.action, self.context) {
            (Action::Copy(copy), Some(context)) => layer.copy(copy, context)?,
            (Action::Folder { path, .. }, _) => layer.make_folder(path)?,
            _ => return Err(invalid("there is no folder to copy from")),
        }
        layer.finish()
    }
}

fn account(
    draft: &mut Draft<'_>,
    user: Option<&str>,
) -> io::Result<stockade_sandbox::image::Account> {
    let user = user.filter(|user| *user != "root").unwrap_or("0");
    draft.account(user).ok_or_else(|| {
        invalid(format!("the image has no account {}. Add it in an earlier step", quoted(user)))
    })
}

impl Step {
    fn fault(&self, cause: &io::Error) -> RuntimeError {
        let cause = stockade_store::escape(&cause.to_string());
        RuntimeError::invalid(format!("{}: {cause}", self.label), "Nothing was built.")
    }
}
