//! The routes for single files of a volume.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::tree::{Inside, Tree};
use super::{Usage, Volume, failure, receive, send, work_folder};
use crate::extract::{Json, Path, Query};
use crate::holdings::Held;
use crate::replies::{Deleted, Reply};
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking};

/// The one entry of a work folder.
const STAGED: &str = "staged";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Target {
    #[serde(default)]
    path: String,
    /// For a write: the version that the file must have, or empty if it must not exist.
    if_version: Option<String>,
    /// For a removal: whether a folder need not be empty.
    #[serde(default)]
    recursive: bool,
}

#[derive(Serialize, ToSchema)]
struct VolumeEntry {
    name: String,
    path: String,
    is_dir: bool,
    size: u64,
    mod_time: Time,
    mode: u32,
    /// It changes with each write.
    version: String,
}

#[derive(Serialize, ToSchema)]
struct VolumeEntries {
    entries: Vec<VolumeEntry>,
}

#[derive(Serialize, ToSchema)]
struct VolumeHas {
    exists: bool,
}

#[derive(Deserialize, ToSchema)]
struct VolumeFolder {
    path: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct VolumeMove {
    old_path: String,
    new_path: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(read_volume_file, write_volume_file))
        .routes(routes!(remove_volume_file, rename_volume_file))
        .routes(routes!(list_volume_folder))
        .routes(routes!(describe_volume_file))
        .routes(routes!(volume_has_file))
        .routes(routes!(make_volume_folder))
}

/// Read a file
#[utoipa::path(get, path = "/volumes/{id}/files/raw", tag = "volumes", params(("id" = String, Path), Target),
    responses((status = 200, body = String, content_type = "application/octet-stream")))]
async fn read_volume_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
) -> Result<Response, ApiError> {
    send(look(app, caller, id, target, Tree::read).await?, "application/octet-stream")
}

/// List a folder's files and folders
#[utoipa::path(get, path = "/volumes/{id}/files/list", tag = "volumes", params(("id" = String, Path), Target),
    responses((status = 200, body = VolumeEntries)))]
async fn list_volume_folder(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
) -> Reply<VolumeEntries> {
    let found = look(app, caller, id, target, Tree::list).await?;
    Ok(Json(VolumeEntries {
        entries: found.iter().map(|(path, facts)| entry(path, facts)).collect(),
    }))
}

/// Describe a file or folder
#[utoipa::path(get, path = "/volumes/{id}/files/info", tag = "volumes", params(("id" = String, Path), Target),
    responses((status = 200, body = VolumeEntry)))]
async fn describe_volume_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
) -> Reply<VolumeEntry> {
    look(app, caller, id, target, described).await.map(Json)
}

/// Tell whether a path exists
#[utoipa::path(get, path = "/volumes/{id}/files/exists", tag = "volumes", params(("id" = String, Path), Target),
    responses((status = 200, body = VolumeHas)))]
async fn volume_has_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
) -> Reply<VolumeHas> {
    Ok(Json(VolumeHas { exists: look(app, caller, id, target, existing).await?.is_some() }))
}

/// Write a file in one step, making its folders
#[utoipa::path(put, path = "/volumes/{id}/files/raw", tag = "volumes", params(("id" = String, Path), Target),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = VolumeEntry)))]
async fn write_volume_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
    body: Body,
) -> Reply<VolumeEntry> {
    let path = Inside::parse(&target.path).map_err(failure)?;
    Volume::get(&app, &caller, &id)?;
    let (work, quota) = (work_folder(&app)?, app.quotas.volume_bytes);
    let file = receive(body, File::create(work.path().join(STAGED)).map_err(failure)?).await?;
    edit(app, caller, id, move |volume, tree| {
        let old = existing(tree, &path)?;
        let current = old.as_ref().map(version).unwrap_or_default();
        if target.if_version.is_some_and(|expected| expected != current) {
            return Err(io::Error::new(
                ErrorKind::AlreadyExists,
                "the file has another version by now",
            ));
        }
        let old = old.filter(Metadata::is_file);
        let (freed, added) = (old.as_ref().map_or(0, Metadata::len), file.metadata()?.len());
        volume.measure_if_due(tree);
        volume.usage = Usage {
            bytes: volume.usage.bytes.saturating_sub(freed).saturating_add(added),
            entries: volume.usage.entries + u64::from(old.is_none()),
        };
        volume.usage.check(quota)?;
        file.set_permissions(Permissions::from_mode(old.map_or(0o644, |old| old.mode() & 0o777)))?;
        // The kernel's own stamp is too coarse to tell two quick writes apart.
        file.set_modified(SystemTime::now())?;
        file.sync_all()?;
        volume.usage.entries += tree.make_parent(&path)?;
        Tree::open(work.path())?.move_to(&Inside::parse(STAGED)?, tree, &path)?;
        described(tree, &path)
    })
    .await
}

/// Make a folder, with its parents
#[utoipa::path(post, path = "/volumes/{id}/files/mkdir", tag = "volumes", params(("id" = String, Path)),
    request_body = VolumeFolder, responses((status = 200, body = VolumeEntry)))]
async fn make_volume_folder(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(VolumeFolder { path }): Json<VolumeFolder>,
) -> Reply<VolumeEntry> {
    edit(app, caller, id, move |volume, tree| {
        let path = Inside::parse(path)?;
        super::tree::check_count(volume.usage.entries + 1)?;
        volume.usage.entries += tree.make_folder(&path)?;
        described(tree, &path)
    })
    .await
}

/// Move a file or folder
#[utoipa::path(patch, path = "/volumes/{id}/files", tag = "volumes", params(("id" = String, Path)),
    request_body = VolumeMove, responses((status = 200, body = VolumeMove)))]
async fn rename_volume_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(asked): Json<VolumeMove>,
) -> Reply<VolumeMove> {
    edit(app, caller, id, move |volume, tree| {
        let (old, new) = (Inside::parse(asked.old_path)?, Inside::parse(asked.new_path)?);
        tree.facts(&old)?;
        super::tree::check_count(volume.usage.entries)?;
        volume.usage.entries += tree.make_parent(&new)?;
        tree.move_to(&old, tree, &new)?;
        Ok(VolumeMove { old_path: old.shown(), new_path: new.shown() })
    })
    .await
}

/// Remove a file or folder
#[utoipa::path(delete, path = "/volumes/{id}/files", tag = "volumes", params(("id" = String, Path), Target),
    responses((status = 200, body = Deleted)))]
async fn remove_volume_file(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(target): Query<Target>,
) -> Reply<Deleted> {
    let trash = work_folder(&app)?;
    edit(app, caller, id, move |volume, tree| {
        let path = Inside::parse(target.path)?;
        let facts = tree.facts(&path)?;
        if facts.is_dir() && !target.recursive && !tree.list(&path)?.is_empty() {
            let reason = "the folder is not empty; pass recursive=true";
            return Err(io::Error::new(ErrorKind::DirectoryNotEmpty, reason));
        }
        tree.move_to(&path, &Tree::open(trash.path())?, &Inside::parse(STAGED)?)?;
        if facts.is_dir() {
            volume.measure(tree);
        } else {
            volume.usage.bytes = volume.usage.bytes.saturating_sub(facts.len());
            volume.usage.entries = volume.usage.entries.saturating_sub(1);
        }
        Ok(Deleted { deleted: true })
    })
    .await
}

async fn look<T: Send + 'static>(
    app: App,
    caller: Caller,
    id: String,
    target: Target,
    look: fn(&Tree, &Inside) -> io::Result<T>,
) -> Result<T, ApiError> {
    blocking(move || {
        let tree = Volume::get(&app, &caller, &id)?.tree(&app)?;
        Inside::parse(target.path).and_then(|path| look(&tree, &path)).map_err(failure)
    })
    .await
}

async fn edit<T: Send + 'static>(
    app: App,
    caller: Caller,
    id: String,
    edit: impl FnOnce(&mut Volume, &Tree) -> io::Result<T> + Send + 'static,
) -> Reply<T> {
    let change = move |volume: &mut Volume, tree: &Tree| {
        volume.updated_at = Time::now();
        edit(volume, tree).map(Json).map_err(failure)
    };
    blocking(move || Volume::change(&app, &caller, &id, change)).await
}

fn existing(tree: &Tree, path: &Inside) -> io::Result<Option<Metadata>> {
    match tree.facts(path) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn described(tree: &Tree, path: &Inside) -> io::Result<VolumeEntry> {
    Ok(entry(path, &tree.facts(path)?))
}

fn entry(path: &Inside, facts: &Metadata) -> VolumeEntry {
    let modified = facts.modified().ok().and_then(|time| time.try_into().ok());
    VolumeEntry {
        name: path.as_path().file_name().unwrap_or_default().to_string_lossy().into(),
        path: path.shown(),
        is_dir: facts.is_dir(),
        size: if facts.is_dir() { 0 } else { facts.len() },
        mod_time: Time(modified.unwrap_or_default()),
        mode: facts.mode() & 0o777,
        version: version(facts),
    }
}

fn version(facts: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}-{:x}", facts.ino(), facts.len(), facts.mtime(), facts.mtime_nsec())
}
