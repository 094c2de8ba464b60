//! The processes that clients start in a sandbox: commands, terminals and piped processes.

pub(crate) mod chunking;
mod commands;
mod emulated;
mod events;
mod job;
mod output;
mod request;
mod stdio;
mod streamed;
mod terminal;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use stockade_sandbox::locks::locked;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::extract::Json;
use crate::replies::{DONE, Done};
use crate::sandboxes::Served;
use crate::{ApiError, App};
pub use emulated::{TERMINAL_ROUTE, TERMINALS_PER_OWNER};
pub use events::{event, follow};
pub use job::{Job, Purpose};
use request::CommandLine;
pub use request::as_root;
pub use streamed::refusals_as_events;

/// For each sandbox. One counts until its output has closed.
const MAX_RUNNING: usize = 128;
/// Of those that have ended, the latest are kept for their output.
const MAX_ENDED: usize = 64;
/// Above any pid that Linux gives, so that `kill PID` inside cannot hit another process.
const FIRST_ID: u32 = 5_000_001;

/// One sandbox's.
pub struct Jobs {
    table: Mutex<Table>,
    places: Arc<Semaphore>,
    /// The bytes of output that all of them hold.
    held: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Table {
    started: u32,
    all: BTreeMap<u32, Arc<Job>>,
}

#[derive(Serialize, ToSchema)]
struct Pid {
    /// The API's own number for the process.
    pid: u32,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ProcessKilled)]
pub struct Killed {
    /// False if it was not running.
    killed: bool,
}

pub fn routes() -> OpenApiRouter<App> {
    let terminals = terminal::routes().merge(emulated::routes());
    commands::routes().merge(streamed::routes()).merge(terminals).merge(stdio::routes())
}

/// Starts a shell line as the sandbox's user, with no timeout.
pub async fn start_in_background(served: &Arc<Served>, line: &str) -> Result<(), ApiError> {
    let command = CommandLine { cmd: line.into(), ..CommandLine::default() };
    command.start(served, Purpose::Command, None, false).await.map(drop)
}

impl Default for Jobs {
    fn default() -> Self {
        let (table, held) = Default::default();
        Self { table, held, places: Arc::new(Semaphore::new(MAX_RUNNING)) }
    }
}

impl Jobs {
    /// Taken before a process is started.
    pub fn place(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{MAX_RUNNING} processes of the API are running here. End one");
            ApiError::too_many(message).code("over_quota").retry_after(1)
        })
    }

    /// `id` is as the client gave it.
    pub fn find(&self, id: &str, purposes: &[Purpose]) -> Result<Arc<Job>, ApiError> {
        let job = id.parse().ok().and_then(|id| locked(&self.table).all.get(&id).cloned());
        job.filter(|job| purposes.contains(&job.purpose))
            .ok_or_else(|| ApiError::not_found("no such process").code("process_not_found"))
    }

    pub async fn kill(&self, id: &str, purposes: &[Purpose]) -> Json<Killed> {
        Json(Killed {
            killed: match self.find(id, purposes) {
                Ok(job) => job.kill_and_wait().await,
                Err(_) => false,
            },
        })
    }

    /// Oldest first.
    pub fn running(&self, purposes: &[Purpose]) -> Vec<Arc<Job>> {
        let is_wanted = |job: &&Arc<Job>| purposes.contains(&job.purpose) && job.exit().is_none();
        locked(&self.table).all.values().filter(is_wanted).cloned().collect()
    }

    fn add(&self, make: impl FnOnce(u32) -> Job) -> Arc<Job> {
        let table = &mut *locked(&self.table);
        let ended = table.all.values().filter(|job| job.exit().is_some());
        let ended: Vec<u32> = ended.map(|job| job.id).collect();
        for (dropped, id) in ended.iter().enumerate() {
            let is_crowded = self.held.load(Ordering::Relaxed) > output::SANDBOX_BYTES / 2;
            if is_crowded || ended.len() - dropped >= MAX_ENDED {
                table.all.remove(id);
            }
        }
        let job = Arc::new(make(FIRST_ID.wrapping_add(table.started)));
        table.started = table.started.wrapping_add(1);
        table.all.insert(job.id, job.clone());
        job
    }

    fn forget(&self, job: &Job) {
        locked(&self.table).all.remove(&job.id);
    }
}

/// A command that belongs to one request. If the client goes away, it is killed, so that a client
/// that tries again does not have it run twice at once.
struct Foreground {
    served: Arc<Served>,
    job: Arc<Job>,
}

impl Drop for Foreground {
    fn drop(&mut self) {
        self.job.kill();
        self.served.jobs.forget(&self.job);
    }
}
