//! Accepts connections, with TLS or without, and serves HTTP on them.

use std::io::Write;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::peers::{Peer, Peers};
use crate::tls::Tls;

/// More wait in the kernel.
const MAX_CONNECTIONS: usize = 4096;
const MAX_STREAMS: u32 = 256;
const MAX_HEAD_BYTES: u32 = 128 << 10;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// For the head of the next request. Longer than clients keep an idle connection.
const IDLE_PATIENCE: Duration = Duration::from_secs(120);
/// After a failed accept, such as with no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Door {
    pub router: Router,
    pub tls: Option<Arc<Tls>>,
    pub peers: Arc<Peers>,
    pub stopping: CancellationToken,
    pub connections: TaskTracker,
}

impl Door {
    /// Until `stopping` fires. Each connection then ends after the requests that it has begun.
    pub async fn accept(self, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(max_connections()));
        let accept_all = async {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let Ok((stream, address)) = listener.accept().await else {
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let Some(peer) = self.peers.admit(address.ip()) else {
                    self.turn_back(stream);
                    continue;
                };
                let door = self.clone();
                self.connections.spawn(async move {
                    door.serve(stream, peer).await;
                    drop(slot);
                });
            }
        };
        self.stopping.run_until_cancelled(accept_all).await;
    }

    /// It waits for nothing, so a client that has already sent may only see the connection reset.
    fn turn_back(&self, stream: TcpStream) {
        let most = self.peers.max_connections;
        let body = serde_json::json!({
            "code": "rate_limited",
            "message": format!("your address has {most} connections open. Close some, or raise --max-per-address"),
        });
        let head =
            "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nRetry-After: 1";
        let length = body.to_string().len();
        let reply =
            format!("{head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        if self.tls.is_none() {
            let _ = stream.into_std().and_then(|mut stream| stream.write(reply.as_bytes()));
        }
    }

    async fn serve(self, stream: TcpStream, peer: Peer) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return self.serve_http1(stream, peer).await };
        match timeout(HANDSHAKE_PATIENCE, tls.acceptor().accept(stream)).await {
            Ok(Ok(stream)) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => {
                self.serve_http2(stream, peer).await
            }
            Ok(Ok(stream)) => self.serve_http1(stream, peer).await,
            _ => {}
        }
    }

    async fn serve_http1(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: Peer,
    ) {
        let service = TowerToHyperService::new(self.router);
        let service = service_fn(move |request| service.call(from(&peer, request)));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_PATIENCE)
            .max_buf_size(MAX_HEAD_BYTES as usize)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(connection, self.stopping.cancelled(), |it| it.graceful_shutdown()).await;
    }

    async fn serve_http2(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: Peer,
    ) {
        let (service, used) = (TowerToHyperService::new(self.router), CancellationToken::new());
        let unused = used.clone().run_until_cancelled_owned(sleep(IDLE_PATIENCE));
        let service = service_fn(move |request| {
            used.cancel();
            service.call(from(&peer, request))
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_PATIENCE)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::select! {
            () = drive(connection, self.stopping.cancelled(), |it| it.graceful_shutdown()) => {}
            Some(()) = unused => {}
        }
    }
}

/// Most of the descriptors are left for the sandboxes.
pub fn max_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    (descriptors / 4).min(MAX_CONNECTIONS as u64) as usize
}

fn from(peer: &Peer, mut request: Request<Incoming>) -> Request<Incoming> {
    request.extensions_mut().insert(peer.clone());
    request
}

async fn drive<C: Future>(connection: C, stop: impl Future, wind_down: impl FnOnce(Pin<&mut C>)) {
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        _ = stop => wind_down(connection.as_mut()),
    }
    connection.await;
}
