//! Routes that list, describe, move and remove files.

use std::io::ErrorKind;

use axum::extract::{RawQuery, State};
use serde::{Deserialize, Serialize};
use stockade_runtime::FileError;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::contents::User;
use super::{Access, Entry, Place, checked};
use crate::extract::{Json, Path, Query};
use crate::replies::{DONE, Done, Reply};
use crate::{App, Caller};

const MAX_DEPTH: u32 = 64;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Depth {
    /// How many levels to list. Default: 1. At most 64 are.
    depth: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = FileRename)]
struct Rename {
    old_path: String,
    new_path: String,
    username: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = FileExists)]
struct Exists {
    exists: bool,
}

#[derive(Serialize, ToSchema)]
struct FolderMade {
    /// False if it was there.
    created: bool,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list))
        .routes(routes!(info))
        .routes(routes!(exists))
        .routes(routes!(rename, remove))
        .routes(routes!(make_folder))
}

/// List a folder
#[utoipa::path(get, path = "/sandboxes/{id}/files/list", tag = "files", params(Place, Depth),
    responses((status = OK, body = Vec<Entry>)))]
async fn list(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(place): Query<Place>,
    Query(Depth { depth }): Query<Depth>,
) -> Reply<Vec<Entry>> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let found = access.files.list(checked(&place.path)?, depth.unwrap_or(1).min(MAX_DEPTH)).await;
    Ok(Json(access.settle(found)?.into_iter().map(Entry::from).collect()))
}

/// Describe a file or a folder
#[utoipa::path(get, path = "/sandboxes/{id}/files/info", tag = "files", params(Place),
    responses((status = OK, body = Entry)))]
async fn info(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(place): Query<Place>,
) -> Reply<Entry> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    Ok(Json(access.settle(access.files.info(checked(&place.path)?).await)?.into()))
}

/// Say whether a path exists
#[utoipa::path(get, path = "/sandboxes/{id}/files/exists", tag = "files", params(Place),
    responses((status = OK, body = Exists)))]
async fn exists(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(place): Query<Place>,
) -> Reply<Exists> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let exists = match access.files.info(checked(&place.path)?).await {
        Err(FileError::Guest { cause, .. })
            if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            false
        }
        found => access.settle(found).map(|_| true)?,
    };
    Ok(Json(Exists { exists }))
}

/// Move a file or a folder
#[utoipa::path(patch, path = "/sandboxes/{id}/files", tag = "files",
    request_body = Rename, responses((status = OK, body = Entry)))]
async fn rename(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(user): Query<User>,
    Json(request): Json<Rename>,
) -> Reply<Entry> {
    let access =
        Access::open(&app, &caller, &id, request.username.or(user.username).as_deref()).await?;
    let moved = access.files.rename(checked(&request.old_path)?, checked(&request.new_path)?).await;
    Ok(Json(access.settle(moved)?.into()))
}

/// Remove a file, or a folder with all that it holds
#[utoipa::path(delete, path = "/sandboxes/{id}/files", tag = "files", params(Place),
    responses((status = OK, body = Done)))]
async fn remove(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    RawQuery(raw): RawQuery,
    Query(place): Query<Place>,
) -> Reply<Done> {
    let access = Access::open(&app, &caller, &id, place.username.as_deref()).await?;
    let unescaped = raw.as_deref().and_then(unescaped_path);
    let path = checked(unescaped.as_deref().unwrap_or(&place.path))?;
    access.settle(access.files.remove(path).await).map(|()| DONE)
}

/// Make a folder, and those above it
#[utoipa::path(post, path = "/sandboxes/{id}/files/mkdir", tag = "files",
    request_body = Place, responses((status = OK, body = FolderMade)))]
async fn make_folder(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(user): Query<User>,
    Json(place): Json<Place>,
) -> Reply<FolderMade> {
    let access =
        Access::open(&app, &caller, &id, place.username.or(user.username).as_deref()).await?;
    let created = access.settle(access.files.make_folder(checked(&place.path)?).await)?;
    Ok(Json(FolderMade { created }))
}

/// Python's client does not escape this query, so read as a form, `a&b` would remove `a`. It is
/// told by a bare `/` or `&` in the path, which no form has.
fn unescaped_path(query: &str) -> Option<String> {
    let (path, _) = query.strip_prefix("path=")?.rsplit_once("&username=")?;
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    path.contains(['/', '&']).then(|| decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_was_not_escaped_is_taken_whole_and_a_form_is_left_alone() {
        let whole = unescaped_path("path=/tmp/a&b+c%20d&username=user");
        assert_eq!(whole.unwrap(), "/tmp/a&b+c d");
        assert_eq!(unescaped_path("path=%2Ftmp%2Fa+b&username=user"), None);
    }
}
