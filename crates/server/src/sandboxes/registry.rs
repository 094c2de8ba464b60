//! Which sandboxes are alive, whose they are, and how many more there may be.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stockade_runtime::Run;
use stockade_sandbox::agent::Ending;
use stockade_sandbox::locks::locked;
use stockade_store::{Event, Kind, Verdict, sandboxes};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::record::{KIND, SandboxRecord, Terms};
use super::served::{Served, killed};
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking, new_id};

/// For each core. More at once only make each one slower.
const LAUNCHES_PER_CORE: usize = 4;

pub struct Registry {
    state: Mutex<State>,
    launches: Semaphore,
    /// Fires when every sandbox must end.
    pub closing: CancellationToken,
    /// Whatever holds a run.
    pub tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    live: HashMap<String, Arc<Served>>,
    /// The owner of each id that is being launched.
    starting: HashMap<String, String>,
}

pub enum Naming {
    New,
    /// The id of one of the caller's sandboxes. If that is alive, it is ended first.
    Again(String),
}

/// A place within the quotas, held during a launch.
pub struct Reservation {
    app: App,
    id: String,
}

impl Default for Registry {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (state, closing, tasks) = Default::default();
        Self { state, launches: Semaphore::new(cores * LAUNCHES_PER_CORE), closing, tasks }
    }
}

impl Registry {
    /// Every owner's, in no order.
    pub fn all(&self) -> Vec<Arc<Served>> {
        locked(&self.state).live.values().cloned().collect()
    }

    /// Ends every sandbox, and returns once their logs are sealed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// It may be on its way out.
    pub(super) fn get(&self, caller: &Caller, id: &str) -> Option<Arc<Served>> {
        locked(&self.state).live.get(id).filter(|served| served.owner == caller.owner).cloned()
    }

    pub(super) fn forget(&self, id: &str) {
        locked(&self.state).live.remove(id);
    }
}

impl App {
    /// One of the caller's that is running or paused.
    pub fn sandbox(&self, caller: &Caller, id: &str) -> Result<Arc<Served>, ApiError> {
        let served = self.sandboxes.get(caller, id);
        if let Some(served) = served.filter(|served| served.handle.ending().is_none()) {
            return Ok(served);
        }
        Err(match self.sandbox_record(caller, id)?.end_reason {
            Some(reason) => killed(id, &reason),
            None => ApiError::conflict(format!("{id} is held by another server. Ask that one")),
        })
    }

    /// One of the caller's, alive or not. Another owner's is not found.
    pub fn sandbox_record(&self, caller: &Caller, id: &str) -> Result<SandboxRecord, ApiError> {
        if let Some(served) = self.sandboxes.get(caller, id) {
            return Ok(served.record());
        }
        let record: SandboxRecord = self.store.get(KIND, &caller.owner, id)?.ok_or_else(|| {
            ApiError::not_found("no such sandbox. GET /sandboxes lists yours")
                .code("sandbox_not_found")
        })?;
        self.unless_lost(record)
    }

    /// Its end may never have been stored: the disk was full, or another server held it and died.
    pub(super) fn unless_lost(&self, record: SandboxRecord) -> Result<SandboxRecord, ApiError> {
        let is_open = record.end_reason.is_none()
            && !locked(&self.sandboxes.state).live.contains_key(&record.id);
        match is_open && sandboxes::find_running(&self.home, &record.id)?.is_none() {
            true => Ok(record.lost_at(Time::now())),
            false => Ok(record),
        }
    }

    /// As it was last stored. The caller checks whose it is.
    pub fn anyones_sandbox_record(&self, id: &str) -> Result<Option<SandboxRecord>, ApiError> {
        Ok(self.store.find(KIND, id)?)
    }

    /// The caller's, alive or not, as they were last stored. Oldest first.
    pub fn sandbox_records(&self, caller: &Caller) -> Result<Vec<SandboxRecord>, ApiError> {
        Ok(self.store.list(KIND, &caller.owner)?)
    }

    /// Launches a sandbox within the quotas, and looks after it. `launch` is given the name for
    /// the run. It carries on even if the request is dropped.
    pub async fn adopt(
        &self,
        caller: &Caller,
        naming: Naming,
        terms: Terms,
        launch: impl FnOnce(&str) -> Result<Run, ApiError> + Send + 'static,
    ) -> Result<Arc<Served>, ApiError> {
        self.check_timeout(terms.timeout)?;
        let id = match naming {
            Naming::New => self.new_sandbox_id()?,
            Naming::Again(id) => match self.sandbox(caller, &id) {
                Err(error) if error.status != 410 => return Err(error),
                _ => id,
            },
        };
        let (reservation, earlier) = (self.reserve(caller, &id)?, self.sandboxes.get(caller, &id));
        let (app, owner) = (self.clone(), caller.owner.clone());
        let task = async move {
            if let Some(earlier) = earlier {
                earlier.handle.kill();
                earlier.finished.cancelled().await;
            }
            let _turn = app.sandboxes.launches.acquire().await;
            if app.sandboxes.closing.is_cancelled() {
                return Err(ApiError::unavailable("the server is stopping"));
            }
            blocking(move || {
                reservation.app.register(&owner, terms, launch(&reservation.id)?, &reservation)
            })
            .await
        };
        self.sandboxes.tasks.spawn(task).await?
    }

    pub fn check_timeout(&self, timeout: Duration) -> Result<(), ApiError> {
        let most = self.quotas.lifetime;
        if timeout <= most {
            return Ok(());
        }
        let message = format!("a sandbox lives for at most {} seconds here", most.as_secs());
        Err(ApiError::forbidden(message + ". Ask for less, or raise --max-lifetime")
            .code("over_quota"))
    }

    pub(super) fn new_sandbox_id(&self) -> Result<String, ApiError> {
        loop {
            let id = new_id("sbx");
            if self.store.find::<SandboxRecord>(KIND, &id)?.is_none() {
                return Ok(id);
            }
        }
    }

    pub fn reserve(&self, caller: &Caller, id: &str) -> Result<Reservation, ApiError> {
        let mut state = locked(&self.sandboxes.state);
        if state.starting.contains_key(id) {
            return Err(ApiError::conflict(format!("{id} is already being restored")));
        }
        let quotas = [
            (self.quotas.sandboxes_per_owner, Some(&*caller.owner), "--max-per-owner"),
            (self.quotas.sandboxes, None, "--max-sandboxes"),
        ];
        for (quota, owner, flag) in quotas {
            if state.has_at_least(quota, owner, id) {
                let message = format!("{quota} sandboxes are alive. Kill one, or raise {flag}");
                return Err(ApiError::too_many(message).code("over_quota").retry_after(1));
            }
        }
        state.starting.insert(id.into(), caller.owner.clone());
        Ok(Reservation { app: self.clone(), id: id.into() })
    }

    fn register(
        &self,
        owner: &str,
        mut terms: Terms,
        run: Run,
        reservation: &Reservation,
    ) -> Result<Arc<Served>, ApiError> {
        for warning in run.warnings() {
            if !terms.warnings.contains(warning) {
                terms.warnings.push(warning.clone());
            }
        }
        let served = Arc::new(Served::new(self, owner, run.handle(), terms));
        let (sandbox, template) = (&served.id, &served.terms.template);
        if let Err(error) = served.record().store(self) {
            served.handle.kill();
            run.finish(&Ending::Lost);
            return Err(error);
        }
        // After the record, by which the owner's audit stream knows the sandbox.
        let event = Event::new(Kind::Sandbox, Verdict::Allow, "api.create").detail("owner", owner);
        served.handle.audit().note(event.detail("template", &**template));
        tracing::info!(sandbox, owner, template, "sandbox created");
        let mut state = locked(&self.sandboxes.state);
        state.starting.remove(&reservation.id);
        state.live.insert(sandbox.clone(), served.clone());
        drop(state);
        self.sandboxes.tasks.spawn(served.clone().attend(self.clone(), run));
        Ok(served)
    }
}

impl State {
    /// One that has been killed, or is about to be replaced, takes no place.
    fn has_at_least(&self, count: usize, owner: Option<&str>, replaced: &str) -> bool {
        let counts = |whose: &str| owner.is_none_or(|owner| owner == whose);
        let starting = self.starting.values().filter(|whose| counts(whose)).count();
        let live = self.live.values().filter(|served| {
            counts(&served.owner)
                && served.id != replaced
                && !self.starting.contains_key(&served.id)
        });
        starting + live.clone().count() >= count
            && starting + live.filter(|served| served.handle.ending().is_none()).count() >= count
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        locked(&self.app.sandboxes.state).starting.remove(&self.id);
    }
}
