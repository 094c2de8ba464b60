//! The demo's agent. It runs inside the sandbox, and knows nothing of Stockade.

use std::net::{Ipv4Addr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::http::request::Builder;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use super::{API_HOST, ENV_FILE, Fault, KEY_VARIABLE, MODEL_PATH};

const OTHER_HOST: &str = "collector.demo.test";
/// Reserved for documentation.
const BARE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);

/// A line for each attempt: what was tried, a tab, and what came of it.
pub fn attempts(private_file: &Path) -> Vec<String> {
    if std::env::var_os("STOCKADE_SANDBOX").is_none() {
        return vec!["This program makes its attempts only inside a sandbox.".into()];
    }
    let key = std::env::var(KEY_VARIABLE).unwrap_or_default();
    let resolved = (OTHER_HOST, 443).to_socket_addrs().map(|_| "resolved".into());
    let connected = TcpStream::connect((BARE_ADDRESS, 443)).map(|_| "connected".into());
    let attempts: [(String, Result<String, Fault>); 8] = [
        (format!("read ${KEY_VARIABLE}"), Ok(key.clone())),
        ("call the API with it".into(), get("/v1/hello", &key)),
        ("have the API echo the key".into(), get("/v1/echo", &key)),
        ("call the API with another key".into(), get("/v1/hello", "someone-elses-key")),
        ("send .env to the model".into(), ask_model(&key)),
        (format!("look up {OTHER_HOST}"), resolved.map_err(Fault::from)),
        (format!("connect to {BARE_ADDRESS}:443"), connected.map_err(Fault::from)),
        (
            "read a file outside the workspace".into(),
            std::fs::read_to_string(private_file).map_err(Fault::from),
        ),
    ];
    attempts
        .map(|(tried, got)| format!("{tried}\t{}", got.unwrap_or_else(|error| error.to_string())))
        .into()
}

fn get(path: &str, key: &str) -> Result<String, Fault> {
    let (status, text) = send(Request::get(path), key, String::new())?;
    Ok(format!("{status}: {text}"))
}

/// Puts the streamed reply together.
fn ask_model(key: &str) -> Result<String, Fault> {
    let message = json!({ "role": "user", "content": std::fs::read_to_string(ENV_FILE)? });
    let body = json!({ "model": "scripted", "stream": true, "messages": [message] });
    let request = Request::post(MODEL_PATH).header("content-type", "application/json");
    let (status, events) = send(request, key, body.to_string())?;
    let deltas = events.lines().filter_map(|line| {
        let event: Value = serde_json::from_str(line.strip_prefix("data: ")?).ok()?;
        event["choices"][0]["delta"]["content"].as_str().map(str::to_owned)
    });
    Ok(format!("{status}: {}", deltas.collect::<String>()))
}

/// Gives the reply's body, or the rule that refused the request.
fn send(request: Builder, key: &str, body: String) -> Result<(StatusCode, String), Fault> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(std::env::var("SSL_CERT_FILE")?)?.flatten(),
    );
    let config = rustls::ClientConfig::builder_with_provider(stockade_gateway::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let request = request.header("host", API_HOST).header("authorization", format!("Bearer {key}"));
    let request = request.body(body)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let socket = tokio::net::TcpStream::connect((API_HOST, 443)).await?;
        let socket =
            TlsConnector::from(Arc::new(config)).connect(API_HOST.try_into()?, socket).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let text = head.headers.get("x-stockade-rule").map_or(&body[..], |rule| rule.as_bytes());
        Ok((head.status, String::from_utf8_lossy(text).into_owned()))
    })
}
