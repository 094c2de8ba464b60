//! One tokio runtime for all the sandboxes of a process that has many.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use stockade_store::Chain;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::RuntimeError;

/// One agent's traffic does not need a thread for each core of a large machine.
const MAX_OWN_THREADS: usize = 4;
/// The kernel ends a sandbox with the thread that started it, so no thread may retire.
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

static SHARED: OnceLock<Runtime> = OnceLock::new();

/// From the first call on, every launch in this process uses it, and may be made in its
/// `spawn_blocking`.
pub fn runtime() -> io::Result<&'static Runtime> {
    if let Some(runtime) = SHARED.get() {
        return Ok(runtime);
    }
    stockade_gateway::share_descriptors();
    let runtime = Builder::new_multi_thread().thread_keep_alive(FOR_EVER).enable_all().build()?;
    if let Err(spare) = SHARED.set(runtime) {
        spare.shutdown_background();
    }
    Ok(SHARED.wait())
}

/// Runs `start` on a thread that outlives any sandbox, and waits for it.
pub fn launch<T: Send + 'static>(
    start: impl FnOnce() -> Result<T, RuntimeError> + Send + 'static,
) -> Result<T, RuntimeError> {
    let failed = RuntimeError::io("launch on the shared threads");
    let (sender, outcome) = std::sync::mpsc::sync_channel(1);
    runtime().map_err(&failed)?.spawn_blocking(move || drop(sender.send(start())));
    outcome.recv().map_err(|cause| failed(io::Error::other(cause)))?
}

/// Where one sandbox's tasks run.
pub(crate) enum Tasks {
    Shared(&'static Runtime),
    Own(Runtime),
}

impl Tasks {
    pub fn new(audit: &Chain) -> io::Result<Self> {
        if let Some(runtime) = SHARED.get() {
            return Ok(Self::Shared(runtime));
        }
        let cores = rustix::thread::sched_getaffinity(None)?.count() as usize;
        // A thread that sleeps is woken for each request, and interrupts the guest that is writing
        // the next. One that only steps aside comes back to several.
        let step_aside = audit.stepping_aside();
        let mut threads = Builder::new_multi_thread();
        threads.worker_threads(cores.min(MAX_OWN_THREADS)).on_thread_park(step_aside);
        threads.enable_all().build().map(Self::Own)
    }

    pub fn shutdown_background(self) {
        if let Self::Own(runtime) = self {
            runtime.shutdown_background();
        }
    }
}

impl std::ops::Deref for Tasks {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Self::Shared(runtime) => runtime.handle(),
            Self::Own(runtime) => runtime.handle(),
        }
    }
}
