//! `--publish`: ports of the sandbox, opened on the host's loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::sync::Arc;
use std::time::Duration;

use stockade_policy::Publish;
use stockade_store::{Event, Kind, Verdict};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;

use crate::RuntimeError;
use crate::supervisor::Supervisor;

/// For each port. A browser opens six or so.
const MAX_CONNECTIONS: usize = 512;
/// After a failed accept, such as with no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct PublishedPort {
    listener: TcpListener,
    ports: Publish,
}

/// Takes the host's ports before anything starts, so that a busy one refuses the launch.
pub(crate) fn bind(all: &[Publish]) -> Result<Vec<PublishedPort>, RuntimeError> {
    let bind = |ports: &Publish| {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, ports.host_port)).map_err(|cause| {
                RuntimeError::refused(
                    format!("cannot publish on 127.0.0.1:{}: {cause}", ports.host_port),
                    format!(
                        "Choose another port of the host with --publish HOST_PORT:{}.",
                        ports.port
                    ),
                )
            })?;
        Ok(PublishedPort { listener, ports: *ports })
    };
    all.iter().map(bind).collect()
}

impl PublishedPort {
    pub fn serve(self, owner: &Arc<Supervisor>) -> io::Result<()> {
        let supervisor = Arc::downgrade(owner);
        self.listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        owner.spawn(async move {
            while let Ok(place) = Arc::clone(&places).acquire_owned().await {
                let Ok((visitor, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let Some(supervisor) = supervisor.upgrade() else { return };
                let ports = self.ports;
                Arc::clone(&supervisor).spawn(async move {
                    // With no server inside, the visitor's connection simply closes.
                    let _ = relay(visitor, supervisor, ports).await;
                    drop(place);
                });
            }
        });
        Ok(())
    }
}

async fn relay(
    mut visitor: TcpStream,
    supervisor: Arc<Supervisor>,
    ports: Publish,
) -> io::Result<()> {
    let event = Event::new(Kind::Connect, Verdict::Allow, "sandbox.publish")
        .detail("host_port", ports.host_port);
    let mut server = connect(supervisor, event, ports.port).await?;
    visitor.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut visitor, &mut server).await.map(drop)
}

/// Connects to a server inside, once `event` is on record.
pub(crate) async fn connect(
    supervisor: Arc<Supervisor>,
    event: Event,
    port: u16,
) -> io::Result<UnixStream> {
    let event = event.port(port).detail("direction", "inbound").detail("inspected", false);
    supervisor.audit.record(event).await.map_err(io::Error::other)?;
    // A dev server told to listen on `localhost` may have taken either address.
    let connect = move || {
        let to = |address: IpAddr| supervisor.backend.connect((address, port).into());
        to(Ipv4Addr::LOCALHOST.into()).or_else(|_| to(Ipv6Addr::LOCALHOST.into()))
    };
    // Only read, write and shutdown are used, which are the same for every family.
    let server = StdUnixStream::from(tokio::task::spawn_blocking(connect).await??);
    server.set_nonblocking(true)?;
    UnixStream::from_std(server)
}
