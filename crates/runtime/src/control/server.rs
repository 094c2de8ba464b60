//! The supervisor's side of the control socket.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use stockade_sandbox::agent::Process;
use stockade_sandbox::channel::Channel;
use stockade_store::{Home, sandboxes};
use tokio::net::UnixListener;

use super::{Reply, Request, Status, short_path, socket_name};
use crate::supervisor::Supervisor;
use crate::{Outcome, RuntimeError, snapshots};

/// A client sends its request at once.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failed accept, such as with no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it removes the socket.
pub(crate) struct ControlSocket(PathBuf);

impl ControlSocket {
    /// Serves on the current tokio runtime.
    pub fn open(home: &Home, supervisor: &Arc<Supervisor>) -> Result<Self, RuntimeError> {
        let (socket, listener) = Self::bind(home, supervisor.audit.id())?;
        supervisor.spawn(accept(listener, Arc::downgrade(supervisor), answer));
        Ok(socket)
    }

    pub(super) fn bind(home: &Home, id: &str) -> Result<(Self, UnixListener), RuntimeError> {
        let folder = home.run_dir()?;
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| sweep(home, &folder));
        let name = socket_name(id);
        let listener =
            File::open(&folder).and_then(|folder| UnixListener::bind(short_path(&folder, &name)));
        let listener = listener.map_err(RuntimeError::io("open the control socket"))?;
        Ok((Self(folder.join(name)), listener))
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // If this fails, the next start sweeps it.
        let _ = fs::remove_file(&self.0);
    }
}

/// Removes the sockets of killed supervisors. A sandbox is listed before it has a socket, so
/// reading the folder first spares one that is just starting. Begin a chain beforehand.
pub(crate) fn sweep(home: &Home, folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sockets: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "sock")).collect();
    if sockets.is_empty() {
        return;
    }
    let Ok(ids) = sandboxes::unended_ids(home) else { return };
    let in_use: HashSet<_> = ids.iter().map(|id| folder.join(socket_name(id))).collect();
    for socket in sockets {
        if !in_use.contains(&socket) {
            let _ = fs::remove_file(socket);
        }
    }
}

pub(super) async fn accept<T: Send + Sync + 'static>(
    listener: UnixListener,
    subject: Weak<T>,
    answer: fn(&Channel, Request, &T) -> io::Result<()>,
) {
    let owner = rustix::process::geteuid().as_raw();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if client.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
            let subject = subject.clone();
            tokio::task::spawn_blocking(move || {
                let (client, request) = receive(client.into_std()?)?;
                subject.upgrade().map_or(Ok(()), |subject| answer(&client, request, &subject))
            });
        }
    }
}

fn receive(client: UnixStream) -> io::Result<(Channel, Request)> {
    client.set_nonblocking(false)?;
    let client = Channel::from(client);
    client.set_timeout(Some(CLIENT_TIMEOUT))?;
    let request = client.receive()?;
    Ok((client, request))
}

fn answer(client: &Channel, request: Request, supervisor: &Supervisor) -> io::Result<()> {
    let (mut process, mut snapshot) = (None, None);
    let outcome = match request {
        Request::Status => Ok(()),
        Request::Exec { command, streams } => {
            let started = supervisor
                .refuse_if_held()
                .and_then(|()| supervisor.start("exec", command, streams));
            started.map(|started| process = Some(started))
        }
        Request::Pause => supervisor.pause(),
        Request::Resume => supervisor.refuse_if_held().and_then(|()| supervisor.resume()),
        Request::Withdraw { hosts } => supervisor.withdraw(&hosts),
        Request::Snapshot { name } => {
            snapshots::create(supervisor, name.as_deref()).map(|taken| snapshot = Some(taken))
        }
        Request::Kill => {
            supervisor.end(Outcome::Killed);
            Ok(())
        }
    };
    let paused = supervisor.is_paused() || supervisor.gateway.is_held();
    let status = Status { paused, snapshot, engagement: None };
    let reply: Reply = outcome.map(|()| status).map_err(|error| error.to_string());
    client.send_with(&reply, &process.as_ref().map(Process::descriptors).unwrap_or_default())
}
