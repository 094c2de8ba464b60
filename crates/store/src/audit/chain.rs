//! The handle through which a run records its events.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, iter};

use tokio::sync::oneshot;

use super::appender::Appender;
use super::event::BoundedEvent;
use super::writer::{Queue, Waiter, Writer};
use super::{AuditError, Event, OpeningLog, Tally, names};
use crate::Home;

#[derive(Clone, Debug, Default)]
pub struct NewSandbox {
    /// One is made up if this is `None`.
    pub name: Option<String>,
    pub backend: String,
    pub workspace: Option<PathBuf>,
    /// Stored as given, so scrub it first.
    pub command: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// What one sandbox may add to the log. Past it, `record` fails.
    pub quota_bytes: u64,
    /// What may wait in memory for the writer.
    pub queue_bytes: usize,
    /// A checkpoint is signed once this many events lack one,
    pub checkpoint_events: usize,
    /// or once the oldest of them is this old.
    pub checkpoint_interval: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // About twenty million requests.
            quota_bytes: 4 << 30,
            // Several seconds of a flood, should the disk stall.
            queue_bytes: 8 << 20,
            checkpoint_events: 256,
            checkpoint_interval: Duration::from_secs(1),
        }
    }
}

/// One sandbox's chain. Events are stored in the order in which they are handed over.
///
/// It owns a thread, and a close-on-exec lock that shows the sandbox to be alive: a child that is
/// forked and never execs must close its descriptors. A chain dropped unsealed reads as crashed.
#[derive(Clone)]
pub struct Chain(Arc<Shared>);

struct Shared {
    id: String,
    name: String,
    queue: Arc<Queue>,
    writer: Mutex<Option<JoinHandle<Writer>>>,
}

impl Chain {
    /// Refuses the name of a live sandbox.
    pub fn begin(home: &Home, sandbox: NewSandbox) -> Result<Self, AuditError> {
        Self::begin_with(home, sandbox, Limits::default())
    }

    pub fn begin_with(
        home: &Home,
        sandbox: NewSandbox,
        limits: Limits,
    ) -> Result<Self, AuditError> {
        Self::begin_in(OpeningLog::unstarted(home), sandbox, limits)
    }

    pub fn begin_in(
        log: OpeningLog,
        mut sandbox: NewSandbox,
        limits: Limits,
    ) -> Result<Self, AuditError> {
        let name = sandbox.name.take().map_or_else(names::generate, Ok)?;
        names::check(&name)?;
        let appender = Appender::begin(log, name.clone(), sandbox)?;
        let id = appender.sandbox.id.clone();
        let queue = Arc::new(Queue::new(limits));
        let writers_queue = Arc::clone(&queue);
        let writer = thread::Builder::new()
            .name("audit".to_owned())
            .spawn(move || Writer::run(appender, &writers_queue))
            .map_err(|error| AuditError::NoWriter(Arc::new(error)))?;
        Ok(Self(Arc::new(Shared { id, name, queue, writer: Mutex::new(Some(writer)) })))
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Resolves once the event would survive `kill -9`. On an error, refuse the action.
    pub async fn record(&self, event: Event) -> Result<(), AuditError> {
        let (sender, stored) = oneshot::channel();
        self.0.queue.push(event, Waiter::Patient(sender));
        {
            let _even_if_dropped = HurryOnDrop(&self.0.queue);
            // A commit costs many times more than an event. Tasks that are ready get to share it.
            tokio::task::yield_now().await;
        }
        Receipt(stored).stored().await
    }

    /// Gives a call that yields the thread's core, if that would let more requests share a commit.
    pub fn stepping_aside(&self) -> impl Fn() + Send + Sync + use<> {
        let queue = Arc::clone(&self.0.queue);
        move || queue.crowding.step_aside()
    }

    /// As `record`, for a caller that has other work to do while the event is being stored.
    pub fn submit(&self, event: Event) -> Receipt {
        let (sender, stored) = oneshot::channel();
        self.0.queue.push(event, Waiter::Task(sender));
        Receipt(stored)
    }

    /// As `record`, but blocks the thread.
    pub fn record_blocking(&self, event: Event) -> Result<(), AuditError> {
        let (sender, stored) = mpsc::sync_channel(1);
        self.0.queue.push(event, Waiter::Thread(sender));
        stored.recv().unwrap_or(Err(AuditError::Closed))
    }

    /// Queues an event that no action waits for. If it cannot be stored, a later event counts it.
    pub fn note(&self, event: Event) {
        self.0.queue.push(event, Waiter::Nobody);
    }

    /// As `note`, for events that come in bulk. It keeps its place in the order, but is stored only
    /// with the next other event, or after a moment.
    pub fn note_soon(&self, event: Event) {
        self.0.queue.push(event, Waiter::Unhurried);
    }

    /// Once it is, only the seal is stored.
    pub fn is_quota_spent(&self) -> bool {
        self.0.queue.is_quota_spent()
    }

    /// What [`Self::record`] then gives.
    pub fn quota_error(&self) -> AuditError {
        self.0.queue.quota_error()
    }

    /// Stores what is queued, then `last` and the final checkpoint. Blocks. Later events fail.
    pub fn seal(&self, last: Event) -> Result<Tally, AuditError> {
        self.0.stop_writer().ok_or(AuditError::Closed)?.seal(last, &self.0.queue)
    }
}

/// For an event that is on its way into the log.
#[must_use]
pub struct Receipt(oneshot::Receiver<Result<(), AuditError>>);

impl Receipt {
    /// Resolves as [`Chain::record`] does.
    pub async fn stored(self) -> Result<(), AuditError> {
        self.0.await.unwrap_or(Err(AuditError::Closed))
    }
}

struct HurryOnDrop<'a>(&'a Queue);

impl Drop for HurryOnDrop<'_> {
    fn drop(&mut self) {
        self.0.hurry();
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Chain").field("id", &self.id()).field("name", &self.name()).finish()
    }
}

impl Shared {
    fn stop_writer(&self) -> Option<Writer> {
        self.queue.close();
        let writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner).take();
        writer?.join().ok()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop_writer();
    }
}

/// Records what the user did outside any sandbox, as a sealed chain of one event.
pub fn record_operator_action(home: &Home, event: Event) -> Result<(), AuditError> {
    let event = event.detail("uid", rustix::process::getuid().as_raw());
    let appender = Appender::begin(
        OpeningLog::unstarted(home),
        names::OPERATOR.to_owned(),
        NewSandbox::default(),
    )?;
    appender.seal(iter::once(&BoundedEvent::new(event)))
}
