//! Errors, in the shape that Declaw's clients read.
//!
//! They repeat any request after a 5xx, so one is given only where nothing has been done.

use std::fmt::Display;
use std::io::ErrorKind;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value};
use stockade_runtime::{FileError, RuntimeError};
use stockade_store::{AuditError, StorageError};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// What went wrong, and the remedy.
    pub message: String,
    /// A stable name for programs.
    pub code: &'static str,
    #[serde(skip)]
    retry_after: Option<u32>,
    #[serde(flatten)]
    #[schema(ignore)]
    details: Map<String, Value>,
}

macro_rules! constructors {
    ($($name:ident = $status:ident,)*) => {
        $(pub fn $name(message: impl Display) -> Self {
            Self::new(StatusCode::$status, message).code(stringify!($name))
        })*
    };
}

impl ApiError {
    constructors! {
        bad_request = BAD_REQUEST,
        unauthorized = UNAUTHORIZED,
        forbidden = FORBIDDEN,
        not_found = NOT_FOUND,
        timeout = REQUEST_TIMEOUT,
        conflict = CONFLICT,
        gone = GONE,
        too_large = PAYLOAD_TOO_LARGE,
        unprocessable = UNPROCESSABLE_ENTITY,
        too_many = TOO_MANY_REQUESTS,
        internal = INTERNAL_SERVER_ERROR,
        bad_gateway = BAD_GATEWAY,
        unavailable = SERVICE_UNAVAILABLE,
    }

    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message, code: "error", retry_after: None, details: Map::new() }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code, ..self }
    }

    pub fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// A further field of the body.
    pub fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, axum::Json(&self)).into_response();
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = header::HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        // For the log, and for the route whose clients read no status.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<RuntimeError> for ApiError {
    fn from(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Audit(error) => error.into(),
            RuntimeError::Storage(error) => error.into(),
            RuntimeError::Denied(_) => Self::forbidden(error).code("command_refused"),
            RuntimeError::Io { .. } => Self::unavailable(error),
            RuntimeError::Sandbox(error) if error.remedy.is_none() => Self::unavailable(error),
            _ => Self::unprocessable(error.to_string().replace('\n', ". ")),
        }
    }
}

impl From<AuditError> for ApiError {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::QuotaSpent(_) => Self::conflict(error).code("over_quota"),
            _ if error.is_bad_input() => Self::bad_request(error),
            _ => Self::unavailable(error).code("audit_unavailable"),
        }
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        Self::unavailable(error)
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl From<FileError> for ApiError {
    fn from(error: FileError) -> Self {
        use ErrorKind::*;
        match error {
            FileError::Guest { ref cause, .. } => match cause.kind() {
                NotFound => Self::not_found(error),
                // Clients take a 403 for a bad key.
                PermissionDenied | ReadOnlyFilesystem => {
                    Self::bad_request(error).code("permission_denied")
                }
                AlreadyExists | DirectoryNotEmpty | ResourceBusy => Self::conflict(error),
                StorageFull | QuotaExceeded | FileTooLarge => Self::too_large(error),
                _ => Self::bad_request(error),
            },
            FileError::Transfer(ref cause) if cause.kind() == FileTooLarge => {
                Self::too_large(error)
            }
            FileError::Transfer(_) => Self::bad_request(error),
            FileError::TooLarge(_) => Self::too_large(error),
            FileError::NoAnswer => Self::timeout(error),
            FileError::Runtime(error) => error.into(),
        }
    }
}
