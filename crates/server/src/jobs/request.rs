//! What every request for a process has in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use stockade_runtime::{Attached, Exec, RuntimeError};
use utoipa::ToSchema;

use super::{Job, Purpose};
use crate::sandboxes::Served;
use crate::{ApiError, blocking};

/// Linux takes no longer argument or variable.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;
/// Of a request's variables together.
const MAX_VARIABLES_BYTES: usize = 256 << 10;

#[derive(Default, Deserialize, ToSchema)]
pub struct CommandLine {
    /// A line for the sandbox's shell.
    pub cmd: String,
    #[serde(flatten)]
    pub surroundings: Surroundings,
}

#[derive(Default, Deserialize, ToSchema)]
pub struct Surroundings {
    /// `user`, the default, or `root`.
    user: Option<String>,
    /// Default: the user's home.
    cwd: Option<String>,
    envs: Option<BTreeMap<String, String>>,
}

impl CommandLine {
    pub async fn start(
        self,
        served: &Arc<Served>,
        purpose: Purpose,
        time_limit: Option<Duration>,
        has_input: bool,
    ) -> Result<Arc<Job>, ApiError> {
        check_word("`cmd`", &self.cmd)?;
        let exec = served.handle.shell(&self.cmd);
        let job = self.surroundings.start(served, purpose, self.cmd, exec, time_limit).await?;
        if !has_input {
            job.close_input().await;
        }
        Ok(job)
    }
}

impl Surroundings {
    /// `cmd` is what listings show.
    pub async fn start(
        self,
        served: &Arc<Served>,
        purpose: Purpose,
        cmd: String,
        mut exec: Exec,
        time_limit: Option<Duration>,
    ) -> Result<Arc<Job>, ApiError> {
        let envs = self.envs.unwrap_or_default();
        check_variables(&envs)?;
        self.cwd.iter().try_for_each(|cwd| check_word("`cwd`", cwd))?;
        let variables = served.terms.envs.iter().chain(&envs);
        exec.environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
        exec.as_root = as_root(self.user.as_deref())?;
        exec.folder =
            self.cwd.filter(|cwd| !cwd.is_empty()).map(|cwd| crate::files::from_home(&cwd).into());

        let (place, handle) = (served.jobs.place()?, served.handle.clone());
        let started = blocking(move || match handle.start(exec) {
            Ok(process) => Attached::new(process).map_err(ApiError::conflict),
            Err(error @ RuntimeError::Part(_)) => {
                Err(ApiError::forbidden(error).code("command_refused"))
            }
            Err(error) => Err(error.into()),
        });
        let attached = started.await.map_err(|error| served.explain(error))?;
        Ok(served.jobs.follow(place, purpose, (cmd, envs), attached, time_limit))
    }
}

/// `user` stands for the sandbox's own account, whatever that is called.
pub fn as_root(user: Option<&str>) -> Result<bool, ApiError> {
    match user {
        None | Some("" | "user") => Ok(false),
        Some("root") => Ok(true),
        Some(_) => Err(ApiError::unprocessable(
            "the user is `user` or `root`. For another account, run `su` or `runuser` as root",
        )),
    }
}

/// Zero, or nothing, is no limit.
pub fn time_limit(seconds: Option<f64>) -> Result<Option<Duration>, ApiError> {
    match seconds {
        Some(..0.0) => Err(ApiError::unprocessable("`timeout` is in seconds, and 0 for none")),
        Some(0.0) | None => Ok(None),
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds).ok()),
    }
}

fn check_variables(envs: &BTreeMap<String, String>) -> Result<(), ApiError> {
    let mut bytes = 0;
    for (name, value) in envs {
        if name.is_empty() || name.contains('=') {
            return Err(ApiError::unprocessable("a name in `envs` is empty, or holds `=`"));
        }
        check_word("a variable", &format!("{name}={value}"))?;
        bytes += name.len() + value.len() + 2;
    }
    match bytes > MAX_VARIABLES_BYTES {
        true => Err(ApiError::unprocessable("`envs` is larger than 256 KiB. Write a file instead")),
        false => Ok(()),
    }
}

fn check_word(what: &str, word: &str) -> Result<(), ApiError> {
    let problem = match word {
        _ if word.contains('\0') => "holds a NUL character",
        _ if word.len() > MAX_WORD_BYTES => {
            "is longer than the 128 KiB that Linux takes. Write a file instead"
        }
        _ => return Ok(()),
    };
    Err(ApiError::unprocessable(format!("{what} {problem}")))
}
