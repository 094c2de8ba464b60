//! One contained agent, from its first command to its sealed record.

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;

use stockade_sandbox::agent::{Ending, Process, Streams};
use stockade_sandbox::attach::Notice;
use stockade_sandbox::limits::EnforcedLimit;
use stockade_sandbox::wall::Follower;
use stockade_store::{Event, Kind, Tally, Verdict};

use crate::activity::Activity;
use crate::backend::Closing;
use crate::capture::Capture;
use crate::control::ControlSocket;
use crate::known::KnownIndex;
use crate::learning::Proposal;
use crate::review::{Closed, Live};
use crate::shared::Tasks;
use crate::supervisor::Supervisor;
use crate::{RuntimeError, SandboxHandle};

/// Dropping it without [`Run::finish`] ends the sandbox too, but the log then shows a crash.
pub struct Run {
    pub(crate) closer: Closer,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) known: KnownIndex,
    pub(crate) activity: Arc<Activity>,
    pub(crate) capture: Option<Capture>,
    pub(crate) refusals: Follower,
    pub(crate) control: ControlSocket,
    pub(crate) tasks: Tasks,
    pub(crate) warnings: Vec<String>,
    pub(crate) review: Option<Live>,
}

/// Ends the sandbox and its tasks when dropped, since handles and the tokio runtime may live on.
pub(crate) struct Closer(pub Arc<Supervisor>);

impl Drop for Closer {
    fn drop(&mut self) {
        if self.0.backend.is_alive() {
            self.0.backend.kill();
        }
        self.0.gateway.stop();
        self.0.ending.cancel();
        self.0.finished.cancel();
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The command's status, as a shell reports it.
    Exited(u8),
    TimedOut,
    /// By `stockade kill`.
    Killed,
    /// The whole sandbox was ended for passing the memory limit.
    OutOfMemory,
    /// The same for what it wrote.
    OutOfDisk,
    /// The command ended, but not all of its changes reached the host.
    ChangesLost,
    /// The sandbox ended for a reason that is not known.
    Lost,
}

pub struct Summary {
    pub name: String,
    pub backend: &'static str,
    pub outcome: Outcome,
    pub limits: Vec<EnforcedLimit>,
    /// The limits that stopped something, a line each.
    pub limits_reached: Vec<String>,
    /// What else happened, and what else went wrong, a line each.
    pub notes: Vec<String>,
    pub problems: Vec<String>,
    /// In review mode, if anything has changed.
    pub review: Option<Closed>,
    /// After a learning run.
    pub proposal: Option<Result<Proposal, RuntimeError>>,
    /// An error if the log could not be sealed.
    pub tally: Result<Tally, RuntimeError>,
}

impl Run {
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn name(&self) -> &str {
        self.supervisor.audit.name()
    }

    pub fn handle(&self) -> SandboxHandle {
        SandboxHandle(self.supervisor.clone())
    }

    /// For a sandbox with no main command. Returns once it is killed or times out.
    pub fn wait_until_ended(&self) {
        self.supervisor.ended_by.wait();
    }

    /// Starts the main command, once it is on record.
    pub fn start(&self, command: Vec<OsString>, streams: Streams) -> Result<Process, RuntimeError> {
        self.supervisor.start("run", command, streams)
    }

    pub fn heed(&self, notice: Notice) {
        let supervisor = &self.supervisor;
        // A guest that resists being frozen still has no gateway to talk to.
        match notice {
            Notice::Suspending => drop(supervisor.backend.freeze()),
            Notice::Resumed => drop(supervisor.backend.thaw()),
            Notice::AskedToEnd if supervisor.is_paused() => supervisor.end(Outcome::Killed),
            Notice::AskedToEnd => {}
        }
    }

    /// Ends whatever still runs inside, and writes the changes to the image as an OCI layer.
    pub fn layer(&self, out: &File) -> Result<(), RuntimeError> {
        self.supervisor.backend.end();
        self.supervisor.backend.layer(out)
    }

    /// Ends whatever still runs inside, and seals the log.
    pub fn finish(self, ending: &Ending) -> Summary {
        let Self {
            closer,
            supervisor,
            known,
            activity,
            capture,
            refusals,
            control,
            tasks,
            review,
            ..
        } = self;
        drop(control);
        supervisor
            .check_limits_at_end(matches!(ending, Ending::Exited(1..) | Ending::NotStarted(_)));
        let Closing { memory_kills, lost_changes, mut notes, mut problems } =
            supervisor.backend.end();
        supervisor.note_memory_kills(memory_kills);
        notes.extend(known.take_warnings().iter().map(|warning| format!("warning: {warning}")));
        let outcome = match supervisor.ended_by.get().copied().unwrap_or(Outcome::from(ending)) {
            Outcome::Lost if memory_kills > 0 => Outcome::OutOfMemory,
            Outcome::Exited(_) if lost_changes => Outcome::ChangesLost,
            outcome => outcome,
        };
        let _ = supervisor.ended_by.set(outcome);
        drop(refusals);
        notes.extend(activity.finish().into_iter().chain(capture.map(Capture::finish)));
        supervisor.gateway.stop();
        supervisor.gateway.flush();
        let last = Event::new(Kind::Sandbox, Verdict::Allow, "sandbox.end")
            .detail("outcome", outcome.word())
            .detail("status", outcome.status())
            .detail(
                "screened_bytes",
                Some(supervisor.gateway.bytes_screened()).filter(|bytes| *bytes > 0),
            )
            .detail("problems", (!problems.is_empty()).then_some(&problems[..]))
            .detail("memory_kills", (memory_kills > 0).then_some(memory_kills));
        let tally = supervisor.audit.seal(last).map_err(RuntimeError::from);
        drop(closer);
        // A lookup that hangs in the C library must not hold up the exit.
        tasks.shutdown_background();
        drop(known);
        let review = review.map_or(Ok(None), |live| live.close(outcome == Outcome::Exited(0)));
        let (outcome, review) = match review {
            Ok(review) => (outcome, review),
            Err(error) => {
                problems.push(error.to_string().replace('\n', ". "));
                (Outcome::ChangesLost, None)
            }
        };
        let (origin, audit) = (&supervisor.origin, &supervisor.audit);
        let learns = supervisor.state().policy.network.learns();
        Summary {
            proposal: learns
                .then(|| Proposal::learn(&origin.home, &origin.policy, audit.name(), audit.id())),
            name: supervisor.audit.name().into(),
            backend: supervisor.backend_name,
            limits: supervisor.backend.limits(),
            outcome,
            limits_reached: supervisor.limits_reached().into_iter().map(|it| it.message).collect(),
            notes,
            problems,
            review,
            tally,
        }
    }
}

impl Outcome {
    /// The exit status of `run` and `exec`.
    pub fn status(self) -> u8 {
        const KILLED: u8 = 128 + 9;
        match self {
            Self::Exited(status) => status,
            Self::TimedOut => 124,
            Self::Lost | Self::ChangesLost => 125,
            Self::Killed | Self::OutOfMemory | Self::OutOfDisk => KILLED,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::TimedOut => "timeout",
            Self::Killed => "killed",
            Self::OutOfMemory => "out_of_memory",
            Self::OutOfDisk => "out_of_disk",
            Self::ChangesLost => "changes_lost",
            Self::Lost => "lost",
        }
    }
}

impl From<&Ending> for Outcome {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Exited(status) => Self::Exited(*status),
            Ending::NotStarted(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Self::Exited(127)
            }
            Ending::NotStarted(_) => Self::Exited(126),
            Ending::Lost => Self::Lost,
        }
    }
}
