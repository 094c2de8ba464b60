//! The routes that make a volume from a folder of a sandbox.

use std::io::Seek;

use axum::extract::State;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::whole::{self, Named, VolumeInfo};
use super::{Attachment, Volume, failure, spool};
use crate::extract::{Path, Query};
use crate::holdings::Held;
use crate::replies::Made;
use crate::sandboxes::Served;
use crate::{ApiError, App, Caller};

/// Of a tar, beyond the files in it.
const HEADER_ALLOWANCE: u64 = 2048 * super::tree::MAX_ENTRIES;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Captured {
    path: String,
    name: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(capture_volume)).routes(routes!(commit_volume))
}

/// Make a new volume from a folder of a sandbox
#[utoipa::path(post, path = "/sandboxes/{id}/volumes/snapshot", tag = "volumes",
    params(("id" = String, Path), Captured), responses((status = 201, body = VolumeInfo)))]
async fn capture_volume(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(Captured { path, name }): Query<Captured>,
) -> Made<VolumeInfo> {
    let served = app.awake_sandbox(&caller, &id).await?;
    capture(app, caller, &served, &path, name).await
}

/// Make a new volume from where one is attached. The attached one is not changed
#[utoipa::path(post, path = "/sandboxes/{id}/volumes/{volume}/commit", tag = "volumes",
    params(("id" = String, Path), ("volume" = String, Path), Named),
    responses((status = 201, body = VolumeInfo)))]
async fn commit_volume(
    State(app): State<App>,
    caller: Caller,
    Path((id, volume)): Path<(String, String)>,
    Query(Named { name }): Query<Named>,
) -> Made<VolumeInfo> {
    let served = app.awake_sandbox(&caller, &id).await?;
    let attached = served.terms.echoed.get("volumes");
    let attached: Vec<Attachment> = crate::translate::read("volumes", attached)?;
    let attachment = attached.iter().find(|it| it.volume_id == volume);
    let attachment =
        attachment.ok_or_else(|| ApiError::not_found(format!("{id} has no such volume")))?;
    let name = name.or(Volume::find(&app, &caller, &volume)?.map(|volume| volume.name));
    capture(app, caller, &served, &attachment.mount_path, name).await
}

async fn capture(
    app: App,
    caller: Caller,
    served: &Served,
    path: &str,
    name: Option<String>,
) -> Made<VolumeInfo> {
    Volume::check_room(&app, &caller, app.quotas.volumes)?;
    let mut file = tokio::fs::File::from_std(spool(&app)?);
    let most = app.quotas.volume_bytes.saturating_add(HEADER_ALLOWANCE);
    served.handle.files(false).pack(path, &mut file, most).await?;
    file.flush().await.map_err(failure)?;
    let mut tarball = file.into_std().await;
    tarball.rewind().map_err(failure)?;
    whole::made(app, caller, name, tarball).await
}
