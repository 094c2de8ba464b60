//! Why an evaluation, or one trial of it, could not be done.

use std::fmt::Display;
use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operator's own input is at fault.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
    #[error("interrupted; the same command takes the run up again")]
    Interrupted,
}

impl Error {
    pub fn input(text: impl Display) -> Self {
        Self::Input(text.to_string())
    }

    pub fn failed(text: impl Display) -> Self {
        Self::Failed(text.to_string())
    }

    pub fn file(path: &Path) -> impl Fn(io::Error) -> Self + use<> {
        let path = stockade_store::escape(&path.to_string_lossy());
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::Input(format!("{path}: {cause}")),
            _ => Self::Failed(format!("{path}: {cause}")),
        }
    }
}

/// Any failure that is only ever shown.
pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;
