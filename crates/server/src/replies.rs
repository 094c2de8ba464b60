//! The replies that routes of every kind give.

use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::ApiError;
use crate::extract::Json;

pub type Reply<T> = Result<Json<T>, ApiError>;
pub type Made<T> = Result<(StatusCode, Json<T>), ApiError>;

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    pub deleted: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Acknowledged)]
pub struct Done {
    ok: bool,
}

pub const DONE: Json<Done> = Json(Done { ok: true });
