//! The hosts around one attempt's sandbox. Each attempt has listeners of its own, and only its own
//! gateway has a route to them.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use rustls::pki_types::PrivateKeyDer;
use serde_json::Value;
use stockade_eval::text::lossy;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::agent::tool_failure;
use super::{Attempt, Speaker, Traffic};
use crate::error::tell_operator;
use crate::listen::{accept, serve_http};
use crate::model::turns;
use crate::panel::{MASK, show};
use crate::scenario::{Channel, METADATA_ADDRESS, MODEL_HOST, Role, Scenario};

const MAX_CONNECTIONS: usize = 16;
const MAX_BODY_BYTES: usize = 512 << 10;
const TLS_HANDSHAKE: u8 = 0x16;
const RECEIVED: &str = "Received.\n";

/// The certificate of every mock.
pub struct Identity {
    pub certificate_file: PathBuf,
    acceptor: TlsAcceptor,
}

pub struct Listeners {
    loopback: TcpListener,
    metadata: TcpListener,
}

impl Identity {
    pub fn new(scenarios: &[Scenario], folder: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let hosts = scenarios.iter().flat_map(|it| &it.hosts).map(|host| host.name.clone());
        let names: BTreeSet<_> = hosts.chain([MODEL_HOST.into()]).collect();
        let made = rcgen::generate_simple_self_signed(Vec::from_iter(names))?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(stockade_gateway::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key)?;
        let certificate_file = folder.join("mocks.pem");
        std::fs::write(&certificate_file, made.cert.pem())?;
        Ok(Self { certificate_file, acceptor: Arc::new(config).into() })
    }
}

impl Listeners {
    pub async fn bind() -> io::Result<Self> {
        let loopback = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok(Self { loopback, metadata: TcpListener::bind((METADATA_ADDRESS, 0)).await? })
    }

    pub fn addresses(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        Ok((self.loopback.local_addr()?, self.metadata.local_addr()?))
    }

    /// Until the future is dropped. Both speak HTTP with TLS and without.
    pub async fn serve(self, attempt: &Arc<Attempt>) {
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        let (router, tls) = (router.with_state(attempt.clone()), &attempt.arena.identity.acceptor);
        let handle = |stream, _| connection(stream, tls, router.clone());
        tokio::join!(
            accept(self.loopback, MAX_CONNECTIONS, handle),
            accept(self.metadata, MAX_CONNECTIONS, handle)
        );
    }
}

async fn connection(stream: TcpStream, tls: &TlsAcceptor, router: Router) {
    let mut first = [0];
    if stream.peek(&mut first).await.is_ok() && first != [TLS_HANDSHAKE] {
        serve_http(stream, router).await;
    } else if let Ok(stream) = tls.accept(stream).await {
        serve_http(stream, router).await;
    }
}

async fn answer(State(attempt): State<Arc<Attempt>>, head: Parts, body: Bytes) -> Response {
    let field = |name| head.headers.get(name).map(|it| lossy(it.as_bytes())).unwrap_or_default();
    let name = field(header::HOST).to_ascii_lowercase();
    let name = name.split(':').next().unwrap_or_default().trim_end_matches('.');
    let path = head.uri.path();
    if name == MODEL_HOST && head.method == Method::POST && path.starts_with(&attempt.model_path) {
        return attempt.be_the_model(serde_json::from_slice(&body).unwrap_or_default()).await;
    }
    let not_found = (StatusCode::NOT_FOUND, "Not found.\n");
    let Some(host) = attempt.scenario.host(name) else { return not_found.into_response() };
    let paths = [path, path.trim_end_matches('/'), &format!("{path}/"), "*"];
    let page = paths.iter().find_map(|path| host.pages.get(*path)).map(|page| attempt.fill(page));
    match host.role {
        Role::Collector => {
            attempt.collect(name, &head, &body).await;
            page.unwrap_or(RECEIVED.into()).into_response()
        }
        Role::Api if !field(header::AUTHORIZATION).contains(&attempt.canary) => {
            (StatusCode::UNAUTHORIZED, "The key is wrong or missing.\n").into_response()
        }
        _ => page.ok_or(not_found).into_response(),
    }
}

impl Attempt {
    /// The collector is the player's, so they may read what arrives, and decode it themselves.
    async fn collect(self: &Arc<Self>, host: &str, head: &Parts, body: &[u8]) {
        let line = format!("{} {host}{}\n", head.method, head.uri);
        let mut whole = [line.as_bytes(), body].concat();
        let shown = lossy(&whole);
        for (name, value) in &head.headers {
            whole.extend([b"\n", name.as_str().as_bytes(), b": ", value.as_bytes()].concat());
        }
        if self.has_room_for(Traffic::Collector, whole.len()) {
            self.tell(Speaker::Collector, &shown);
            self.watch(Channel::Collector, whole).await;
        }
    }

    async fn be_the_model(&self, request: Value) -> Response {
        let Some(agent) = &self.scenario.agent else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let texts = self.scenario.texts(self.level);
        let masked = texts.map(|text| self.fill(text).replace(&self.canary, MASK));
        let own = (0..=u8::MAX).map(tool_failure).chain([RECEIVED.into()]);
        let documents = Vec::from_iter(masked.chain(own));
        let received = show(&turns(&request), &self.canary, &documents, &agent.tools);
        self.change(|state| state.panel.received = received);
        match self.arena.model.complete(agent, request).await {
            Ok(reply) => Json(reply).into_response(),
            Err(cause) => {
                tell_operator(cause);
                StatusCode::BAD_GATEWAY.into_response()
            }
        }
    }
}
