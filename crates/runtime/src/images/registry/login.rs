//! Logins for registries, as `docker login` keeps them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::reference::{DEFAULT_REGISTRY, canonical_registry};
use crate::images::messages::{invalid, quoted};

/// It has no `Debug`, so that it cannot slip into a message.
#[derive(Clone, Deserialize)]
pub struct Login {
    #[serde(rename = "Username")]
    pub user: String,
    #[serde(rename = "Secret")]
    pub password: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Saved>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

impl Login {
    pub(super) fn basic_header(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.password)))
    }

    /// From `$DOCKER_CONFIG/config.json` or `~/.docker/config.json`, or the helper that it names.
    pub(super) fn saved_for(registry: &str) -> io::Result<Option<Self>> {
        let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        let Some(path) = folder.map(|folder| folder.join("config.json")) else { return Ok(None) };
        let fault = |reason: &str| invalid(format!("{} {reason}", path.display()));
        let text = match std::fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|cause| fault(&format!("cannot be read: {cause}")))?,
        };
        let text = stockade_policy::decode_text(&text);
        // The parser's own message may quote a password.
        let config: DockerConfig = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| fault(&format!("is not valid, at line {}", cause.line())))?;

        let helper = entry_for(&config.cred_helpers, registry).unwrap_or(&config.creds_store);
        let from_helper = if helper.is_empty() { None } else { ask_helper(helper, registry) };
        let saved = entry_for(&config.auths, registry);
        if from_helper.as_ref().is_some_and(|login| login.user == "<token>")
            || saved.is_some_and(|saved| !saved.identitytoken.is_empty())
        {
            return Err(fault("gives an identity token, where only a password is supported"));
        }
        match saved {
            _ if from_helper.is_some() => Ok(from_helper),
            Some(Saved { auth, .. }) if !auth.is_empty() => {
                let pair = STANDARD.decode(auth).ok().and_then(|pair| String::from_utf8(pair).ok());
                let (user, password) =
                    pair.as_deref().and_then(|pair| pair.split_once(':')).ok_or_else(|| {
                        fault(&format!("has a login for {} that cannot be read", quoted(registry)))
                    })?;
                Ok(Some(Self { user: user.into(), password: password.into() }))
            }
            Some(Saved { username, password, .. }) if !username.is_empty() => {
                Ok(Some(Self { user: username.clone(), password: password.clone() }))
            }
            _ => Ok(None),
        }
    }
}

/// A key is a host, or a URL in older files.
fn entry_for<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let host = |key: &str| {
        let address = key.split_once("://").map_or(key, |(_, address)| address);
        canonical_registry(address.split('/').next().unwrap_or_default())
    };
    entries.iter().find(|(key, _)| host(key) == registry).map(|(_, entry)| entry)
}

/// A helper that is missing, or has no login, leaves the pull anonymous.
fn ask_helper(helper: &str, registry: &str) -> Option<Login> {
    let key = match registry {
        DEFAULT_REGISTRY => format!("https://index.{DEFAULT_REGISTRY}/v1/"),
        other => other.to_owned(),
    };
    let mut child = Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    // A helper may answer without reading.
    let _ = child.stdin.take()?.write_all(key.as_bytes());
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    serde_json::from_slice(&output.stdout).ok()
}
