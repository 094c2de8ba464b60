//! Requests to one repository of a registry, logging in when it asks.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read};

use hyper::header::{self, HeaderValue};
use serde::Deserialize;
use stockade_gateway::fetch::{Fetcher, HeaderMap, Reply, StatusCode, Url};
use stockade_sandbox::image::Digest;

use super::Pull;
use super::login::Login;
use super::reference::Reference;
use crate::images::messages::{invalid, quoted};
use crate::images::oci::{self, Blobs};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub(super) struct Session<'a> {
    reference: &'a Reference,
    site: Url,
    fetcher: Fetcher,
    /// Else a saved one is looked for, and only once the registry asks.
    login: Option<&'a Login>,
    is_untrusted: bool,
    authorization: RefCell<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Session<'a> {
    pub fn new(reference: &'a Reference, scheme: &str, pull: &'a Pull<'_>) -> io::Result<Self> {
        let site = reference.site(scheme).map_err(invalid)?;
        let fetcher = Fetcher::new(&site).map_err(unreachable)?;
        let (login, is_untrusted) = (pull.login.as_ref(), pull.is_untrusted);
        let fetcher = if is_untrusted { fetcher.public_only() } else { fetcher };
        Ok(Self {
            reference,
            site,
            fetcher,
            login,
            is_untrusted,
            authorization: RefCell::new(None),
        })
    }

    /// `path` starts at the repository.
    pub fn get(&self, path: &str) -> io::Result<Reply> {
        let url = self.site.join(path).map_err(io::Error::other)?;
        let mut reply = self.send(&url)?;
        // Also in the middle of a pull, since tokens last only minutes. A host that the registry
        // redirected to has no business asking.
        if reply.status == StatusCode::UNAUTHORIZED && reply.url.origin() == self.site.origin() {
            self.authorization.replace(Some(self.answer_challenge(&reply)?));
            reply = self.send(&url)?;
        }
        successful(reply)
    }

    fn send(&self, url: &Url) -> io::Result<Reply> {
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        headers.extend(self.authorization.borrow().clone().map(|it| (header::AUTHORIZATION, it)));
        self.fetcher.get(url, headers).map_err(unreachable)
    }

    fn answer_challenge(&self, reply: &Reply) -> io::Result<HeaderValue> {
        let login = match self.login {
            Some(login) => Some(login.clone()),
            None if self.is_untrusted => None,
            None => Login::saved_for(&self.reference.registry)?,
        };
        let basic = login.map(|login| secret_header(login.basic_header())).transpose()?;
        let challenges = reply.headers.get_all(header::WWW_AUTHENTICATE).iter();
        let bearer = challenges
            .filter_map(|value| value.to_str().ok()?.split_once(' '))
            .find(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some((_, challenge)) = bearer else {
            return basic.ok_or_else(|| {
                io::Error::new(ErrorKind::PermissionDenied, "the registry wants a login")
            });
        };
        let realm = parameter(challenge, "realm").and_then(|realm| Url::parse(realm).ok());
        let mut realm = realm.ok_or_else(|| invalid("the registry names no place to log in"))?;
        realm
            .query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.reference.repository));
        let headers = basic.map(|basic| (header::AUTHORIZATION, basic)).into_iter().collect();
        let reply = successful(self.fetcher.get(&realm, headers).map_err(unreachable)?)?;
        let grant = serde_json::from_slice::<Grant>(&oci::read_small("token", reply, None)?).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        let token = token.ok_or_else(|| invalid("the registry's login service gave no token"))?;
        secret_header(format!("Bearer {token}"))
    }
}

impl Blobs for Session<'_> {
    fn manifest(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.get(&format!("manifests/{digest}"))?))
    }

    fn blob(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.get(&format!("blobs/{digest}"))?))
    }
}

fn successful(reply: Reply) -> io::Result<Reply> {
    let (status, host) = (reply.status, reply.url.host_str().unwrap_or_default().to_owned());
    let kind = match status {
        StatusCode::OK => return Ok(reply),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::PermissionDenied,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        _ => ErrorKind::ConnectionAborted,
    };
    let body: serde_json::Value = oci::parse("reply", reply, None).unwrap_or_default();
    let message = body["errors"][0]["message"].as_str();
    let message = message.map(|text| format!(" ({})", quoted(text))).unwrap_or_default();
    Err(io::Error::new(kind, format!("{host} answered {status}{message}")))
}

fn unreachable(cause: stockade_gateway::fetch::FetchError) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, cause)
}

fn secret_header(text: String) -> io::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).map_err(|_| invalid("its token is not text"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// From `realm="https://…",service=name`. A quoted value may hold commas.
pub(crate) fn parameter<'a>(mut challenge: &'a str, wanted: &str) -> Option<&'a str> {
    loop {
        let (name, rest) = challenge.split_once('=')?;
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        if name.trim_matches([',', ' ']).eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
        challenge = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::parameter;

    #[test]
    fn a_challenge_may_quote_commas() {
        let challenge =
            r#"scope="repository:a:pull,realm=x", Realm="https://a.test/t?b=c",service=s"#;
        let found = ["realm", "service", "error"].map(|name| parameter(challenge, name));
        assert_eq!(found, [Some("https://a.test/t?b=c"), Some("s"), None]);
    }
}
