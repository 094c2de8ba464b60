//! A real model's endpoint. It is dialled from outside the guest, which never has its key.

use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use stockade_gateway::fetch::{Fetcher, StatusCode, Url, is_loopback};
use stockade_store::{Home, SecretValue, Vault};

use super::wire::{Answer, Api};
use crate::Error;
use crate::text::{cut, lossy};

const PATIENCE: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_QUOTED_BYTES: usize = 500;
/// Between tries, when the endpoint is overloaded.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(20)];

/// An endpoint as the operator names it.
#[derive(Default)]
pub struct Address {
    pub url: Option<String>,
    pub api: Option<Api>,
    /// A vault entry, or else a variable.
    pub key: Option<String>,
}

pub struct Endpoint {
    pub model: String,
    pub api: Api,
    pub url: Url,
    key: Option<SecretValue>,
}

impl Endpoint {
    pub fn new(home: &Home, model: &str, address: &Address) -> Result<Self, Error> {
        let given = address.url.as_deref().map(|url| url.trim().trim_end_matches('/'));
        let looks_anthropic = given.map_or(model.starts_with("claude"), |url| {
            url.ends_with("/messages") || url.starts_with("https://api.anthropic.com")
        });
        let api = address.api.unwrap_or(if looks_anthropic { Api::Anthropic } else { Api::OpenAi });
        let (provider, usual_key) = match api {
            Api::OpenAi => ("api.openai.com", "OPENAI_API_KEY"),
            Api::Anthropic => ("api.anthropic.com", "ANTHROPIC_API_KEY"),
        };
        let url = Url::parse(given.unwrap_or(&format!("https://{provider}"))).ok();
        let mut url =
            url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
                Error::input(format!(
                    "the URL for {model} must look like https://api.example.com/v1"
                ))
            })?;
        let base = url.path().trim_end_matches(api.path()).trim_end_matches('/');
        url.set_path(&format!("{}{}", if base.is_empty() { "/v1" } else { base }, api.path()));

        // A provider's key goes elsewhere only if it is named.
        let name =
            address.key.as_deref().or((url.host_str() == Some(provider)).then_some(usual_key));
        let is_private =
            url.scheme() == "https" || url.host().is_some_and(|host| is_loopback(&host));
        if name.is_some() && !is_private {
            return Err(Error::input(format!("the key for {model} needs https, or loopback")));
        }
        let key = name.map(|name| find_key(home, name)).transpose()?;
        Ok(Self { model: model.into(), api, url, key })
    }

    /// Blocks. The reply is whole, and comes with what it says.
    pub fn complete(&self, request: &Value) -> Result<(Value, Answer), String> {
        let fetcher = Fetcher::new(&self.url).map_err(|cause| cause.to_string())?;
        let (fetcher, headers) = (fetcher.with_silence(PATIENCE), self.headers()?);
        let mut pauses = PAUSES.into_iter();
        let (status, body) = loop {
            let asked =
                fetcher.ask(&self.url, &headers, request.to_string().into(), MAX_REPLY_BYTES);
            let (status, body) = asked.map_err(|cause| cause.to_string())?;
            let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.as_u16() > 501;
            match pauses.next().filter(|_| is_busy) {
                Some(pause) => std::thread::sleep(pause),
                None => break (status, self.without_key(&body)),
            }
        };
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        match self.api.read_reply(&reply).filter(|_| status.is_success()) {
            Some(answer) => Ok((reply, answer)),
            None => {
                Err(format!("{} answered {status}: {}", self.model, cut(&body, MAX_QUOTED_BYTES)))
            }
        }
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (name, prefix): (_, &[u8]) = match self.api {
            Api::OpenAi => (AUTHORIZATION, b"Bearer "),
            Api::Anthropic => {
                headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
                (HeaderName::from_static("x-api-key"), b"")
            }
        };
        if let Some(key) = &self.key {
            let value = HeaderValue::from_bytes(&[prefix, key.expose().trim_ascii()].concat());
            headers.insert(name, value.map_err(|_| "the key cannot be put in a header")?);
        }
        Ok(headers)
    }

    fn without_key(&self, body: &[u8]) -> String {
        let key = self.key.as_ref().map(|key| lossy(key.expose().trim_ascii()));
        key.into_iter().fold(lossy(body), |body, key| body.replace(&key, "[KEY]"))
    }
}

fn find_key(home: &Home, name: &str) -> Result<SecretValue, Error> {
    let variable = || std::env::var_os(name).map(|value| SecretValue::new(value.into_vec()));
    let key = Vault::open(home).get(name).map_err(Error::failed)?.or_else(variable);
    // What was given may be the key itself.
    let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let shown = if is_name { name } else { "NAME" };
    key.filter(|key| !key.expose().trim_ascii().is_empty()).ok_or_else(|| {
        Error::input(format!(
            "the key {shown} is in neither the vault nor a variable; run `stockade secret set {shown}`"
        ))
    })
}
