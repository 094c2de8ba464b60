//! Finds what `@packages` stands for, in the settings of the user's own package managers.

mod apt;
mod cargo;
mod location;
mod npm;
mod python;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_policy::{Isolation, Registry, SandboxSettings};
use stockade_sandbox::GeneratedFile;

pub use survey::SettingsError;
use survey::{Machine, Survey};

/// Snapshots hold it, so its fields are a stored format. It holds no login.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Packages {
    pub registries: Vec<Registry>,
    pub warnings: Vec<String>,
    /// What points the tools inside at the same registries. Files go by `GeneratedFile::name`.
    variables: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    /// System files that hold a login, as the `host` image shows them instead.
    masked: BTreeMap<String, String>,
}

impl Packages {
    pub fn find(settings: &SandboxSettings, folder: &Path) -> Result<Self, SettingsError> {
        let text = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let home = stockade_sandbox::host_image::user_home();
        let is_on_host = settings.isolation != Isolation::Vm
            && settings.image.as_deref().is_none_or(|name| name == "host");
        let machine = Machine {
            variables: std::env::vars_os().filter_map(text).collect(),
            untrusted: writable_folders(settings, folder, &home),
            root: "/".into(),
            has_own_image: !is_on_host,
            home,
        };
        Self::on(&machine)
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.variables.iter().map(|(name, value)| (name.into(), value.into()))
    }

    pub fn files(&self) -> impl Iterator<Item = GeneratedFile> {
        self.files.iter().map(|(name, text)| GeneratedFile::new(name, text.as_str(), &[]))
    }

    pub fn masks(&self) -> impl Iterator<Item = GeneratedFile> {
        self.masked.iter().enumerate().map(|(number, (path, text))| {
            GeneratedFile::new(&format!("without-login-{number}"), text.as_str(), &[path])
        })
    }

    fn on(machine: &Machine) -> Result<Self, SettingsError> {
        let mut survey = Survey::new(machine);
        python::survey(&mut survey)?;
        npm::survey(&mut survey)?;
        cargo::survey(&mut survey)?;
        apt::survey(&mut survey)?;
        Ok(survey.found)
    }
}

/// Where a repository or an agent may have put a file. A read-only workspace counts too.
fn writable_folders(settings: &SandboxSettings, folder: &Path, home: &Path) -> Vec<PathBuf> {
    // `policy check` may be run in the home folder, which is never taken as a workspace.
    let implicit = Some(folder).filter(|folder| !home.starts_with(folder));
    let mounts = settings.mounts.iter().filter(|mount| mount.writable);
    let folders = settings.workspace.as_deref().or(implicit).into_iter();
    let folders = folders.chain(mounts.map(|mount| mount.source.as_path()));
    folders
        .flat_map(|folder| [Some(folder.to_owned()), folder.canonicalize().ok()])
        .flatten()
        .collect()
}
