//! Why a sandbox could not be started, or its record not be closed.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Sandbox(#[from] stockade_sandbox::SandboxError),
    #[error(transparent)]
    Audit(#[from] stockade_store::AuditError),
    #[error(transparent)]
    Storage(#[from] stockade_store::StorageError),
    #[error(transparent)]
    Denied(#[from] stockade_gateway::DeniedCommand),
    /// From the gateway or the policy, whose messages carry their own remedy.
    #[error(transparent)]
    Part(Box<dyn std::error::Error + Send + Sync>),
    #[error("{what}\n{remedy}")]
    Refused { what: String, remedy: String },
    /// The operator's own input is at fault.
    #[error("{what}\n{remedy}")]
    Invalid { what: String, remedy: String },
    #[error("could not {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl RuntimeError {
    pub(crate) fn part(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Part(Box::new(cause))
    }

    pub(crate) fn refused(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Refused { what: what.into(), remedy: remedy.into() }
    }

    pub(crate) fn invalid(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Invalid { what: what.into(), remedy: remedy.into() }
    }

    /// `action` completes "could not ...".
    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}
