//! Serves one world on the host's loopback, plainly and over TLS. The gateway routes its names there.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{Request, World};
use crate::error::Fault;
use crate::text::lossy;

const MAX_BODY_BYTES: usize = 16 << 20;

/// Dropping it closes the listeners and every connection.
pub struct Server {
    pub plain: SocketAddr,
    pub secure: SocketAddr,
    pub certificate_pem: String,
    _tasks: JoinSet<()>,
}

impl Server {
    pub async fn start(world: &Arc<World>, hosts: &BTreeSet<String>) -> Result<Self, Fault> {
        let identity = rcgen::generate_simple_self_signed(Vec::from_iter(hosts.iter().cloned()))?;
        let private_key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(stockade_gateway::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], private_key)?;
        let mut tasks = JoinSet::new();
        let mut listen = async |tls: Option<TlsAcceptor>| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let address = listener.local_addr();
            tasks.spawn(accept(listener, tls, world.clone()));
            address
        };
        let (plain, secure) = (listen(None).await?, listen(Some(Arc::new(config).into())).await?);
        Ok(Self { plain, secure, certificate_pem: identity.cert.pem(), _tasks: tasks })
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, world: Arc<World>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (tls, world) = (tls.clone(), world.clone());
        connections.spawn(async move {
            client.set_nodelay(true)?;
            match tls {
                Some(tls) => serve(tls.accept(client).await?, world).await,
                None => serve(client, world).await,
            }
        });
    }
}

async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin,
    world: Arc<World>,
) -> Result<(), Fault> {
    let service = service_fn(move |request| answer(request, world.clone()));
    Ok(http1::Builder::new().serve_connection(TokioIo::new(client), service).await?)
}

async fn answer(
    request: hyper::Request<Incoming>,
    world: Arc<World>,
) -> Result<hyper::Response<Full<Bytes>>, Fault> {
    let (head, body) = request.into_parts();
    let authority = head.headers.get(HOST).map(|value| lossy(value.as_bytes())).unwrap_or_default();
    let host = authority.split(':').next().unwrap_or_default().trim_end_matches('.');
    let request = Request {
        method: head.method.to_string(),
        host: host.to_ascii_lowercase(),
        path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        headers: head.headers,
        body: Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes(),
    };
    let reply = tokio::task::spawn_blocking(move || world.handle(&request)).await?;
    let response = hyper::Response::builder().status(reply.status);
    Ok(response.header(CONTENT_TYPE, reply.content_type).body(reply.body.into())?)
}
