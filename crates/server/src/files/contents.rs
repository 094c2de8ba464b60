//! Routes that read and write files.

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use stockade_runtime::FileError;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Access, Entry, Place, checked};
use crate::extract::{self, Json, Path, Query};
use crate::{ApiError, App, Caller};

const MAX_BATCH_FILES: usize = 1000;
/// The guest chose the bytes, so no browser may take them for a page of this origin.
const DOWNLOAD_HEADERS: [(header::HeaderName, &str); 3] = [
    (header::CONTENT_TYPE, "application/octet-stream"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CONTENT_SECURITY_POLICY, "sandbox"),
];

#[derive(Deserialize, ToSchema)]
struct TextFile {
    path: String,
    data: String,
}

#[derive(Deserialize, ToSchema)]
struct WriteRequest {
    #[serde(flatten)]
    file: TextFile,
    username: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct BatchRequest {
    #[schema(max_items = 1000)]
    files: Vec<TextFile>,
    username: Option<String>,
}

/// A request with a body may name its user in the query instead.
#[derive(Deserialize)]
pub struct User {
    pub username: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(read, write_text))
        .routes(routes!(read_raw, write_raw))
        .routes(routes!(write_batch))
}

/// Read a file
#[utoipa::path(get, path = "/sandboxes/{id}/files", tag = "files", params(Place),
    responses((status = OK, content_type = "application/octet-stream")))]
async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(place): Query<Place>,
) -> Result<Response, ApiError> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let reader = access.settle(access.files.read(checked(&place.path)?).await)?;
    // A later failure can only break the connection, so the first piece is awaited here.
    let body = access.settle(reader.next().await)?.map_or(Body::empty(), |first| {
        let rest = stream::try_unfold(reader, |reader| async move {
            Ok::<_, FileError>(reader.next().await?.map(|data| (data, reader)))
        });
        Body::from_stream(stream::iter([Ok(first)]).chain(rest))
    });
    Ok((DOWNLOAD_HEADERS, body).into_response())
}

/// Read a file
#[utoipa::path(get, path = "/sandboxes/{id}/files/raw", tag = "files", params(Place),
    responses((status = OK, content_type = "application/octet-stream")))]
async fn read_raw(
    app: State<App>,
    caller: Caller,
    id: Path<String>,
    place: Query<Place>,
) -> Result<Response, ApiError> {
    read(app, caller, id, place).await
}

/// Write a file from the body, and make its folders
#[utoipa::path(put, path = "/sandboxes/{id}/files/raw", tag = "files", params(Place),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = OK, body = Entry)))]
async fn write_raw(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(place): Query<Place>,
    body: Body,
) -> Result<Json<Entry>, ApiError> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let written = access.files.write(checked(&place.path)?, extract::upload(body)).await;
    Ok(Json(access.settle(written)?.into()))
}

/// Write a text file, and make its folders
#[utoipa::path(post, path = "/sandboxes/{id}/files", tag = "files",
    request_body = WriteRequest, responses((status = OK, body = Entry)))]
async fn write_text(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(user): Query<User>,
    Json(request): Json<WriteRequest>,
) -> Result<Json<Entry>, ApiError> {
    let access =
        Access::open(&app, &caller, &id, request.username.or(user.username).as_deref()).await?;
    request.file.write(&access).await.map(Json)
}

/// Write several text files, in order
///
/// The first failure ends it, and those before it stay written.
#[utoipa::path(post, path = "/sandboxes/{id}/files/batch", tag = "files",
    request_body = BatchRequest, responses((status = OK, body = Vec<Entry>)))]
async fn write_batch(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(user): Query<User>,
    Json(request): Json<BatchRequest>,
) -> Result<Json<Vec<Entry>>, ApiError> {
    let access =
        Access::open(&app, &caller, &id, request.username.or(user.username).as_deref()).await?;
    if request.files.len() > MAX_BATCH_FILES {
        return Err(ApiError::unprocessable(format!(
            "send at most {MAX_BATCH_FILES} files at once"
        )));
    }
    request.files.iter().try_for_each(|file| checked(&file.path).map(drop))?;
    let mut written = Vec::new();
    for file in request.files {
        written.push(file.write(&access).await?);
    }
    Ok(Json(written))
}

impl TextFile {
    async fn write(&self, access: &Access) -> Result<Entry, ApiError> {
        let written = access.files.write(checked(&self.path)?, self.data.as_bytes()).await;
        access.settle(written).map(Entry::from)
    }
}
