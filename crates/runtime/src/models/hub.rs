//! Talks to huggingface.co, or to the hub that `HF_ENDPOINT` names.

use std::env;
use std::io::Read;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderValue, RANGE};
use ring::digest;
use serde::Deserialize;
use stockade_gateway::fetch::{Fetcher, HeaderMap, Reply, StatusCode, Url};

use super::{HubName, ModelsError};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_LISTING_BYTES: u64 = 4 << 20;

pub struct Hub<'a> {
    name: &'a HubName,
    endpoint: String,
    headers: HeaderMap,
}

/// One file of a model, as the hub lists it.
#[derive(Deserialize)]
pub struct Listed {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's id of the file.
    oid: String,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    /// SHA-256.
    oid: String,
}

impl<'a> Hub<'a> {
    pub fn new(name: &'a HubName) -> Result<Self, ModelsError> {
        if is_on("HF_HUB_OFFLINE") {
            return Err(name.refusal("HF_HUB_OFFLINE is set. Unset it to download"));
        }
        let mut headers = HeaderMap::new();
        if let Some(token) = variable("HF_TOKEN") {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            headers
                .insert(AUTHORIZATION, value.map_err(|_| name.refusal("HF_TOKEN is not a token"))?);
        }
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        Ok(Self { name, endpoint: endpoint.trim_end_matches('/').into(), headers })
    }

    pub fn list(&self) -> Result<Vec<Listed>, ModelsError> {
        let path = format!("api/models/{}/tree/main", self.name.as_str());
        let reply = self.get(&path, self.headers.clone(), "HF_HUB_ETAG_TIMEOUT")?;
        if matches!(reply.status.as_u16(), 401 | 403 | 404) {
            return Err(self.name.refusal(format_args!(
                "the hub answered {}. Check the name. A private or gated model needs HF_TOKEN",
                reply.status
            )));
        }
        let listing = std::io::BufReader::new(reply.ok()?.take(MAX_LISTING_BYTES));
        serde_json::from_reader(listing).map_err(|cause| {
            self.name.refusal(format_args!("the hub's list of files is unreadable: {cause}"))
        })
    }

    /// The file from `offset` on, with status 206, or else the whole of it, with status 200.
    pub fn open(&self, file: &Listed, offset: u64) -> Result<Reply, ModelsError> {
        let mut headers = self.headers.clone();
        if let (1.., Ok(range)) = (offset, HeaderValue::try_from(format!("bytes={offset}-"))) {
            headers.insert(RANGE, range);
        }
        let path = format!("{}/resolve/main/{}", self.name.as_str(), file.path);
        let reply = self.get(&path, headers, "HF_HUB_DOWNLOAD_TIMEOUT")?;
        Ok(if reply.status == StatusCode::PARTIAL_CONTENT { reply } else { reply.ok()? })
    }

    fn get(&self, path: &str, headers: HeaderMap, timeout: &str) -> Result<Reply, ModelsError> {
        let url = Url::parse(&format!("{}/{path}", self.endpoint));
        let url = url.map_err(|_| {
            self.name.refusal(format_args!("HF_ENDPOINT must be a URL like {DEFAULT_ENDPOINT}"))
        })?;
        let mut fetcher = Fetcher::new(&url)?;
        if let Some(seconds) = variable(timeout) {
            let silence =
                seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            let fault = || self.name.refusal(format_args!("{timeout} must be a number of seconds"));
            fetcher = fetcher.with_silence(silence.ok_or_else(fault)?);
        }
        Ok(fetcher.get(&url, headers)?)
    }
}

impl Listed {
    /// Whether `content` has the digest that the hub lists.
    pub fn is(&self, mut content: impl Read) -> std::io::Result<bool> {
        let (algorithm, header, expected) = match &self.lfs {
            Some(large) => (&digest::SHA256, String::new(), &large.oid),
            None => (&digest::SHA1_FOR_LEGACY_USE_ONLY, format!("blob {}\0", self.size), &self.oid),
        };
        let mut hash = digest::Context::new(algorithm);
        hash.update(header.as_bytes());
        let mut buffer = vec![0; 1 << 20];
        loop {
            match content.read(&mut buffer)? {
                0 => return Ok(hex::encode(hash.finish()) == *expected),
                length => hash.update(&buffer[..length]),
            }
        }
    }
}

/// A switch, as the hub's own clients read one.
pub fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
