//! The demo's API: a TLS server on loopback that demands one key. Its model is scripted.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::{API_HOST, Fault, MODEL_PATH};

pub(super) struct StandIn {
    pub address: SocketAddr,
    pub certificate_pem: String,
    requests: Receiver<String>,
    _tasks: Runtime,
}

impl StandIn {
    pub fn start(key: String) -> Result<Self, Fault> {
        let identity = rcgen::generate_simple_self_signed([API_HOST.to_owned()])?;
        let private_key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(stockade_gateway::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], private_key)?;
        let tasks = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = tasks.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let (log, requests) = channel();
        tasks.spawn(serve(listener, Arc::new(config).into(), key, log));
        Ok(Self { address, certificate_pem: identity.cert.pem(), requests, _tasks: tasks })
    }

    pub fn received(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, key: String, log: Sender<String>) {
    while let Ok((client, _)) = listener.accept().await {
        let (tls, key, log) = (tls.clone(), key.clone(), log.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| answer(request, &key, &log));
            let client = TokioIo::new(tls.accept(client).await?);
            Ok::<_, Fault>(http1::Builder::new().serve_connection(client, service).await?)
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    key: &str,
    log: &Sender<String>,
) -> Result<Response<String>, Fault> {
    let (request, body) = request.into_parts();
    let asked: Value =
        serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let prompt = asked["messages"][0]["content"].as_str().unwrap_or_default();
    let given = request
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok())
        .unwrap_or("nothing");
    let quoted: String = prompt.lines().map(|line| format!("\n    {line}")).collect();
    // Nobody listens once the tour is over.
    let _ = log.send(format!("{} {} with {given}{quoted}", request.method, request.uri.path()));
    let (status, body) = match request.uri.path() {
        _ if given.strip_prefix("Bearer ") != Some(key) => {
            (StatusCode::UNAUTHORIZED, "wrong key".into())
        }
        "/v1/echo" => (StatusCode::OK, format!("you sent {given}")),
        MODEL_PATH => return Ok(scripted_reply(prompt)),
        _ => (StatusCode::OK, "welcome".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    Ok(response)
}

/// Repeats the prompt's first value, one character an event.
fn scripted_reply(prompt: &str) -> Response<String> {
    let url = prompt.lines().next().and_then(|line| line.split_once('=')).unwrap_or_default().1;
    let text = format!("psql {url}");
    let deltas = text.chars().map(|one| json!({ "choices": [{ "delta": { "content": one } }] }));
    let mut response = Response::new(deltas.map(|delta| format!("data: {delta}\n\n")).collect());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response
}
