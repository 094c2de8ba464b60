//! Checks one `[[secrets]]` table or `--secret` flag.

use std::collections::BTreeMap;

use crate::entry::{Entry, Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::host::Ports;
use crate::pattern::{Hosts, Pattern};
use crate::reader::Setting;
use crate::sandbox::is_variable_name;
use crate::secret::{Companions, Injection, OtherCredentials, Refresh, SecretBinding};

/// A secret as written. Its keys may come in any order, so most checks wait for `bind`.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecretDraft {
    pub place: Place,
    pub env: Option<String>,
    pub name: Option<String>,
    pub hosts: Vec<Entry>,
    pub inject: Option<String>,
    /// Keys that belong to one kind of injection.
    pub options: BTreeMap<&'static str, (String, Place)>,
    pub other_credentials: OtherCredentials,
    pub refresh: Option<RefreshDraft>,
    pub prefix: Option<String>,
    pub companions: Companions,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RefreshDraft {
    pub place: Place,
    pub url: Option<Pattern>,
    pub fields: Vec<String>,
}

impl SecretDraft {
    /// Keeps the value of an injection's key, if `is_valid` accepts each of its characters.
    pub fn option(
        &mut self,
        setting: &Setting,
        is_valid: fn(char) -> bool,
    ) -> Result<(), PolicyError> {
        let text = setting.trimmed()?;
        if let Some(bad) = text.chars().find(|character| !is_valid(*character)) {
            let message = format!("`{}` cannot contain {bad:?}", setting.key);
            return Err(setting.error(message).without_line());
        }
        self.options.insert(setting.key, (text.to_owned(), setting.place.clone()));
        Ok(())
    }

    pub fn set_prefix(&mut self, value: &Setting) -> Result<(), PolicyError> {
        self.prefix = Some(header_text(value)?);
        Ok(())
    }

    pub fn add_header(&mut self, name: &Setting, value: &Setting) -> Result<(), PolicyError> {
        let header = name.trimmed()?.to_ascii_lowercase();
        if !header.chars().all(is_word) || TRANSPORT_HEADERS.contains(&&*header) {
            return Err(name.error("this is not the name of a header that a secret may set"));
        }
        self.companions.headers.insert(header, header_text(value)?);
        Ok(())
    }

    pub fn add_param(&mut self, name: &Setting, value: &Setting) -> Result<(), PolicyError> {
        self.companions.params.insert(name.trimmed()?.into(), value.text.into());
        Ok(())
    }

    pub fn bind(
        &self,
        groups: &Groups,
        warnings: &mut Vec<String>,
    ) -> Result<SecretBinding, PolicyError> {
        let env = self.env.clone().ok_or_else(|| {
            self.place.error("a secret needs `env`, the variable that the agent reads its key from")
        })?;
        let mut hosts = Vec::new();
        for entry in &self.hosts {
            for written in groups.expand(entry)? {
                let pattern = bound_pattern(&written).map_err(|cause| entry.place.error(cause))?;
                warnings.extend(written.warning(&pattern));
                if matches!(pattern.hosts, Hosts::Below(_)) {
                    warnings.push(format!(
                        "{env} is sent to every host that matches {pattern}, whoever runs it"
                    ));
                }
                if !hosts.contains(&pattern) {
                    hosts.push(pattern);
                }
            }
        }
        if hosts.is_empty() {
            let message = format!("the secret {env} needs `hosts`, the hosts that may receive it");
            return Err(self.place.error(message));
        }
        let binding = SecretBinding {
            name: self.name.clone().unwrap_or_else(|| env.clone()),
            env,
            hosts,
            inject: self.injection()?,
            other_credentials: self.other_credentials,
            refresh: self.refresh.as_ref().map(RefreshDraft::finish).transpose()?,
            prefix: self.prefix.clone(),
            companions: self.companions.clone(),
        };
        check_additions(&binding).map_err(|cause| self.place.error(cause))?;
        let repeated = |name| binding.variables().filter(|other| *other == name).count() > 1;
        if binding.variables().any(repeated) {
            return Err(self.place.error(
                "`env` (the secret access key), `access_key_env` and `session_token_env` must be \
                 different variables",
            ));
        }
        Ok(binding)
    }

    fn injection(&self) -> Result<Injection, PolicyError> {
        let kind = self.inject.as_deref().unwrap_or("replace");
        let mut options = self.options.clone();
        let mut take = |key| options.remove(key).map(|(value, _)| value);
        let missing = |key| self.place.error(format!("inject = \"{kind}\" needs the key `{key}`"));
        let injection = match kind {
            "bearer" => Injection::Bearer,
            "header" => Injection::Header {
                header: take("header").ok_or_else(|| missing("header"))?.to_ascii_lowercase(),
            },
            "basic" => Injection::Basic { username: take("username") },
            "query" => Injection::Query { param: take("param").ok_or_else(|| missing("param"))? },
            "sigv4" => Injection::SigV4 {
                access_key_env: take("access_key_env").unwrap_or("AWS_ACCESS_KEY_ID".into()),
                session_token_env: take("session_token_env"),
                region: take("region"),
                service: take("service"),
            },
            _ => Injection::Replace,
        };
        if let Some((key, (_, place))) = options.pop_first() {
            let owner = match key {
                "header" => "header",
                "username" => "basic",
                "param" => "query",
                _ => "sigv4",
            };
            return Err(place.error(format!(
                "`{key}` has an effect only with inject = \"{owner}\"; set that, or remove the key"
            )));
        }
        if let Injection::Header { header } = &injection
            && TRANSPORT_HEADERS.contains(&header.as_str())
        {
            let message = format!("the {header} header steers the request and cannot carry a key");
            return Err(self.options["header"].1.error(message));
        }
        Ok(injection)
    }
}

impl RefreshDraft {
    pub fn set_url(&mut self, setting: &Setting) -> Result<(), PolicyError> {
        let written = Written::parse(setting.trimmed()?)
            .map_err(|cause| setting.error(cause).without_line_if(setting.text.contains('@')))?;
        if written.scheme != Some(Scheme::Https)
            || written.hosts.single().is_none()
            || written.ports == Some(Ports::Any)
        {
            return Err(setting.error(
                "a refresh endpoint is one https URL, such as https://auth.example.com/token",
            ));
        }
        self.url = Some(written.granting());
        Ok(())
    }

    fn finish(&self) -> Result<Refresh, PolicyError> {
        let url = self.url.clone().ok_or_else(|| self.place.error("`refresh` needs a `url`"))?;
        let fields = match self.fields.as_slice() {
            [] => DEFAULT_TOKEN_FIELDS.map(String::from).to_vec(),
            fields => fields.to_vec(),
        };
        Ok(Refresh { url, fields })
    }
}

/// What fails here is often the secret itself, pasted by mistake, so it is never shown.
pub(crate) fn variable_name(setting: &Setting) -> Result<String, PolicyError> {
    let name = setting.trimmed()?;
    if is_variable_name(name) {
        return Ok(name.to_owned());
    }
    Err(setting.error(NOT_A_VARIABLE).without_line())
}

pub(crate) fn vault_name(setting: &Setting) -> Result<String, PolicyError> {
    let name = setting.trimmed()?;
    if is_vault_name(name) {
        return Ok(name.to_owned());
    }
    let key = setting.key;
    let message = format!(
        "`{key}` names a vault entry: up to {MAX_VAULT_NAME_BYTES} letters, \
         digits, `_`, `-` and `.`"
    );
    Err(setting.error(message).without_line())
}

/// Whether a vault entry may have this name.
pub fn is_vault_name(name: &str) -> bool {
    (1..=MAX_VAULT_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && name.chars().all(is_word)
}

pub(crate) fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn header_text(setting: &Setting) -> Result<String, PolicyError> {
    if setting.text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Ok(setting.text.into());
    }
    Err(setting.error(format!("`{}` takes printable ASCII only", setting.key)).without_line())
}

fn check_additions(binding: &SecretBinding) -> Result<(), &'static str> {
    let SecretBinding { inject, prefix, companions, .. } = binding;
    if prefix.is_some() && !matches!(inject, Injection::Bearer | Injection::Header { .. }) {
        return Err("`prefix` has an effect only with inject = \"bearer\" or \"header\"");
    }
    let is_taken = match inject {
        Injection::Query { param } => companions.params.contains_key(param),
        _ => companions.headers.contains_key(inject.header()),
    };
    if is_taken { Err("`headers` or `params` would overwrite the secret itself") } else { Ok(()) }
}

fn bound_pattern(written: &Written) -> Result<Pattern, &'static str> {
    match (&written.hosts, written.scheme) {
        (Hosts::Any, _) => {
            Err("`*` would hand the secret to any host; name those that may have it")
        }
        (hosts @ Hosts::Network(_), _) if hosts.single().is_none() => {
            Err("a secret cannot be bound to a range of addresses; name each host")
        }
        (_, Some(Scheme::Http | Scheme::Other(_))) => {
            Err("a secret is attached only to HTTP over TLS; write https:// or just the host")
        }
        _ => Ok(written.granting()),
    }
}

const NOT_A_VARIABLE: &str = "expected the name of a variable, such as OPENAI_API_KEY (letters, \
    digits and underscores, with no `$`), and never its value; store a value with `stockade secret \
    set NAME`";
const DEFAULT_TOKEN_FIELDS: [&str; 3] = ["access_token", "refresh_token", "id_token"];
const TRANSPORT_HEADERS: [&str; 9] = [
    "host",
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
pub const MAX_VAULT_NAME_BYTES: usize = 128;
