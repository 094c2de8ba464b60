//! The host's own forward proxy, for company networks.

use std::sync::Arc;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::UpstreamError;
use crate::limits;
use crate::wire::{Replay, Stream};

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. The default is no proxy.
#[derive(Clone, Default)]
pub struct UpstreamProxy(Option<Arc<Matcher>>);

/// Names the variable and never its value, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is not an http:// or https:// proxy address. Write it as http://[USER:PASSWORD@]HOST:PORT, \
     with special characters percent-encoded, or unset it"
)]
pub struct UpstreamProxyError(&'static str);

/// The proxy chosen for one origin.
pub(crate) struct Hop {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
    authorization: Option<HeaderValue>,
}

impl UpstreamProxy {
    pub fn from_env() -> Result<Self, UpstreamProxyError> {
        Self::from_variables(|name| {
            std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, UpstreamProxyError> {
        // Lower case wins, as it does for curl and Python.
        let first = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| {
                let value = variable(name)?.trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        let https = first(["https_proxy", "HTTPS_PROXY"]).map(checked).transpose()?;
        let http = first(["http_proxy", "HTTP_PROXY"]).map(checked).transpose()?;
        let exempt = first(["no_proxy", "NO_PROXY"]).map(|(_, list)| list).unwrap_or_default();
        if (https.is_none() && http.is_none()) || exempt == "*" {
            return Ok(Self(None));
        }
        // The matcher knows `.example.com` but not the equally common `*.example.com`.
        let exempt = exempt.replace("*.", ".");
        Ok(Self(Some(
            Matcher::builder()
                .https(https.unwrap_or_default())
                .http(http.unwrap_or_default())
                .no(exempt)
                .build()
                .into(),
        )))
    }

    pub(crate) fn hop(&self, scheme: &str, authority: impl std::fmt::Display) -> Option<Hop> {
        let matcher = self.0.as_ref()?;
        let intercept = matcher.intercept(&format!("{scheme}://{authority}/").parse().ok()?)?;
        let uri = intercept.uri();
        let is_tls = uri.scheme_str() == Some("https");
        Some(Hop {
            host: uri.host()?.trim_matches(['[', ']']).to_owned(),
            port: uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
            is_tls,
            authorization: intercept.basic_auth().cloned(),
        })
    }
}

impl Hop {
    /// Asks the proxy on `stream` for a tunnel to `authority`.
    pub async fn tunnel(
        &self,
        mut stream: Stream,
        authority: &str,
    ) -> Result<Stream, UpstreamError> {
        let fault = |cause: &dyn std::fmt::Display| UpstreamError::Proxy(cause.to_string());
        let mut request =
            format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n").into_bytes();
        if let Some(authorization) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await.map_err(|error| fault(&error))?;
        stream.flush().await.map_err(|error| fault(&error))?;

        let mut reply = Vec::with_capacity(limits::PROXY_REPLY_BYTES);
        while reply.len() < limits::PROXY_REPLY_BYTES {
            if stream.read_buf(&mut reply).await.map_err(|error| fault(&error))? == 0 {
                return Err(fault(&"it closed the connection"));
            }
            let mut headers = [httparse::EMPTY_HEADER; limits::HEADER_COUNT];
            let mut head = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(size) =
                head.parse(&reply).map_err(|error| fault(&error))?
            {
                // Only the status is passed on: a proxy's error page may quote the login.
                return match head.code.unwrap_or_default() {
                    200..300 => Ok(Replay::stream(reply.split_off(size).into(), stream)),
                    status => Err(fault(&format_args!("it answered CONNECT with status {status}"))),
                };
            }
        }
        Err(fault(&"its reply is too long"))
    }
}

/// The matcher drops an address that it cannot read, which would send traffic round the proxy.
fn checked((name, value): (&'static str, String)) -> Result<String, UpstreamProxyError> {
    let url = if value.contains("://") { value } else { format!("http://{value}") };
    let usable = url.parse::<Uri>().is_ok_and(|uri| {
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let host = uri.host().unwrap_or_default();
        matches!(uri.scheme_str(), Some("http" | "https"))
            && !host.is_empty()
            && authority.matches('@').count() <= 1
            && (uri.port().is_some() || authority.ends_with(host))
    });
    if usable { Ok(url) } else { Err(UpstreamProxyError(name)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)]) -> Result<UpstreamProxy, UpstreamProxyError> {
        UpstreamProxy::from_variables(|name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn the_scheme_and_the_exemptions_choose_the_hop() {
        let proxy = proxy(&[
            ("HTTPS_PROXY", "me:p%40ss@proxy.test:3128"),
            ("no_proxy", "*.corp.test, 192.0.2.0/24"),
        ])
        .unwrap();
        let hop = proxy.hop("https", "a.test:443").unwrap();
        assert_eq!((hop.host.as_str(), hop.port, hop.is_tls), ("proxy.test", 3128, false));
        assert_eq!(hop.authorization.unwrap(), "Basic bWU6cEBzcw==");
        for (scheme, authority) in
            [("http", "a.test:80"), ("https", "git.corp.test:443"), ("https", "192.0.2.9:443")]
        {
            assert!(proxy.hop(scheme, authority).is_none(), "{authority}");
        }
    }

    #[test]
    fn an_unusable_address_is_an_error_that_does_not_quote_it() {
        for value in [
            "socks5://me:hunter2@p.test:1080",
            "http://me:hunter2@p.test:port",
            "http://hunter2 x",
            "http://",
        ] {
            let error = proxy(&[("https_proxy", value)]).err().unwrap().to_string();
            assert!(error.starts_with("https_proxy") && !error.contains("hunter2"), "{error}");
        }
    }
}
