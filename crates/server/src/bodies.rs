//! Keeps a reply that overtakes its request's body from breaking the client's next request.
//!
//! A body that is left unread ends an HTTP/1 connection, and the client cannot know unless it is told.

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::ApiError;
use crate::extract::BODY_PATIENCE;

/// No more than a request's head may take, so it is safe to read before the key is checked.
const SMALL_BODY_BYTES: u64 = 64 << 10;

/// Middleware: reads a small body first, and closes the connection after refusing a larger one.
pub async fn keep_in_step(request: Request, next: Next) -> Response {
    match request.body().size_hint().exact() {
        Some(0) => next.run(request).await,
        Some(..=SMALL_BODY_BYTES) => match read_whole(request).await {
            Ok(request) => next.run(request).await,
            Err(error) => error.into_response(),
        },
        _ => {
            let is_http1 = request.version() < Version::HTTP_2;
            let mut response = next.run(request).await;
            if is_http1 && response.status() >= StatusCode::BAD_REQUEST {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        }
    }
}

async fn read_whole(request: Request) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    let read = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, usize::MAX)).await;
    let bytes = read.map_err(ApiError::timeout)?.map_err(ApiError::bad_request)?;
    Ok(Request::from_parts(parts, bytes.into()))
}
