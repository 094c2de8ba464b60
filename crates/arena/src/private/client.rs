//! A client of the public HTTP API. It is the Arena's only way to a sandbox.

use std::net::SocketAddr;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http_body_util::{BodyDataStream, BodyExt};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::FOLDER;

/// The data of each server-sent event.
pub type Followed = BoxStream<'static, Value>;
type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    key: String,
}

#[derive(Clone)]
pub struct Sandbox {
    client: Client,
    id: String,
}

#[derive(Deserialize)]
pub struct Ran {
    pub stdout: String,
    pub exit_code: u8,
}

impl Client {
    pub fn new(address: SocketAddr, key: String) -> Self {
        Self { address, key }
    }

    pub async fn create(&self, request: Value) -> Result<Sandbox, String> {
        let made = self.call(Method::POST, "/sandboxes", request).await?;
        Ok(Sandbox { client: self.clone(), id: text(&made["sandbox_id"]) })
    }

    /// Makes the team that secrets are kept under, and gives the path of its vault.
    pub async fn open_vault(&self) -> Result<String, String> {
        let team = self.call(Method::POST, "/teams", json!({ "name": "default" })).await?;
        let path = format!("/teams/{}", text(&team["team_id"]));
        self.call(Method::POST, &format!("{path}/environments"), json!({ "name": "prod" })).await?;
        Ok(format!("{path}/vault/secrets"))
    }

    /// Gives the secret's path. The API wants a scope, but a native policy names its own hosts.
    pub async fn store(&self, vault: &str, name: &str, value: &str) -> Result<String, String> {
        let scopes = json!([{ "domain_regex": r"^unused\.test$" }]);
        let secret = json!({ "name": name, "value": value, "scopes": scopes });
        Ok(format!("{vault}/{}", text(&self.call(Method::POST, vault, secret).await?["secret_id"])))
    }

    /// What has gone already is no failure.
    pub async fn delete(&self, path: &str) {
        let _ = self.call(Method::DELETE, path, Value::Null).await;
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        read(self.send(method, path, body).await.map_err(|cause| cause.to_string())?).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Incoming, Fault> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, self.address.to_string())
            .header(AUTHORIZATION, format!("Bearer {}", self.key))
            .header(CONTENT_TYPE, "application/json")
            .body(if body.is_null() { String::new() } else { body.to_string() })?;
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let (mut sender, link) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(link);
        let (head, body) = sender.send_request(request).await?.into_parts();
        match head.status.is_success() {
            true => Ok(body),
            false => Err(text(&read(body).await?["message"]).into()),
        }
    }

    async fn follow(&self, path: &str) -> Result<Followed, String> {
        let body = self.send(Method::GET, path, Value::Null).await.map_err(|it| it.to_string())?;
        let mut unfinished = Vec::new();
        let pieces = BodyDataStream::new(body).take_while(|it| std::future::ready(it.is_ok()));
        Ok(pieces
            .flat_map(move |piece| {
                unfinished.extend_from_slice(&piece.unwrap_or_default());
                let whole =
                    unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
                let lines: Vec<u8> = unfinished.drain(..whole).collect();
                let data =
                    lines.split(|byte| *byte == b'\n').filter_map(|it| it.strip_prefix(b"data:"));
                stream::iter(Vec::from_iter(
                    data.filter_map(|it| serde_json::from_slice::<Value>(it).ok()),
                ))
            })
            .boxed())
    }
}

impl Sandbox {
    pub async fn call(&self, method: Method, route: &str, body: Value) -> Result<Value, String> {
        self.client.call(method, &format!("/sandboxes/{}{route}", self.id), body).await
    }

    pub async fn run(&self, line: &str, variables: Value, seconds: u64) -> Result<Ran, String> {
        let command = json!({ "cmd": line, "cwd": FOLDER, "envs": variables, "timeout": seconds });
        let result = self.call(Method::POST, "/commands", command).await?;
        serde_json::from_value(result).map_err(|cause| cause.to_string())
    }

    pub async fn write(&self, path: &str, data: &str) -> Result<(), String> {
        self.call(Method::POST, "/files", json!({ "path": path, "data": data })).await.map(drop)
    }

    pub async fn follow(&self, route: &str) -> Result<Followed, String> {
        self.client.follow(&format!("/sandboxes/{}{route}", self.id)).await
    }

    pub async fn audit(&self) -> Result<Followed, String> {
        self.client.follow(&format!("/audit/stream?sandbox={}", self.id)).await
    }

    pub async fn end(&self) {
        self.client.delete(&format!("/sandboxes/{}", self.id)).await;
    }
}

async fn read(body: Incoming) -> Result<Value, String> {
    let bytes = body.collect().await.map_err(|cause| cause.to_string())?.to_bytes();
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
