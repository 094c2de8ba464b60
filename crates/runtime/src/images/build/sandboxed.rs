//! Runs a row of a build's commands in one sandbox, and takes what they changed.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use stockade_policy::{Flags, WorkspaceMode};
use stockade_sandbox::agent::{self, Ending, Streams};
use stockade_sandbox::image::{Account, Image};
use stockade_store::{Tally, escape};

use super::Build;
use super::interruption::Deferral;
use super::plan::{Command, Step};
use crate::images::{Progress, Result};
use crate::output_lines::relay;
use crate::policy_files::{self, LoadedPolicy};
use crate::{Launch, Outcome, Run, RuntimeError};

/// Returns a layer.
pub(super) fn run(
    build: &Build<'_>,
    flags: &Flags,
    root: &Image,
    account: &Account,
    steps: &[Step],
    scratch: &Path,
) -> Result<File> {
    let deferral = Deferral::begin();
    // Commands see nothing of the host, not even the context folder.
    let empty = tempfile::Builder::new().prefix(".stockade-build-").tempdir();
    let empty = empty.map_err(RuntimeError::io("make an empty workspace"))?;
    let flags = Flags { image: Some(root.id().into()), ..flags.clone() };
    let launch = Launch {
        home: build.home,
        policy: policy(build, flags, empty.path())?,
        command: &["image", "build", build.name].map(OsString::from),
        current_folder: empty.path(),
        host_variable: &|name| std::env::var_os(name).filter(|_| build.tenant.is_none()),
    };
    let layer =
        tempfile::tempfile_in(scratch).map_err(RuntimeError::io("make a file for the changes"))?;
    let run = launch.start()?;
    deferral.cover(run.handle());
    run.warnings().iter().for_each(|warning| (build.progress)(&format!("warning: {warning}")));

    for (step, command) in steps.iter().filter_map(|step| Some((step, step.command()?))) {
        (build.progress)(&step.label);
        let ending = run_one(&run, command, account, build.progress);
        if matches!(ending, Ok(Ending::Exited(0))) {
            continue;
        }
        let summary = run.finish(ending.as_ref().unwrap_or(&Ending::Lost));
        (build.on_summary)(&summary);
        let how = match (ending?, summary.outcome) {
            (Ending::NotStarted(cause), _) => {
                format!("{} could not start: {cause}", escape(&command.arguments[0]))
            }
            (_, Outcome::Exited(status)) => format!("it exited with {status}"),
            (_, Outcome::TimedOut) => "it timed out".into(),
            (_, Outcome::OutOfDisk | Outcome::OutOfMemory) => summary.limits_reached.join(". "),
            _ => "its sandbox was ended".into(),
        };
        let remedy = match summary.tally {
            Ok(tally) if tally.refused() > 0 => format!(
                "If it needs a host that was refused, pass --allow HOST. See `stockade audit \
                 --sandbox {} --verdict deny`.",
                summary.name
            ),
            Ok(Tally { origin_failure: Some(failure), .. }) => format!(
                "{} failed ({}). Check that this machine can reach it, through any HTTPS_PROXY, and \
                 build again.",
                escape(&failure.host.unwrap_or_default()),
                escape(&failure.reason.unwrap_or(failure.rule)),
            ),
            _ => "Nothing was built.".into(),
        };
        return Err(RuntimeError::refused(format!("{}: {how}", step.label), remedy));
    }
    let written = run.layer(&layer);
    let summary = run.finish(&Ending::Exited(0));
    (build.on_summary)(&summary);
    written?;
    summary.tally?;
    Ok(layer)
}

pub(super) fn policy(build: &Build<'_>, flags: Flags, workspace: &Path) -> Result<LoadedPolicy> {
    let flags = Flags {
        isolation: Some("namespace".into()),
        user: Some("root".into()),
        workspace: Some(workspace.into()),
        ..flags
    };
    let mut loaded =
        policy_files::load(build.home, build.policy_file.as_deref(), &flags, workspace)
            .map_err(|error| RuntimeError::invalid(error.to_string(), "Nothing was built."))?;
    loaded.policy.sandbox.set_workspace_mode(WorkspaceMode::Readonly);
    Ok(loaded)
}

fn run_one(
    run: &Run,
    command: &Command,
    account: &Account,
    progress: Progress<'_>,
) -> Result<Ending> {
    let Account { name, home, uid, gid, .. } = account;
    let own = [("HOME", home.as_os_str()), ("USER", name.as_ref()), ("LOGNAME", name.as_ref())];
    let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
    let given = command.environment.iter().map(|(name, value)| (name.into(), value.into()));
    let mut process = run.supervisor.start_as(
        "build",
        agent::Command {
            arguments: command.arguments.iter().map(OsString::from).collect(),
            environment: own.chain(given).collect(),
            folder: command.folder.clone().into(),
            user: ((*uid, *gid) != (0, 0)).then_some((*uid, *gid)),
            streams: Streams { stderr: None, ..Streams::PIPES },
        },
    )?;
    drop(process.stdin.take());
    let (output, has_ended) = (process.stdout.take(), AtomicBool::new(false));
    let show = |line: &str| progress(&format!("  {line}"));
    Ok(std::thread::scope(|scope| {
        scope.spawn(|| output.map(|output| relay(output, &has_ended, &show)));
        let ending = process.wait();
        has_ended.store(true, Ordering::SeqCst);
        ending
    }))
}
