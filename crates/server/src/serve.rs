//! The server, from its start to its orderly end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use stockade_store::{AuditError, Home, StorageError};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::keys::{KEY_VARIABLE, KeyError};
use crate::listen::Door;
use crate::monitoring::export_events;
use crate::tls::Tls;
use crate::{App, Settings, logging, routes, sandboxes};

/// Of a key that the operator chose, where more than this machine can guess at it.
const MIN_EXPOSED_KEY_BYTES: usize = 16;
const BACKLOG: u32 = 1024;
/// For replies that say that their sandbox has gone.
const LAST_REPLIES: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Ready {
    pub url: String,
    /// The URL of the web console.
    pub console: String,
    pub address: SocketAddr,
    pub pid: u32,
    /// The operator's key, if this start made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The operator's own input is at fault.
    #[error("{0}")]
    Setting(String),
    #[error("cannot listen on {0}: {1}. Choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot clear up after an earlier server: {0}")]
    Recovery(String),
    #[error("cannot start the server: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

/// Returns once it has been told to stop, and every sandbox's log is sealed.
pub fn serve(
    home: Home,
    settings: Settings,
    on_ready: impl FnOnce(&Ready),
) -> Result<(), ServeError> {
    let is_exposed = !settings.listen.ip().to_canonical().is_loopback();
    if is_exposed
        && settings.operator_key.as_ref().is_some_and(|key| key.len() < MIN_EXPOSED_KEY_BYTES)
    {
        return Err(ServeError::Setting(format!(
            "{KEY_VARIABLE} is too short for an address that others can reach. Give it \
             {MIN_EXPOSED_KEY_BYTES} characters or more, or unset it to have a key made"
        )));
    }
    let tls = settings.tls.clone().map(Tls::load).transpose()?.map(Arc::new);
    let _last_lines = logging::start(settings.log)?;
    stockade_runtime::allow_many_descriptors();
    let runtime = stockade_runtime::shared::runtime()?;
    let _context = runtime.enter();
    let mut orders = StopOrders::listen(settings.exit_with_stdin)?;
    let listener =
        bind(settings.listen).map_err(|cause| ServeError::Listen(settings.listen, cause))?;
    let address = listener.local_addr()?;
    stockade_gateway::keep_sandboxes_from(address);

    let app = App::new(home, &settings)?;
    crate::recover(&app).map_err(|error| ServeError::Recovery(error.message))?;
    let export = settings.otlp.as_ref().map(|url| export_events(&app, url)).transpose()?;
    let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
    if is_exposed && tls.is_none() {
        tracing::warn!("keys will cross the network in the clear; add --tls-cert and --tls-key");
    }
    if !app.ceiling.needs_vm && !stockade_sandbox::limits::has_memory_cgroup() {
        tracing::warn!(
            "no cgroup can be made here, so a sandbox's memory is measured, and can pass its limit \
             for a moment; run the server as root, or under systemd with Delegate=yes"
        );
    }
    let connections = TaskTracker::new();
    let (router, stopping) = (routes::router(&app), app.stopping.clone());
    let door =
        Door { router, tls, stopping, peers: app.peers.clone(), connections: connections.clone() };
    let key = app.keys.first_operator_key()?.map(|made| made.api_key);
    tokio::spawn(door.accept(listener));
    sandboxes::start_upkeep(&app);
    tracing::info!(url, "listening");
    let console = crate::console::url(&url, address);
    on_ready(&Ready { url, console, address, pid: std::process::id(), key });

    runtime.block_on(async {
        orders.next().await;
        tracing::info!("stopping");
        app.stopping.cancel();
        connections.close();
        tokio::select! {
            _ = timeout(settings.grace, connections.wait()) => {}
            () = orders.next_signal() => {}
        }
        app.sandboxes.close().await;
        let _ = timeout(LAST_REPLIES, connections.wait()).await;
    });
    drop(export);
    tracing::info!("stopped");
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

struct StopOrders {
    interrupt: Signal,
    terminate: Signal,
    input_ended: CancellationToken,
}

impl StopOrders {
    fn listen(follows_stdin: bool) -> io::Result<Self> {
        let input_ended = CancellationToken::new();
        if follows_stdin {
            let ended = input_ended.clone().drop_guard();
            let drain = move || drop((io::copy(&mut io::stdin(), &mut io::sink()), ended));
            std::thread::Builder::new().spawn(drain)?;
        }
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self { interrupt: signal(interrupt)?, terminate: signal(terminate)?, input_ended })
    }

    async fn next(&mut self) {
        self.input_ended.clone().run_until_cancelled(self.next_signal()).await;
    }

    async fn next_signal(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
