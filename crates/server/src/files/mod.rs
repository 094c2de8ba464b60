//! Routes for a sandbox's files.

mod contents;
mod entries;
mod watch;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stockade_runtime::{FileError, Files};
use stockade_sandbox::agent::files::FileEntry;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use crate::sandboxes::Served;
use crate::time::Time;
use crate::{ApiError, App, Caller, jobs};

/// Linux takes no longer one.
const MAX_PATH_BYTES: usize = 4095;

#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[schema(as = FilePlace)]
struct Place {
    /// A relative one, or one after `~/`, starts where commands do.
    path: String,
    /// `user`, the default, or `root`.
    username: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = SandboxFile)]
struct Entry {
    name: String,
    path: String,
    /// `file` or `dir`. A link has the type of what it leads to.
    #[serde(rename = "type")]
    kind: &'static str,
    size: u64,
    mode: u32,
    modified_at: Option<Time>,
    symlink_target: Option<String>,
}

/// The files of one sandbox, as one of its users sees them.
struct Access {
    served: Arc<Served>,
    files: Files,
}

pub fn routes() -> OpenApiRouter<App> {
    contents::routes().merge(entries::routes()).merge(watch::routes())
}

/// Makes a path that begins with `~` relative.
pub fn from_home(path: &str) -> &str {
    match path.strip_prefix('~') {
        Some(rest) if rest.bytes().all(|byte| byte == b'/') => ".",
        Some(rest) if rest.starts_with('/') => rest.trim_start_matches('/'),
        _ => path,
    }
}

fn checked(path: &str) -> Result<&str, ApiError> {
    match path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
        true => Err(ApiError::bad_request(format!(
            "a path has 1 to {MAX_PATH_BYTES} bytes, and no NUL"
        ))),
        false => Ok(from_home(path)),
    }
}

impl Access {
    async fn open(
        app: &App,
        caller: &Caller,
        id: &str,
        user: Option<&str>,
    ) -> Result<Self, ApiError> {
        let served = app.awake_sandbox(caller, id).await?;
        Ok(Self { files: served.handle.files(jobs::as_root(user)?), served })
    }

    fn settle<T>(&self, outcome: Result<T, FileError>) -> Result<T, ApiError> {
        outcome.map_err(|error| self.served.explain(error.into()))
    }
}

impl From<FileEntry> for Entry {
    fn from(FileEntry { path, is_folder, size, mode, modified, link }: FileEntry) -> Self {
        Self {
            name: path.rsplit('/').next().unwrap_or_default().into(),
            kind: if is_folder { "dir" } else { "file" },
            modified_at: jiff::Timestamp::from_second(modified).ok().map(Time),
            symlink_target: link,
            path,
            size,
            mode,
        }
    }
}
