//! Folders that outlive sandboxes. Each is `files` in a folder of its own under the state folder.

pub(crate) mod archive;
mod attach;
mod capture;
mod files;
mod locks;
mod tree;
mod whole;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::path::PathBuf;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stockade_sandbox::WorkFolder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use utoipa_axum::router::OpenApiRouter;

use crate::holdings::{self, Held, Turn, fault};
use crate::time::Time;
use crate::translate::refused;
use crate::{ApiError, App, Caller, extract, new_id};
pub use attach::{Attachment, attach, check_mounts, settings};
use tree::Tree;

const FILES: &str = "files";
const WORK_PREFIX: &str = ".work-";
const MAX_NAME_BYTES: usize = 255;
/// How long a volume's size is trusted, though a guest may be writing to it.
const MEASURE_LASTS: jiff::SignedDuration = jiff::SignedDuration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Volume {
    id: String,
    name: String,
    created_at: Time,
    updated_at: Time,
    usage: Usage,
    measured_at: Time,
    /// Links and devices in the tarball that it was made from.
    dropped: u64,
    leases: BTreeMap<String, locks::Lease>,
}

impl Held for Volume {
    const KIND: &str = "volume";

    fn id(&self) -> &str {
        &self.id
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    bytes: u64,
    entries: u64,
}

impl Usage {
    fn check(self, quota: u64) -> io::Result<()> {
        if self.bytes > quota {
            let reason = format!("a volume holds at most {quota} bytes");
            return Err(io::Error::new(ErrorKind::QuotaExceeded, reason));
        }
        tree::check_count(self.entries)
    }
}

pub fn routes() -> OpenApiRouter<App> {
    whole::routes().merge(files::routes()).merge(locks::routes()).merge(capture::routes())
}

/// Removes what a killed server was filling or emptying.
pub fn clear_work(app: &App) {
    drop(WorkFolder::abandoned(&app.home.volumes_dir(), WORK_PREFIX));
}

/// Drops the records of volumes that it had not yet stored, or had already removed.
pub fn recover(app: &App, caller: &Caller) -> Result<(), ApiError> {
    let lost = Volume::all(app, caller)?.into_iter().filter(|it| !it.folder(app).exists());
    lost.into_iter().try_for_each(|volume| volume.forget(app, caller))
}

impl Volume {
    /// It appears whole or not at all.
    fn create(
        app: &App,
        caller: &Caller,
        name: String,
        tarball: impl Read,
    ) -> Result<Self, ApiError> {
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(refused("name", "it has at most 255 bytes, and no control character"));
        }
        Self::check_room(app, caller, app.quotas.volumes)?;
        let work = work_folder(app)?;
        let (staged, now) = (work.path().join("volume"), Time::now());
        holdings::make_folder(&staged).map_err(fault("make a volume"))?;
        fs::create_dir(staged.join(FILES)).map_err(fault("make a volume"))?;
        let (usage, dropped) =
            archive::unpack(tarball, &staged.join(FILES), app.quotas.volume_bytes)
                .map_err(failure)?;
        if usage.entries > 0 {
            let synced = File::open(&staged).and_then(|it| Ok(rustix::fs::syncfs(it)?));
            synced.map_err(fault("store the volume"))?;
        }
        let (id, leases) = (new_id("vol"), BTreeMap::new());
        let volume = Self {
            id,
            name,
            created_at: now,
            updated_at: now,
            usage,
            measured_at: now,
            dropped,
            leases,
        };
        let _turn = holdings::turn(app, caller)?;
        Self::check_room(app, caller, app.quotas.volumes)?;
        volume.save(app, caller)?;
        if let Err(cause) = fs::rename(staged, volume.folder(app)) {
            volume.forget(app, caller)?;
            return Err(fault("store the volume")(cause));
        }
        Ok(volume)
    }

    /// Makes one change at a time, and saves the record after it.
    fn change<T>(
        app: &App,
        caller: &Caller,
        id: &str,
        change: impl FnOnce(&mut Self, &Tree) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let _turn = Self::get(app, caller, id)?.turn(app)?;
        let mut volume = Self::get(app, caller, id)?;
        let tree = volume.tree(app)?;
        let result = change(&mut volume, &tree)?;
        volume.save(app, caller)?;
        Ok(result)
    }

    /// On the folder above the files, which no guest can lock.
    fn turn(&self, app: &App) -> Result<Turn, ApiError> {
        Turn::at(&self.folder(app)).map_err(|_| Self::missing(&self.id))
    }

    fn tree(&self, app: &App) -> Result<Tree, ApiError> {
        Tree::open(&self.folder(app).join(FILES)).map_err(failure)
    }

    fn folder(&self, app: &App) -> PathBuf {
        app.home.volumes_dir().join(&self.id)
    }

    /// Where a guest has made part of it unreadable, the rest still counts.
    fn measure(&mut self, tree: &Tree) {
        let mut usage = Usage::default();
        let _ = tree.walk(|_, facts| {
            usage.entries += 1;
            usage.bytes = usage.bytes.saturating_add(if facts.is_file() { facts.len() } else { 0 });
            Ok(())
        });
        (self.usage, self.measured_at) = (usage, Time::now());
    }

    fn measure_if_due(&mut self, tree: &Tree) {
        if Time::now().0.duration_since(self.measured_at.0).abs() > MEASURE_LASTS {
            self.measure(tree);
        }
    }
}

fn work_folder(app: &App) -> Result<WorkFolder, ApiError> {
    WorkFolder::create(&app.home.volumes_dir(), WORK_PREFIX)
        .map_err(fault("make a work folder for volumes"))
}

/// A file that has no name, and so leaves nothing behind.
fn spool(app: &App) -> Result<File, ApiError> {
    let parent = app.home.volumes_dir();
    let made = holdings::make_folder(&parent).and_then(|()| tempfile::tempfile_in(parent));
    made.map_err(fault("make a temporary file"))
}

/// Copies an upload to `file` first, so that a slow client holds no thread and no lock.
async fn receive(body: Body, file: File) -> Result<File, ApiError> {
    let (mut upload, mut file) = (extract::upload(body), tokio::fs::File::from_std(file));
    tokio::io::copy(&mut upload, &mut file).await.map_err(|cause| match cause.raw_os_error() {
        None if cause.kind() != ErrorKind::FileTooLarge => ApiError::bad_request(cause.to_string()),
        _ => failure(cause),
    })?;
    file.flush().await.map_err(failure)?;
    let mut file = file.into_std().await;
    file.rewind().map_err(failure)?;
    Ok(file)
}

fn send(mut file: File, content_type: &str) -> Result<Response, ApiError> {
    let length = file.rewind().and_then(|()| file.metadata()).map_err(failure)?.len();
    let body = Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file).take(length)));
    let fields = [(CONTENT_TYPE, content_type.to_owned()), (CONTENT_LENGTH, length.to_string())];
    Ok((fields, body).into_response())
}

/// What a path or a tarball can cause is the caller's fault, and must not be tried again.
fn failure(cause: io::Error) -> ApiError {
    use ErrorKind::*;
    let message = cause.to_string();
    match cause.kind() {
        NotFound => ApiError::not_found("the volume has no such file or folder"),
        InvalidInput | InvalidFilename => ApiError::bad_request(message),
        AlreadyExists | DirectoryNotEmpty | IsADirectory | NotADirectory | ResourceBusy => {
            ApiError::conflict(message)
        }
        PermissionDenied => ApiError::conflict("a sandbox has taken away the access to that"),
        QuotaExceeded | FileTooLarge | StorageFull => ApiError::too_large(message),
        _ => ApiError::internal(format!("could not use the volume: {message}")),
    }
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<Volume>();
}
