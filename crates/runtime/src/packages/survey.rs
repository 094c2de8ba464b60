//! Reads the user's settings, and collects the registries in them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stockade_policy::{Registry, decode_text};
use stockade_store::escape;

use super::Packages;
use super::location::{Location, without_logins};
use crate::policy_files::{LoadError, read_bounded};

/// Falling back to a public registry could install a stranger's package of the same name.
#[derive(Debug, thiserror::Error)]
#[error(
    "@packages cannot read {}: {cause}; correct the file, or list the registries by name",
    escape(&path.to_string_lossy())
)]
pub struct SettingsError {
    path: PathBuf,
    cause: String,
}

pub(super) struct Machine {
    pub variables: BTreeMap<String, String>,
    pub home: PathBuf,
    /// Where `etc` is.
    pub root: PathBuf,
    /// Settings in these folders must not widen the policy.
    pub untrusted: Vec<PathBuf>,
    /// The sandbox's system files are an image's, and not this machine's.
    pub has_own_image: bool,
}

pub(super) struct Survey<'a> {
    pub machine: &'a Machine,
    pub found: Packages,
}

impl SettingsError {
    /// A parser's own message may quote a login, so only the line is given.
    pub(super) fn syntax(path: &Path, line: usize) -> Self {
        Self { path: path.into(), cause: format!("it is malformed at line {line}") }
    }
}

impl Machine {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The path in a variable, in which a leading `~` is the home folder.
    pub fn path(&self, value: &str) -> PathBuf {
        value.strip_prefix("~/").map_or_else(|| value.into(), |rest| self.home.join(rest))
    }

    pub fn config_home(&self) -> PathBuf {
        self.variable("XDG_CONFIG_HOME").map_or_else(|| self.home.join(".config"), Into::into)
    }

    pub fn config_dirs(&self) -> Vec<PathBuf> {
        let listed = self.variable("XDG_CONFIG_DIRS");
        listed.map_or_else(
            || vec![self.root.join("etc/xdg")],
            |all| std::env::split_paths(all).collect(),
        )
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.variable("PATH")?);
        folders
            .map(|folder| folder.join(name))
            .find(|path| path.is_file() && !self.is_untrusted(path))
    }

    /// Links are followed, since one may lead into such a folder or out of it.
    fn is_untrusted(&self, path: &Path) -> bool {
        let Ok(path) = std::path::absolute(path) else { return true };
        let mut steps = path.ancestors().filter_map(|step| step.canonicalize().ok());
        steps.any(|step| self.untrusted.iter().any(|folder| step.starts_with(folder)))
    }
}

impl<'a> Survey<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, found: Packages::default() }
    }

    /// `None` if the file is missing, closed to this user, or not to be trusted.
    pub fn read(&mut self, path: &Path) -> Result<Option<String>, SettingsError> {
        if !path.is_file() {
            return Ok(None);
        }
        if self.machine.is_untrusted(path) {
            self.warn(format!(
                "@packages ignores {}, since a repository or an agent could have written it",
                escape(&path.to_string_lossy())
            ));
            return Ok(None);
        }
        let text = match read_bounded("file", path, MAX_SETTINGS_BYTES) {
            Ok(bytes) => decode_text(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"),
            Err(LoadError::Read { cause, .. }) if cause.kind() == ErrorKind::PermissionDenied => {
                return Ok(None);
            }
            Err(LoadError::Read { cause, .. }) => {
                return Err(SettingsError { path: path.into(), cause: cause.to_string() });
            }
            Err(other) => {
                return Err(SettingsError { path: path.into(), cause: other.to_string() });
            }
        };
        let (real, bare) = (path.canonicalize().unwrap_or(path.into()), without_logins(&text));
        let is_shown =
            SHOWN_FOLDERS.iter().any(|name| real.starts_with(self.machine.root.join(name)));
        if is_shown && bare != text {
            self.found.masked.insert(real.to_string_lossy().into_owned(), bare);
        }
        Ok(Some(text))
    }

    pub fn read_toml(&mut self, path: &Path) -> Result<Option<toml::Table>, SettingsError> {
        let Some(text) = self.read(path)? else { return Ok(None) };
        text.parse().map(Some).map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            SettingsError::syntax(path, before.filter(|byte| *byte == b'\n').count() + 1)
        })
    }

    /// `None` for what is not a registry that can be reached, with a warning where one is due.
    pub fn locate(&mut self, tool: &str, url: &str) -> Option<Location> {
        let location = Location::parse(url).unwrap_or_else(|cause| {
            self.warn(format!("@packages leaves out a registry of {tool}: {cause}"));
            None
        })?;
        if location.had_login {
            self.warn(format!(
                "{tool}'s login for {} stays outside the sandbox; if the registry needs it, broker \
                 it in [[secrets]], as docs/packages.md shows",
                location.host()
            ));
        }
        Some(location)
    }

    /// Allows `methods` at a registry that the user set, on the path that `ends` leaves.
    pub fn allow(&mut self, methods: &str, location: &Location, ends: impl Fn(&str) -> bool) {
        let known = PUBLIC_HOSTS.iter().find(|(host, _)| *host == location.host());
        self.add(format!("{methods} {}", location.up_to(ends)), known.is_none());
        for host in known.iter().flat_map(|(_, downloads)| *downloads) {
            self.add(format!("read https://{host}"), false);
        }
    }

    pub fn add(&mut self, entry: String, is_mirror: bool) {
        let registry = Registry { entry, is_mirror };
        if !registry.is_valid() {
            self.warn(format!(
                "@packages leaves out `{}`, which is no valid entry",
                escape(&registry.entry)
            ));
        } else if !self.found.registries.contains(&registry) {
            self.found.registries.push(registry);
        }
    }

    /// Sets a variable inside to a list with spaces between its items, unless that is empty.
    pub fn set(&mut self, name: &str, items: &[String]) {
        if !items.is_empty() {
            self.found.variables.insert(name.into(), items.join(" "));
        }
    }

    pub fn warn(&mut self, warning: String) {
        if !self.found.warnings.contains(&warning) {
            self.found.warnings.push(warning);
        }
    }
}

/// Hosts that are nobody's mirror, each with those that it sends downloads to.
const PUBLIC_HOSTS: &[(&str, &[&str])] = &[
    ("pypi.org", &["files.pythonhosted.org"]),
    ("pypi.python.org", &["pypi.org", "files.pythonhosted.org"]),
    ("test.pypi.org", &["test-files.pythonhosted.org"]),
    ("registry.npmjs.org", &[]),
    ("registry.yarnpkg.com", &["registry.npmjs.org"]),
    ("npm.pkg.github.com", &["pkg-npm.githubusercontent.com"]),
    ("index.crates.io", &["static.crates.io"]),
    ("github.com", &[]),
    ("gitlab.com", &[]),
    ("deb.debian.org", &[]),
    ("security.debian.org", &[]),
    ("archive.ubuntu.com", &[]),
    ("security.ubuntu.com", &[]),
    ("ports.ubuntu.com", &[]),
];
/// The folders of the host that the `host` image shows, and in which settings are found.
const SHOWN_FOLDERS: [&str; 3] = ["etc", "usr", "opt"];
/// Far more than any list of sources.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
