//! The operator's side of the control socket.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use stockade_sandbox::agent::{Process, Streams};
use stockade_sandbox::channel::Channel;
use stockade_store::{Home, SandboxRecord, SandboxState, sandboxes};

use super::{Reply, Request, Status, short_path, socket_name};
use crate::snapshots::Snapshot;

/// For a reply, and for a sandbox to finish starting or ending.
const PATIENCE: Duration = Duration::from_secs(10);
/// A VM copies its changes out before it ends, and a hostile one is given 30 seconds to answer.
const ENDING_PATIENCE: Duration = Duration::from_secs(120);
const POLL_PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no running sandbox is named {0:?}. `stockade ps` lists them.")]
    NotRunning(String),
    #[error(
        "{0} is suspended. Bring it back with `fg` in its terminal, or end it with `stockade kill {0}`."
    )]
    Suspended(String),
    #[error("{name} does not answer: {cause}. Its supervisor is process {pid}.")]
    NoAnswer { name: String, pid: u32, cause: io::Error },
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Audit(#[from] stockade_store::AuditError),
    #[error(transparent)]
    Storage(#[from] stockade_store::StorageError),
}

/// A running sandbox, as another process reaches it.
pub struct Remote<'a> {
    home: &'a Home,
    record: SandboxRecord,
}

pub struct Listed {
    pub record: SandboxRecord,
    pub activity: Activity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Running,
    Paused,
    /// Its `stockade run` was stopped, as by Ctrl-Z.
    Suspended,
    Ended,
    Crashed,
}

impl Activity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Suspended => "suspended",
            Self::Ended => "ended",
            Self::Crashed => "crashed",
        }
    }
}

impl Listed {
    /// A running sandbox is asked whether it is paused.
    pub fn new(home: &Home, record: SandboxRecord) -> Self {
        let remote = Remote { home, record };
        let activity = match remote.record.state {
            SandboxState::Ended => Activity::Ended,
            SandboxState::Crashed => Activity::Crashed,
            SandboxState::Running => match remote.ask(&Request::Status) {
                Ok((Status { paused: true, .. }, _)) => Activity::Paused,
                Err(ControlError::Suspended(_)) => Activity::Suspended,
                Err(ControlError::NotRunning(_)) => Activity::Ended,
                _ => Activity::Running,
            },
        };
        Self { record: remote.record, activity }
    }
}

/// The running sandboxes, or `all` that are on record.
pub fn list(home: &Home, all: bool) -> Result<Vec<Listed>, ControlError> {
    let listed = sandboxes::list(home, all)?.into_iter().map(|record| Listed::new(home, record));
    Ok(listed.filter(|listed| all || listed.activity != Activity::Ended).collect())
}

impl<'a> Remote<'a> {
    /// By name or id.
    pub fn find(home: &'a Home, name: &str) -> Result<Self, ControlError> {
        let record = sandboxes::find_running(home, name)?;
        Ok(Self { home, record: record.ok_or_else(|| ControlError::NotRunning(name.into()))? })
    }

    pub fn exec(&self, command: Vec<OsString>, streams: Streams) -> Result<Process, ControlError> {
        let (_, fds) = self.ask(&Request::Exec { command, streams: streams.clone() })?;
        Process::from_descriptors(&streams, fds).map_err(|cause| self.no_answer(cause))
    }

    /// Its status in JSON form, if it is an engagement.
    pub fn engagement(&self) -> Result<Option<serde_json::Value>, ControlError> {
        Ok(self.ask(&Request::Status)?.0.engagement)
    }

    pub fn pause(&self) -> Result<(), ControlError> {
        self.ask(&Request::Pause).map(drop)
    }

    pub fn resume(&self) -> Result<(), ControlError> {
        self.ask(&Request::Resume).map(drop)
    }

    pub fn withdraw(&self, hosts: Vec<String>) -> Result<(), ControlError> {
        self.ask(&Request::Withdraw { hosts }).map(drop)
    }

    pub fn snapshot(&self, name: Option<String>) -> Result<Snapshot, ControlError> {
        let (status, _) = self.ask(&Request::Snapshot { name })?;
        status.snapshot.ok_or_else(|| self.no_answer(io::ErrorKind::InvalidData.into()))
    }

    /// Returns once the sandbox has ended and its log is sealed.
    pub fn kill(&self) -> Result<(), ControlError> {
        let (channel, supervisor) = self.connect()?;
        channel.send(&Request::Kill).map_err(|cause| self.no_answer(cause))?;
        self.wait_for(ENDING_PATIENCE, || {
            if is_stopped(supervisor) {
                let _ = rustix::process::kill_process(supervisor, Signal::CONT);
            }
            Ok((!self.is_running()?).then_some(()))
        })
    }

    fn ask(&self, request: &Request) -> Result<(Status, Vec<OwnedFd>), ControlError> {
        let (channel, supervisor) = self.connect()?;
        if is_stopped(supervisor) {
            return Err(ControlError::Suspended(self.record.name.clone()));
        }
        // Saving takes as long as the sandbox is large.
        let patience = (!matches!(request, Request::Snapshot { .. })).then_some(PATIENCE);
        let exchange = (channel.set_timeout(patience).and_then(|()| channel.send(request)))
            .and_then(|()| channel.receive_with::<Reply>());
        let (reply, fds) = exchange.map_err(|cause| self.no_answer(cause))?;
        Ok((reply.map_err(ControlError::Refused)?, fds))
    }

    /// A sandbox is on record a moment before its socket opens, and a moment after it closes.
    fn connect(&self) -> Result<(Channel, Pid), ControlError> {
        let folder = File::open(self.home.run_dir()?).map_err(|cause| self.no_answer(cause))?;
        let path = short_path(&folder, &socket_name(&self.record.id));
        let stream = self.wait_for(PATIENCE, || match UnixStream::connect(&path) {
            Ok(stream) => Ok(Some(stream)),
            Err(_) if self.is_running()? => Ok(None),
            Err(_) => Err(ControlError::NotRunning(self.record.name.clone())),
        })?;
        let open = || -> io::Result<_> {
            let supervisor = rustix::net::sockopt::socket_peercred(&stream)?.pid;
            let channel = Channel::from(stream);
            channel.set_timeout(Some(PATIENCE))?;
            Ok((channel, supervisor))
        };
        open().map_err(|cause| self.no_answer(cause))
    }

    fn is_running(&self) -> Result<bool, ControlError> {
        Ok(sandboxes::find_running(self.home, &self.record.id)?.is_some())
    }

    fn wait_for<T>(
        &self,
        patience: Duration,
        attempt: impl Fn() -> Result<Option<T>, ControlError>,
    ) -> Result<T, ControlError> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            std::thread::sleep(POLL_PAUSE);
        }
        Err(self.no_answer(io::ErrorKind::TimedOut.into()))
    }

    fn no_answer(&self, cause: io::Error) -> ControlError {
        ControlError::NoAnswer { name: self.record.name.clone(), pid: self.record.pid, cause }
    }
}

fn is_stopped(process: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"));
    status.is_ok_and(|status| status.contains("\nState:\tT"))
}
