//! Lets a build's sandbox seal its log before Ctrl-C or SIGTERM ends the process.
//!
//! The other steps of a build can be cut off at any point, so a signal ends those at once.

use std::sync::{Mutex, MutexGuard, OnceLock};

use stockade_sandbox::attach::die_of;
use stockade_sandbox::locks::locked;
use tokio::signal::unix::{SignalKind, signal};

use crate::{RuntimeError, SandboxHandle, shared};

/// Signals belong to the process. It is unset in one that deals with them itself, as a server does.
static STATE: OnceLock<Mutex<State>> = OnceLock::new();

#[derive(Default)]
struct State {
    is_deferred: bool,
    sandbox: Option<SandboxHandle>,
    signal: Option<i32>,
}

/// While it lives, a first signal only ends the sandbox. Dropping it then ends the process.
pub(super) struct Deferral(());

/// For a process that runs one build at a time.
pub fn end_builds_on_signals() -> Result<(), RuntimeError> {
    let failed = RuntimeError::io("watch for signals");
    let _context = shared::runtime().map_err(&failed)?.enter();
    STATE.get_or_init(Mutex::default);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind).map_err(&failed)?;
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                heed(kind.as_raw_value());
            }
        });
    }
    Ok(())
}

impl Deferral {
    pub fn begin() -> Self {
        if let Some(mut state) = state() {
            state.is_deferred = true;
        }
        Self(())
    }

    /// Names the sandbox to end. A signal may have come while that was starting.
    pub fn cover(&self, sandbox: SandboxHandle) {
        let Some(mut state) = state() else { return };
        if state.signal.is_some() {
            sandbox.kill();
        }
        state.sandbox = Some(sandbox);
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        if let Some(number) = state().and_then(|mut state| std::mem::take(&mut *state).signal) {
            die_of(number);
        }
    }
}

fn heed(number: i32) {
    let Some(mut state) = state().filter(|state| state.is_deferred && state.signal.is_none())
    else {
        die_of(number)
    };
    state.signal = Some(number);
    state.sandbox.iter().for_each(SandboxHandle::kill);
}

fn state() -> Option<MutexGuard<'static, State>> {
    STATE.get().map(locked)
}
