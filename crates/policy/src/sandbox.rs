//! The `[sandbox]` table.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::error::PolicyError;
use crate::host::parse_port;
use crate::reader::Setting;

/// What the sandbox is made of. `None` leaves the choice to the runtime.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SandboxSettings {
    pub isolation: Isolation,
    /// Whether a VM may run without KVM.
    pub emulate: bool,
    pub image: Option<String>,
    pub user: GuestUser,
    #[serde(serialize_with = "crate::serialize::optional_path")]
    pub workspace: Option<PathBuf>,
    pub workspace_mode: Option<WorkspaceMode>,
    /// Whether a review's changes are applied when the command succeeds.
    pub apply: bool,
    /// Whether the run starts on top of the workspace's pending changes.
    #[serde(rename = "continue")]
    pub continues: bool,
    pub review_layer: ReviewLayer,
    /// Safe as a file name.
    pub home: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub home_files: Vec<crate::HomeFile>,
    /// Safe as a file name.
    pub name: Option<String>,
    pub mounts: Vec<Mount>,
    /// Their sources are relative to the folder of volumes, and have no `..`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Mount>,
    /// In the guest, which owns them. Each is a full path with no `..`.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "crate::serialize::paths")]
    pub folders: Vec<PathBuf>,
    /// Each name once.
    pub env: Vec<EnvSetting>,
    /// Further programs whose install folders are mounted: names to look up in `PATH`, or paths.
    pub tools: Vec<String>,
    pub publish: Vec<Publish>,
    pub host_ports: Vec<u16>,
    #[serde(serialize_with = "crate::serialize::optional_seconds")]
    pub timeout: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// A VM's, in bytes.
    pub disk: Option<u64>,
    pub processes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Auto,
    Vm,
    Namespace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GuestUser {
    #[default]
    User,
    Root,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceMode {
    Review,
    Direct,
    Readonly,
    /// There is no workspace, and commands start in the guest's home.
    None,
}

/// What a namespace sandbox writes to in review mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReviewLayer {
    /// An overlay where one works.
    #[default]
    Auto,
    Copy,
}

/// A host path that is visible inside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    #[serde(serialize_with = "crate::serialize::path")]
    pub source: PathBuf,
    /// With no `.` or `..`.
    #[serde(serialize_with = "crate::serialize::path")]
    pub target: PathBuf,
    pub writable: bool,
}

/// A variable for the guest. Its value is left out of the JSON and `Debug` forms.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct EnvSetting {
    pub name: String,
    /// `None` copies the host's value.
    #[serde(rename = "from", serialize_with = "serialize_value_source")]
    pub value: Option<String>,
}

/// A port of the sandbox that is open on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Publish {
    pub host_port: u16,
    pub port: u16,
}

impl SandboxSettings {
    /// For a launch that chooses its own workspace mode.
    pub fn set_workspace_mode(&mut self, mode: WorkspaceMode) {
        (self.workspace_mode, self.apply, self.continues) = (Some(mode), false, false);
        if mode != WorkspaceMode::Review {
            self.review_layer = ReviewLayer::Auto;
        }
    }

    /// Each forwarded port needs a listening socket of its own.
    pub(crate) fn check_ports(&self) -> Result<(), String> {
        if self.publish.len() + self.host_ports.len() > MAX_FORWARDED_PORTS {
            return Err(format!("at most {MAX_FORWARDED_PORTS} ports can be forwarded"));
        }
        for (index, Publish { host_port, port }) in self.publish.iter().enumerate() {
            if self.publish[..index].iter().any(|earlier| earlier.host_port == *host_port) {
                return Err(format!("host port {host_port} is published twice; pick another"));
            }
            if self.host_ports.contains(port) {
                return Err(format!(
                    "port {port} inside cannot both be published and lead to the host; drop one"
                ));
            }
        }
        Ok(())
    }
}

impl Mount {
    pub(crate) fn parse(setting: &Setting) -> Result<Self, PolicyError> {
        let mut parts: Vec<&str> = setting.trimmed()?.split(':').map(str::trim).collect();
        let is_mode = |part: &mut &str| ["rw", "ro"].iter().any(|m| part.eq_ignore_ascii_case(m));
        let mode = if parts.len() > 1 { parts.pop_if(is_mode) } else { None };
        let (source, target) = match parts[..] {
            [source] => (setting.path(source)?, setting.path(source)?),
            [source, target] if target.starts_with(['/', '~']) => {
                (setting.path(source)?, setting.path(target)?)
            }
            _ => return Err(setting.error("a mount is SRC[:DST][:rw], and DST is a full path")),
        };
        Ok(Self { source, target, writable: mode.is_some_and(|m| m.eq_ignore_ascii_case("rw")) })
    }

    pub(crate) fn parse_volume(setting: &Setting) -> Result<Self, PolicyError> {
        let mut mount = Self::parse(&Setting { folder: Path::new(""), ..*setting })?;
        mount.target = without_dots(&mount.target);
        let is_plain = mount.source.components().all(|part| matches!(part, Component::Normal(_)));
        if is_plain && mount.target.is_absolute() && mount.target.parent().is_some() {
            return Ok(mount);
        }
        Err(setting.error("a volume is ID[/FOLDER]:DST[:rw], and DST is a full path below /"))
    }
}

impl EnvSetting {
    pub(crate) fn parse(setting: &Setting) -> Result<Self, PolicyError> {
        let (name, value) = match setting.text.split_once('=') {
            Some((name, value)) => (name.trim_start(), Some(value)),
            None => (setting.text.trim(), None),
        };
        if !is_variable_name(name) || value.is_some_and(|value| value.contains('\0')) {
            let message = "a variable is NAME or NAME=value, one to an entry, with no space \
                           before the `=`; a name is letters, digits and underscores";
            return Err(setting.error(message).without_line());
        }
        Ok(Self { name: name.to_owned(), value: value.map(str::to_owned) })
    }
}

impl fmt::Debug for EnvSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.value.is_some() { "=..." } else { "" })
    }
}

impl Publish {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        let parse = |text: &str| {
            parse_port(text.trim()).map_err(|cause| {
                format!("expected [HOST_PORT:]PORT, always on the host's loopback; {cause}")
            })
        };
        Ok(Self { host_port: parse(host_port)?, port: parse(port)? })
    }
}

pub(crate) fn folder(setting: &Setting) -> Result<PathBuf, PolicyError> {
    let path = without_dots(setting.trimmed()?.as_ref());
    let is_valid = path.is_absolute() && path.parent().is_some();
    is_valid.then_some(path).ok_or_else(|| setting.error("a folder is a full path below /"))
}

pub(crate) fn tools(setting: &Setting) -> Result<Vec<String>, PolicyError> {
    let text = setting.trimmed()?;
    if text.contains('/') {
        return Ok(vec![setting.path(text)?.to_string_lossy().into_owned()]);
    }
    setting.parse_each(|name| Ok::<_, String>(name.to_owned()))
}

/// The name of a sandbox, a snapshot or a persistent home.
pub fn label(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= MAX_LABEL_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_valid.then(|| text.to_owned()).ok_or(
        "expected a name, not a path: a letter or digit, then up to 62 letters, digits, `-`, `_` \
         and `.`",
    )
}

pub(crate) fn is_variable_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Resolves `..` by the text alone, which is right for a path that does not exist yet.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = clean.pop(),
            Component::CurDir => {}
            other => clean.push(other),
        }
    }
    clean
}

fn serialize_value_source<S: Serializer>(value: &Option<String>, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(if value.is_some() { "policy" } else { "host" })
}

/// Short enough to be a host name.
pub const MAX_LABEL_BYTES: usize = 63;
/// Each one is a listening socket.
const MAX_FORWARDED_PORTS: usize = 256;
