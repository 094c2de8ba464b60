//! Requests that the operator asked for, such as for images and models. No sandbox is involved.
//!
//! The calls block, so they must not be made from an async task.

mod reach;
mod reply;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
pub use http::{HeaderMap, StatusCode};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
pub use reply::Reply;
use tokio::runtime::Runtime;
use tokio::time::timeout;
pub use url::Url;
use url::{Host, Position};

use crate::upstream::{OriginTls, UpstreamError, alternate_families, race};
use crate::web::headers::OWN_USER_AGENT;
use crate::wire::Stream;
use crate::{UpstreamProxy, limits};
use reach::Reach;

const MAX_REDIRECTS: usize = 10;
/// The longest wait for a reply's head, or for more of its body.
const SILENCE: Duration = Duration::from_secs(60);

/// Fetches from one site, and from wherever that site sends it.
#[derive(Clone)]
pub struct Fetcher(Arc<Shared>, Duration);

struct Shared {
    site: Url,
    /// Settled by the site's own addresses, when it is first dialled.
    reach: OnceLock<Reach>,
    proxy: UpstreamProxy,
    tls: OriginTls,
    tasks: Runtime,
}

/// It names a URL only by its origin: a query or a path may hold a token.
#[derive(Debug, thiserror::Error)]
#[error("could not fetch from {origin}: {reason}")]
pub struct FetchError {
    origin: String,
    reason: String,
}

impl FetchError {
    fn new(url: &Url, reason: impl ToString) -> Self {
        Self { origin: url.origin().ascii_serialization(), reason: reason.to_string() }
    }
}

impl Fetcher {
    /// `site` is the operator's choice, so it may be on loopback or a private network, or use
    /// plain HTTP. The host's `HTTPS_PROXY`, `NO_PROXY`, roots and `SSL_CERT_FILE` apply.
    pub fn new(site: &Url) -> Result<Self, FetchError> {
        let fault = |cause: &dyn ToString| FetchError::new(site, cause.to_string());
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(
            Arc::new(Shared {
                site: site.clone(),
                reach: OnceLock::new(),
                proxy: UpstreamProxy::from_env().map_err(|cause| fault(&cause))?,
                tls: OriginTls::new(&[]).map_err(|cause| fault(&cause))?,
                tasks: tasks.map_err(|cause| fault(&cause))?,
            }),
            SILENCE,
        ))
    }

    /// For a site that someone other than the operator chose: only public addresses are dialled.
    pub fn public_only(self) -> Self {
        self.0.reach.get_or_init(|| Reach::Public);
        self
    }

    /// Changes how long the site may stay silent.
    pub fn with_silence(self, silence: Duration) -> Self {
        Self(self.0, silence)
    }

    /// Follows redirects, and returns the last reply whatever its status.
    /// An `Authorization` header goes no further than `url`'s own scheme, host and port.
    pub fn get(&self, url: &Url, mut headers: HeaderMap) -> Result<Reply, FetchError> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.exchange(Method::GET, &url, &headers, Bytes::new())?;
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(Reply::new(self.clone(), url, headers, response));
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            let next = next.map_err(|_| FetchError::new(&url, "it redirects to no valid URL"))?;
            if next.origin() != url.origin() {
                headers.remove(header::AUTHORIZATION);
            }
            url = next;
        }
        Err(FetchError::new(&url, format_args!("there were over {MAX_REDIRECTS} redirects")))
    }

    /// Follows no redirect, and reads no body.
    pub fn post(
        &self,
        url: &Url,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<StatusCode, FetchError> {
        Ok(self.exchange(Method::POST, url, headers, body)?.status())
    }

    /// Posts, and reads a body of up to `limit` bytes. Follows no redirect.
    pub fn ask(
        &self,
        url: &Url,
        headers: &HeaderMap,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<(StatusCode, Vec<u8>), FetchError> {
        let (head, body) = self.exchange(Method::POST, url, headers, body.into())?.into_parts();
        let body = self
            .within_silence(Limited::new(body, limit).collect())
            .ok_or_else(|| FetchError::new(url, "it did not finish its answer in time"))?
            .map_err(|cause| FetchError::new(url, cause))?;
        Ok((head.status, body.to_bytes().into()))
    }

    fn exchange(
        &self,
        method: Method,
        url: &Url,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<http::Response<Incoming>, FetchError> {
        let stream = self.connect(url).map_err(|reason| FetchError::new(url, reason))?;
        let mut request = Request::builder()
            .method(method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::USER_AGENT, OWN_USER_AGENT)
            .body(Full::new(body))
            .map_err(|cause| FetchError::new(url, cause))?;
        request.headers_mut().extend(headers.clone());
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.send_request(request).await
        };
        self.within_silence(exchange)
            .ok_or_else(|| FetchError::new(url, "it did not answer in time"))?
            .map_err(|cause| FetchError::new(url, UpstreamError::exchange(&cause)))
    }

    fn within_silence<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.tasks.block_on(async { timeout(self.1, work).await.ok() })
    }

    fn connect(&self, url: &Url) -> Result<Stream, String> {
        let Shared { site, reach, proxy, tls, tasks } = &*self.0;
        let is_tls = url.scheme() == "https";
        let (Some(host), Some(port), true) =
            (url.host(), url.port_or_known_default(), is_tls || url.scheme() == "http")
        else {
            return Err("only https:// and http:// are supported".into());
        };
        if !is_tls && site.scheme() == "https" {
            return Err("an https:// site pointed to this unencrypted address".into());
        }
        let authority = format!("{host}:{port}");
        let hop = proxy.hop(url.scheme(), &authority).filter(|_| !is_loopback(&host));
        let name = host.to_string().trim_matches(['[', ']']).to_owned();
        let addresses = match hop {
            Some(_) => resolve(&name, port, limits::RESOLVE_BEHIND_PROXY).unwrap_or_default(),
            None => resolve(&name, port, limits::RESOLVE).map_err(|cause| cause.to_string())?,
        };
        if url.host() == site.host() {
            reach.get_or_init(|| Reach::of_site(&addresses));
        }
        reach.get().unwrap_or(&Reach::Public).check(&addresses)?;

        let connect = async {
            let mut stream = match &hop {
                None => dial(addresses).await?,
                Some(hop) => {
                    let fault = |cause: UpstreamError| UpstreamError::Proxy(cause.to_string());
                    let proxy = resolve(&hop.host, hop.port, limits::RESOLVE).map_err(fault)?;
                    let mut stream = dial(proxy).await.map_err(fault)?;
                    if hop.is_tls {
                        stream = tls.connect(stream, &hop.host, &[]).await.map_err(fault)?.stream;
                    }
                    timeout(limits::DIAL, hop.tunnel(stream, &authority))
                        .await
                        .map_err(|_| UpstreamError::Proxy("it did not answer in time".into()))??
                }
            };
            if is_tls {
                stream = tls.connect(stream, &name, &[b"http/1.1"]).await?.stream;
            }
            Ok(stream)
        };
        tasks.block_on(connect).map_err(|cause| match cause {
            UpstreamError::Untrusted(_) => format!(
                "{cause}. For a private authority, add its root to this machine's, or name it in \
                 SSL_CERT_FILE"
            ),
            other => other.to_string(),
        })
    }
}

/// A proxy would take these for itself.
pub fn is_loopback(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

async fn dial(addresses: Vec<SocketAddr>) -> Result<Stream, UpstreamError> {
    Ok(Box::new(race(addresses).await.map_err(UpstreamError::Unreachable)?.0))
}

/// On a thread of its own, since the C library's lookup cannot be cut short.
fn resolve(name: &str, port: u16, patience: Duration) -> Result<Vec<SocketAddr>, UpstreamError> {
    let unresolved = |cause: &dyn ToString| UpstreamError::Unresolved(cause.to_string());
    let (query, (sender, answer)) = ((name.to_owned(), port), mpsc::channel());
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(query.to_socket_addrs())))
        .map_err(|cause| unresolved(&cause))?;
    let found = answer.recv_timeout(patience).map_err(|_| unresolved(&"the lookup timed out"))?;
    Ok(alternate_families(found.map_err(|cause| unresolved(&cause))?.collect()))
}
