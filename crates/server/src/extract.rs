//! axum's extractors, with limits, and with rejections in the API's own shape.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use crate::ApiError;

pub const MAX_JSON_BYTES: u64 = 10 << 20;
pub const MAX_UPLOAD_BYTES: u64 = 500 << 20;
/// Between two pieces of a body.
pub const BODY_PATIENCE: Duration = Duration::from_secs(60);

/// The content type is not looked at, and an empty body reads as `{}`.
pub struct Json<T>(pub T);
pub struct Query<T>(pub T);
pub struct Path<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let pieces = bounded(request.into_body(), MAX_JSON_BYTES);
        let gather = |mut all: Vec<u8>, piece: Bytes| async move {
            all.extend_from_slice(&piece);
            Ok(all)
        };
        let bytes =
            pieces.try_fold(Vec::new(), gather).await.map_err(|cause| match cause.kind() {
                io::ErrorKind::FileTooLarge => ApiError::too_large(cause),
                io::ErrorKind::TimedOut => ApiError::timeout(cause),
                _ => ApiError::bad_request(cause),
            })?;
        match axum::Json::from_bytes(if bytes.is_empty() { b"{}" } else { &bytes }) {
            Ok(axum::Json(value)) => Ok(Self(value)),
            Err(fault) => Err(ApiError::new(fault.status(), fault.body_text()).code("bad_body")),
        }
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|fault| ApiError::bad_request(fault.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|fault| ApiError::bad_request(fault.body_text()))
    }
}

/// A raw body. Past [`MAX_UPLOAD_BYTES`] it fails with `FileTooLarge`.
pub fn upload(body: Body) -> impl AsyncRead + Send + Unpin {
    StreamReader::new(Box::pin(bounded(body, MAX_UPLOAD_BYTES)))
}

fn bounded(body: Body, limit: u64) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let declared = body.size_hint().lower();
    let start = (body.into_data_stream(), 0);
    futures_util::stream::try_unfold(start, move |(mut pieces, taken)| async move {
        let check = |length: u64| match length > limit {
            true => Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("the body is larger than {} MiB", limit >> 20),
            )),
            false => Ok(length),
        };
        check(declared)?;
        let piece = tokio::time::timeout(BODY_PATIENCE, pieces.next()).await?;
        let Some(piece) = piece.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let taken = check(taken + piece.len() as u64)?;
        Ok(Some((piece, (pieces, taken))))
    })
}
