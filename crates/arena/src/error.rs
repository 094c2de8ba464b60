//! Why the Arena cannot start, and why a player's request is refused.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub enum ArenaError {
    /// The operator's own input is at fault.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl ArenaError {
    pub(crate) fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }
}

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub fn conflict(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, code, message)
    }

    pub fn too_many(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, message)
    }

    /// The cause may name the host's files, so only the operator is told it.
    pub fn fault(cause: impl Display) -> Self {
        tell_operator(cause);
        let message = "The Arena could not do that. Its operator can see why on the terminal.";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "failed", message)
    }
}

pub(crate) fn tell_operator(cause: impl Display) {
    use std::io::Write;
    let line = format!("stockade: {}\n", stockade_store::escape(&cause.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), "bad_request", rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "message": self.message, "code": self.code }))).into_response()
    }
}
