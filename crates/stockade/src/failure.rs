//! How a command ends when it cannot do its job.

use std::fmt::Display;
use std::process::ExitCode;

use stockade_runtime::RuntimeError;

pub type Outcome = Result<ExitCode, Failure>;

/// A message for standard error, with the exit status that goes with it.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    pub const LAUNCH_STATUS: u8 = 125;

    /// A check failed, or Stockade could not do the work.
    pub fn check(cause: impl Display) -> Self {
        Self { message: cause.to_string(), status: 1 }
    }

    /// The usage or the input is wrong.
    pub fn input(cause: impl Display) -> Self {
        Self { message: cause.to_string(), status: 2 }
    }

    /// Stockade's own failure in `run` or `exec`, where lower statuses belong to the command.
    pub fn launch(cause: impl Display) -> Self {
        Self { message: cause.to_string(), status: Self::LAUNCH_STATUS }
    }
}

impl From<RuntimeError> for Failure {
    fn from(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Invalid { .. } => Self::input(error),
            _ => Self::check(error),
        }
    }
}
