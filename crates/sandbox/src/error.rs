//! The error of a set-up step: what was being done, why it failed, and the remedy.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

pub(crate) type Result<T> = std::result::Result<T, SandboxError>;

/// It is plain data, because steps that run inside the new namespaces send it back.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub struct SandboxError {
    pub message: String,
    pub remedy: Option<String>,
    os_error: Option<i32>,
}

impl SandboxError {
    pub fn new(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { message: message.into(), remedy: Some(remedy.into()), os_error: None }
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn is_os_error(&self, codes: &[i32]) -> bool {
        self.os_error.is_some_and(|code| codes.contains(&code))
    }
}

impl Display for SandboxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.remedy {
            Some(remedy) => write!(f, "\n{remedy}"),
            None => write!(f, "\nRun `stockade doctor` to check this machine."),
        }
    }
}

/// Names the step that an OS error belongs to.
pub(crate) trait Step<T> {
    /// `action` completes "could not ...".
    fn step(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            SandboxError {
                message: format!("could not {action}: {cause}"),
                remedy: None,
                os_error: cause.raw_os_error(),
            }
        })
    }
}

/// Turns the result of a raw system call into an `io::Result`.
pub(crate) fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
