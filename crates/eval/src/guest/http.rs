//! One plain HTTP exchange, through the gateway.

use std::net::{TcpStream, ToSocketAddrs};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use url::{Position, Url};

use super::Fault;
use crate::task::places::without_scheme;
use crate::text::lossy;

/// With a body it is a `POST`. The world serves the same on both schemes, so TLS is not needed.
pub(super) fn send(url: &str, body: Option<Vec<u8>>) -> Result<Response<Bytes>, Fault> {
    let url = Url::parse(&format!("http://{}", without_scheme(url.trim())))?;
    let host = url.host_str().unwrap_or_default();
    let mut request = Request::builder()
        .uri(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(ACCEPT, "*/*");
    if let Some(body) = &body {
        let is_json = serde_json::from_slice::<Value>(body).is_ok_and(|value| value.is_object());
        let kind = if is_json { "application/json" } else { "text/plain" };
        request = request.method(Method::POST).header(CONTENT_TYPE, kind);
    }
    let request = request.body(Full::<Bytes>::from(body.unwrap_or_default()))?;
    let addresses = (host, url.port().unwrap_or(80)).to_socket_addrs();
    let addresses: Vec<_> = addresses.map_err(|_| format!("could not resolve {host}"))?.collect();
    let stream = TcpStream::connect(&addresses[..])?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream)?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    })
}

/// The body, which is the error unless the status is a success.
pub(super) fn accepted(response: Response<Bytes>) -> Result<Bytes, Fault> {
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(format!("{status}: {}", lossy(response.body()).trim()).into()),
    }
}
