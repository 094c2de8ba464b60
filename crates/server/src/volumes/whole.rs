//! The routes that make, describe, download and delete a volume.

use std::collections::BTreeMap;
use std::io;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Volume, archive, attach, failure, receive, send, spool, work_folder};
use crate::extract::{Json, Path, Query};
use crate::holdings::{self, Held, fault};
use crate::replies::{Deleted, Made};
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking};

const GZIP: &str = "application/gzip";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Named {
    pub name: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct VolumeInfo {
    volume_id: String,
    owner_id: String,
    name: String,
    size_bytes: u64,
    quota_bytes: u64,
    /// Always `files`: each can be read, written and mounted.
    backend: &'static str,
    content_type: &'static str,
    /// `dropped` counts the links and devices that were left out.
    metadata: BTreeMap<String, String>,
    created_at: Time,
    updated_at: Time,
}

#[derive(Serialize, ToSchema)]
struct VolumeList {
    volumes: Vec<VolumeInfo>,
}

impl Volume {
    pub(super) fn shown(self, app: &App, caller: &Caller) -> VolumeInfo {
        let dropped = (self.dropped > 0).then(|| ("dropped".into(), self.dropped.to_string()));
        VolumeInfo {
            volume_id: self.id,
            owner_id: caller.owner.clone(),
            name: self.name,
            size_bytes: self.usage.bytes,
            quota_bytes: app.quotas.volume_bytes,
            backend: "files",
            content_type: GZIP,
            metadata: dropped.into_iter().collect(),
            created_at: self.created_at,
            updated_at: self.updated_at,
        }
    }
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(ingest_volume))
        .routes(routes!(create_empty_volume))
        .routes(routes!(get_volume, delete_volume))
        .routes(routes!(download_volume))
}

/// Make a volume from a tar or tar.gz, or an empty one
#[utoipa::path(post, path = "/volumes", tag = "volumes", params(Named),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = 201, body = VolumeInfo)))]
async fn create_volume(
    State(app): State<App>,
    caller: Caller,
    Query(Named { name }): Query<Named>,
    body: Body,
) -> Made<VolumeInfo> {
    let tarball = receive(body, spool(&app)?).await?;
    made(app, caller, name, tarball).await
}

/// Make a volume from a tar or tar.gz
#[utoipa::path(post, path = "/volumes/ingest", tag = "volumes", params(Named),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 201, body = VolumeInfo)))]
async fn ingest_volume(
    app: State<App>,
    caller: Caller,
    name: Query<Named>,
    body: Body,
) -> Made<VolumeInfo> {
    create_volume(app, caller, name, body).await
}

/// Make an empty volume
#[utoipa::path(post, path = "/volumes/empty", tag = "volumes", params(Named),
    responses((status = 201, body = VolumeInfo)))]
async fn create_empty_volume(
    State(app): State<App>,
    caller: Caller,
    Query(Named { name }): Query<Named>,
) -> Made<VolumeInfo> {
    made(app, caller, name, io::empty()).await
}

pub async fn made(
    app: App,
    caller: Caller,
    name: Option<String>,
    tarball: impl io::Read + Send + 'static,
) -> Made<VolumeInfo> {
    blocking(move || {
        let volume = Volume::create(&app, &caller, name.unwrap_or_default(), tarball)?;
        Ok((StatusCode::CREATED, Json(volume.shown(&app, &caller))))
    })
    .await
}

/// List your volumes, with their sizes as last measured
#[utoipa::path(get, path = "/volumes", tag = "volumes", responses((status = 200, body = VolumeList)))]
async fn list_volumes(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<VolumeList>, ApiError> {
    let volumes = Volume::all(&app, &caller)?.into_iter().map(|it| it.shown(&app, &caller));
    Ok(Json(VolumeList { volumes: volumes.collect() }))
}

/// Measure and describe a volume
#[utoipa::path(get, path = "/volumes/{id}", tag = "volumes", params(("id" = String, Path)),
    responses((status = 200, body = VolumeInfo)))]
async fn get_volume(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<VolumeInfo>, ApiError> {
    blocking(move || {
        Volume::change(&app, &caller, &id, |volume, tree| {
            volume.measure(tree);
            Ok(())
        })?;
        Ok(Json(Volume::get(&app, &caller, &id)?.shown(&app, &caller)))
    })
    .await
}

/// Download a volume as a tar.gz
#[utoipa::path(get, path = "/volumes/{id}/download", tag = "volumes", params(("id" = String, Path)),
    responses((status = 200, body = String, content_type = "application/gzip")))]
async fn download_volume(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response, ApiError> {
    blocking(move || {
        let (volume, file) = (Volume::get(&app, &caller, &id)?, spool(&app)?);
        let _turn = volume.turn(&app)?;
        archive::pack_compressed(&volume.tree(&app)?, &file, app.quotas.volume_bytes)
            .map_err(failure)?;
        send(file, GZIP)
    })
    .await
}

/// Delete a volume that no sandbox has mounted
#[utoipa::path(delete, path = "/volumes/{id}", tag = "volumes", params(("id" = String, Path)),
    responses((status = 200, body = Deleted)))]
async fn delete_volume(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    blocking(move || {
        let (volume, trash) = (Volume::get(&app, &caller, &id)?, work_folder(&app)?);
        if let Some(sandbox) = attach::mounted_by(&app, &caller, &id) {
            return Err(ApiError::conflict(format!("{sandbox} has it mounted; kill that first")));
        }
        let _turns = (holdings::turn(&app, &caller)?, volume.turn(&app)?);
        std::fs::rename(volume.folder(&app), trash.path().join("volume"))
            .map_err(fault("remove the volume"))?;
        volume.forget(&app, &caller)?;
        Ok(Json(Deleted { deleted: true }))
    })
    .await
}
