//! Lays command-line flags over a draft, through the same keys as the file.

use std::path::{Path, PathBuf};

use crate::draft::Draft;
use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::keys::{NETWORK, POLICY, SANDBOX};
use crate::mcp::MCP;
use crate::reader::{Setting, Shape};
use crate::secret_draft::{SecretDraft, variable_name};

/// The flags that shape a sandbox, as typed. Snapshots store them under these names.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Flags {
    pub allow: Vec<String>,
    pub learn: bool,
    pub secrets: Vec<String>,
    pub publish: Vec<String>,
    pub host_ports: Vec<String>,
    pub mounts: Vec<String>,
    pub env: Vec<String>,
    pub tools: Vec<String>,
    pub isolation: Option<String>,
    pub emulate: bool,
    pub trace_reads: bool,
    pub capture: bool,
    pub image: Option<String>,
    pub user: Option<String>,
    pub workspace_mode: Option<String>,
    pub apply: bool,
    pub continues: bool,
    pub review_layer: Option<String>,
    pub home: Option<String>,
    pub name: Option<String>,
    pub timeout: Option<String>,
    pub memory: Option<String>,
    pub cpus: Option<String>,
    pub disk: Option<String>,
    pub processes: Option<String>,
    /// A snapshot keeps the resolved path instead.
    #[serde(skip)]
    pub workspace: Option<PathBuf>,
}

impl Flags {
    /// The table, key and value of each flag that is set and has a key of its own name.
    pub fn settings(&self) -> Vec<(&'static str, &'static str, serde_json::Value)> {
        let values = serde_json::json!(self);
        let tables = POLICY.iter().filter_map(|table| match table.shape {
            Shape::Table(_, keys) if ["sandbox", "network"].contains(&table.name) => {
                Some((table.name, keys))
            }
            _ => None,
        });
        let keys = tables.flat_map(|(table, keys)| keys.iter().map(move |key| (table, key.name)));
        let is_set = |value: &serde_json::Value| {
            value.is_string()
                || *value == true
                || value.as_array().is_some_and(|all| !all.is_empty())
        };
        let settings = keys.map(|(table, key)| (table, key, values[key].clone()));
        settings.filter(|(_, _, value)| is_set(value)).collect()
    }
}

impl Draft {
    /// A flag replaces a single value and adds to a list. Relative paths start at `cwd`.
    pub fn apply_flags(&mut self, flags: &Flags, cwd: &Path) -> Result<(), PolicyError> {
        let by_key: [(&str, &str, &[String]); _] = [
            ("--allow", "allow", &flags.allow),
            ("--publish", "publish", &flags.publish),
            ("--host-port", "host_ports", &flags.host_ports),
            ("--mount", "mounts", &flags.mounts),
            ("--env", "env", &flags.env),
            ("--tool", "tools", &flags.tools),
            ("--isolation", "isolation", flags.isolation.as_slice()),
            ("--image", "image", flags.image.as_slice()),
            ("--user", "user", flags.user.as_slice()),
            ("--workspace-mode", "workspace_mode", flags.workspace_mode.as_slice()),
            ("--review-layer", "review_layer", flags.review_layer.as_slice()),
            ("--home", "home", flags.home.as_slice()),
            ("--name", "name", flags.name.as_slice()),
            ("--timeout", "timeout", flags.timeout.as_slice()),
            ("--memory", "memory", flags.memory.as_slice()),
            ("--cpus", "cpus", flags.cpus.as_slice()),
            ("--disk", "disk", flags.disk.as_slice()),
            ("--processes", "processes", flags.processes.as_slice()),
        ];
        for (flag, key, values) in by_key {
            values.iter().try_for_each(|text| self.apply_flag(flag, key, text, cwd))?;
        }
        self.learn |= flags.learn;
        self.sandbox.emulate |= flags.emulate;
        self.audit.reads |= flags.trace_reads;
        self.audit.capture |= flags.capture;
        self.sandbox.apply |= flags.apply;
        self.sandbox.continues |= flags.continues;
        // Not by key, since a folder's name need not be UTF-8.
        match &flags.workspace {
            Some(path) if path.as_os_str().is_empty() => {
                self.apply_flag("--workspace", "workspace", "", cwd)?
            }
            Some(path) if path.starts_with("~") => self.sandbox.workspace = Some(path.clone()),
            Some(path) => self.sandbox.workspace = Some(cwd.join(path).components().collect()),
            None => {}
        }
        flags.secrets.iter().try_for_each(|text| self.apply_secret_flag(text, cwd))
    }

    pub(crate) fn apply_flag(
        &mut self,
        flag: &str,
        name: &'static str,
        text: &str,
        folder: &Path,
    ) -> Result<(), PolicyError> {
        let key = SANDBOX.iter().chain(NETWORK).chain(MCP).find(|key| key.name == name);
        let Some(&(Shape::One(scalar, store) | Shape::List(scalar, store))) = key.map(|k| &k.shape)
        else {
            unreachable!("{flag} has no policy key");
        };
        scalar.store(
            self,
            store,
            Setting { key: name, text, place: &Place::flag(flag, text), folder },
        )
    }

    /// Adds hosts to the secret of that name, or makes one. Errors never repeat the flag's text,
    /// which may be a key that was pasted by mistake.
    fn apply_secret_flag(&mut self, text: &str, folder: &Path) -> Result<(), PolicyError> {
        let place = Place::Flag("--secret".into());
        let (name, hosts) = text.split_once('@').unwrap_or((text, ""));
        if name.contains('=') {
            return Err(place.error(
                "give NAME@HOST and no value, since other users and the shell's history can see a \
                 command line; store the value with `stockade secret set NAME`, or export NAME",
            ));
        }
        if name.trim().is_empty() || hosts.trim().is_empty() {
            return Err(place.error("expected NAME@HOST, as in OPENAI_API_KEY@api.openai.com"));
        }
        let env = Some(variable_name(&Setting { key: "env", text: name, place: &place, folder })?);
        let hosts = Entry::parse_list(hosts, &place)?;
        match self.secrets.iter_mut().find(|secret| secret.env == env) {
            Some(secret) => secret.hosts.extend(hosts),
            None => self.secrets.push(SecretDraft { place, env, hosts, ..SecretDraft::default() }),
        }
        Ok(())
    }
}
