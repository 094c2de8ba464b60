//! Builds a template on the image builder. Its commands run in sandboxes, under the ceiling.

use std::fs;

use serde_json::{Value, json};
use stockade_policy::Flags;
use stockade_runtime::RuntimeError;
use stockade_runtime::images::{self, Additions, Build, Instructions, Progress, Pull};
use stockade_sandbox::image::{Digest, Image};
use tokio::sync::Semaphore;

use super::log::Log;
use super::{BuildStatus, Template, offered};
use crate::holdings::{self, Held, fault};
use crate::translate::{self, refused};
use crate::{ApiError, App, Caller, blocking, new_id};

/// Others wait their turn.
static SLOTS: Semaphore = Semaphore::const_new(2);
/// For each of a build's sandboxes, unless the ceiling sets a timeout.
const TIMEOUT: &str = "1h";
const DEFAULT_BASE: &str = "ubuntu:22.04";

/// Records the template as being built, and starts on it. Call it in the owner's turn.
pub fn start(app: &App, caller: &Caller, mut template: Template) -> Result<Template, ApiError> {
    let policy = policy(app, caller, &template)?;
    let log = Log::begin(app, &template.id).map_err(fault("begin the build's log"))?;
    (template.build_id, template.status, template.error) =
        (new_id("bld"), BuildStatus::Building, None);
    template.save(app, caller)?;
    let (app, caller, started) = (app.clone(), caller.clone(), template.clone());
    tokio::spawn(async move {
        let _own = app.builds.of(&caller.owner).acquire_owned().await;
        let _slot = SLOTS.acquire().await;
        let work = move || {
            let outcome = run(&app, &caller, &template, &policy, &|line| log.add(line));
            finish(&app, &caller, template, outcome)
        };
        if blocking(work).await.is_err() {
            tracing::error!("the outcome of a template's build could not be stored");
        }
    });
    Ok(started)
}

fn policy(app: &App, caller: &Caller, template: &Template) -> Result<Value, ApiError> {
    if app.ceiling.needs_vm {
        let reason = "a build runs in a namespace sandbox, and this server allows only VMs. The \
                      operator can build the image as shared/NAME";
        return Err(refused("template", reason));
    }
    // Limits that no sandbox could get are refused now.
    translate::for_build(app, caller, Value::from_iter(template.request.limits()))?;
    let mut policy = translate::for_build(app, caller, json!({}))?;
    if policy["sandbox"].get("timeout").is_none() {
        policy["sandbox"]["timeout"] = TIMEOUT.into();
    }
    Ok(policy)
}

fn run(
    app: &App,
    caller: &Caller,
    template: &Template,
    policy: &Value,
    progress: Progress<'_>,
) -> Result<Image, String> {
    let unwritable = |cause| format!("could not write the build's files: {cause}");
    let spec = &template.request.template;
    let folder =
        tempfile::Builder::new().prefix(".stockade-template-").tempdir().map_err(unwritable)?;
    let [policy_file, file, context] =
        ["policy.json", "Dockerfile", "empty"].map(|it| folder.path().join(it));
    fs::write(&policy_file, policy.to_string()).map_err(unwritable)?;
    let instructions = match &spec.dockerfile {
        Some(text) => {
            fs::write(&file, text).and_then(|()| fs::create_dir(&context)).map_err(unwritable)?;
            Instructions::Dockerfile { file, context, arguments: Default::default() }
        }
        None => Instructions::Additions(Additions {
            from: Some(spec.base_image.clone().unwrap_or(DEFAULT_BASE.into())),
            packages: spec.packages.clone(),
            commands: spec.run_cmds.clone(),
            environment: spec.envs.clone().into_iter().collect(),
        }),
    };
    let build = Build {
        home: &app.home,
        name: &template.image(),
        instructions,
        policy_file: Some(policy_file),
        flags: Flags::default(),
        uses_cache: false,
        progress,
        on_summary: &|_| {},
        tenant: Some(&|name| base(app, caller, name, progress)),
    };
    // The second line of an error is a remedy for the command line.
    let own_folder = format!("{}/", folder.path().display());
    build.run().map_err(|error| {
        error.to_string().lines().take(1).collect::<String>().replace(&own_folder, "")
    })
}

/// The caller's own template, an image on offer, or one from a registry. What the store holds
/// under any other name is someone else's, so it is never looked for there.
fn base(
    app: &App,
    caller: &Caller,
    name: &str,
    progress: Progress<'_>,
) -> Result<Image, RuntimeError> {
    let own = Template::named(app, caller, name).ok().flatten();
    if let Some(template) = own.filter(|template| template.status == BuildStatus::Completed) {
        return Ok(images::store(&app.home).open(&template.image())?);
    }
    if let Some(image) = offered(app, caller, name)? {
        return Ok(image);
    }
    progress(&format!("Pulling {}", stockade_store::escape(name)));
    // A copy is used again only once the registry has shown this caller the same manifest.
    let kept_as = format!("pulled/{}", Digest::of(name.as_bytes()).hex());
    let is_untrusted = !caller.is_operator;
    Pull { reference: name, name: Some(&kept_as), login: None, plain_http: false, is_untrusted }
        .run(&app.home, progress)
}

fn finish(
    app: &App,
    caller: &Caller,
    mut template: Template,
    outcome: Result<Image, String>,
) -> Result<(), ApiError> {
    let _turn = holdings::turn(app, caller)?;
    template.error = outcome.err();
    template.status =
        if template.error.is_none() { BuildStatus::Completed } else { BuildStatus::Failed };
    template.save(app, caller)?;
    let is_replaced = |other: &Template| {
        template.status == BuildStatus::Completed
            && other.request.alias == template.request.alias
            && other.status != BuildStatus::Building
            && other.created_at.0 < template.created_at.0
    };
    let replaced = Template::all(app, caller)?.into_iter().filter(is_replaced);
    replaced.into_iter().try_for_each(|older| older.delete(app, caller))
}
