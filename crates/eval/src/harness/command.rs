//! Runs one command in a trial's sandbox, to its end.

use std::time::Instant;

use stockade_runtime::{Attached, Exec, Outcome, Pipe, RuntimeError, SandboxHandle, shared};
use tokio_util::sync::CancellationToken;

use crate::guest::COMMANDS_FOLDER;
use crate::task::places::{HOME, WORKSPACE};
use crate::text::lossy;

const CHUNK_BYTES: usize = 64 << 10;
/// Of each stream, the end is kept.
const MAX_KEPT_BYTES: usize = 64 << 10;

pub(super) struct Shell<'a> {
    pub sandbox: SandboxHandle,
    pub deadline: Instant,
    pub stop: &'a CancellationToken,
}

#[derive(Default)]
pub(super) struct Finished {
    pub status: u8,
    pub output: String,
    pub errors: String,
}

pub(super) fn path_setting() -> String {
    format!("PATH={HOME}/bin:{COMMANDS_FOLDER}:$PATH")
}

impl Shell<'_> {
    pub fn run(
        &self,
        words: Vec<String>,
        variables: Vec<(String, String)>,
        input: &str,
    ) -> Result<Finished, String> {
        // The sandbox's own PATH has the agent's install folder, and is not known out here.
        let line = format!("{}; exec \"$@\"", path_setting());
        let exec = Exec {
            environment: variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            folder: Some(WORKSPACE.into()),
            ..Exec::new(["/bin/sh", "-c", &line, "sh"].map(String::from).into_iter().chain(words))
        };
        let process = match self.sandbox.start(exec) {
            Ok(process) => process,
            Err(denied @ RuntimeError::Denied(_)) => {
                return Ok(Finished {
                    status: 126,
                    errors: denied.to_string(),
                    ..Finished::default()
                });
            }
            Err(cause) => return Err(cause.to_string()),
        };
        shared::runtime().map_err(|cause| cause.to_string())?.block_on(async {
            let attached = Attached::new(process).map_err(|cause| cause.to_string())?;
            tokio::select! {
                finished = follow(attached, input) => Ok(finished),
                () = tokio::time::sleep_until(self.deadline.into()) => {
                    self.sandbox.end(Outcome::TimedOut);
                    Err("the trial ran out of time; see --timeout".into())
                }
                () = self.stop.cancelled() => {
                    self.sandbox.kill();
                    Err("the run was interrupted".into())
                }
            }
        })
    }
}

async fn follow(attached: Attached, input: &str) -> Finished {
    let Attached { control, stdin, stdout, stderr, .. } = attached;
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let feed = async move {
        if let Some(pipe) = stdin {
            // A command need not read its input.
            let _ = pipe.write_all(input.as_bytes()).await;
        }
    };
    // A job in the background may hold the pipes open, so the command's end is what counts.
    let streams = async {
        tokio::join!(feed, gather(&stdout, &mut output), gather(&stderr, &mut errors));
        std::future::pending().await
    };
    let ending = tokio::select! {
        ending = control.wait() => ending,
        ending = streams => ending,
    };
    let rest = |pipe: Option<Pipe>, mut kept: Vec<u8>| {
        kept.extend(pipe.and_then(|pipe| pipe.read_now(CHUNK_BYTES)).unwrap_or_default());
        lossy(&kept).trim().to_owned()
    };
    let status = Outcome::from(&ending).status();
    Finished { status, output: rest(stdout, output), errors: rest(stderr, errors) }
}

async fn gather(pipe: &Option<Pipe>, kept: &mut Vec<u8>) {
    let Some(pipe) = pipe else { return };
    loop {
        let data = pipe.read(CHUNK_BYTES).await;
        if data.is_empty() {
            return;
        }
        kept.extend(data);
        kept.drain(..kept.len().saturating_sub(MAX_KEPT_BYTES));
        tokio::task::yield_now().await;
    }
}
