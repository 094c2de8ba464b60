//! Several agents under one scope, with a health monitor and a worldview that they share.
//!
//! Each agent is a [`crate::Run`] on a thread of its own. The engagement has a record in the audit
//! log and a control socket like a sandbox's, so `ps`, `pause`, `resume` and `kill` take its name.

mod agent;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod health;
mod pausing;
mod plan;
mod schedule;
mod start;
mod state;
mod status;
mod worldview;

use std::ffi::OsString;
use std::sync::Arc;

pub use plan::Plan;
pub(crate) use state::Core;
pub use status::{AgentState, AgentStatus, Notice, Pause, Phase, Status};
pub use stockade_policy::PauseReason;
use tokio::signal::unix::{SignalKind, signal};
pub use worldview::{
    Claim, ClaimKind, Coverage, Entry, Evidence, Objection, Severity, Worldview, read as worldview,
};

use crate::RuntimeError;

/// In the audit log, where a sandbox has its back end.
pub const BACKEND: &str = "engagement";

pub struct Options {
    /// Sets the stored worldview aside, and starts an empty one.
    pub fresh: bool,
    /// Where a secret that is not in the vault is looked up.
    pub host_variable: fn(&str) -> Option<OsString>,
    /// Called from several threads, with no lock held.
    pub listener: Box<dyn Fn(Notice<'_>) + Send + Sync>,
}

/// It runs to its end whether or not this is kept. Its methods block.
#[derive(Clone)]
pub struct Engagement(Arc<Core>);

impl Engagement {
    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub fn status(&self) -> Status {
        self.0.status()
    }

    pub fn pause(&self) -> Result<(), RuntimeError> {
        self.0.pause()
    }

    /// Lifts every cause of a pause but the approved hours.
    pub fn resume(&self) -> Result<(), RuntimeError> {
        self.0.resume()
    }

    /// Ends the running agents, and starts no more. It does not wait.
    pub fn stop(&self) {
        self.0.stop(Phase::Killed);
    }

    /// Returns once every log is sealed.
    pub fn wait(&self) -> Status {
        drop(self.0.wait_while(|state| !state.is_over));
        self.status()
    }

    /// As [`Self::wait`], for an async task.
    pub async fn ended(&self) {
        self.0.finished.cancelled().await;
    }

    /// For a process whose one job is this engagement.
    pub fn stop_on_signals(&self) -> Result<(), RuntimeError> {
        let _context = self.0.tasks.enter();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signals = signal(kind).map_err(RuntimeError::io("watch for signals"))?;
            let engagement = self.clone();
            self.0.spawn(async move {
                signals.recv().await;
                engagement.stop();
            });
        }
        Ok(())
    }
}
