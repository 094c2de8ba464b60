//! Where Stockade keeps its state and configuration.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{StorageError, files};

/// Finding the home touches no file; each folder is made when something is first written to it.
#[derive(Clone, Debug)]
pub struct Home {
    state: PathBuf,
    config: PathBuf,
    /// The default folders, when `$STOCKADE_HOME` overrides them. They may hold another vault.
    overridden: Vec<PathBuf>,
}

impl Home {
    /// `$STOCKADE_HOME`, else the XDG state and configuration folders.
    pub fn discover() -> Result<Self, StorageError> {
        Self::from_variables(|name| match name {
            // Falls back to the password database.
            "HOME" => std::env::home_dir().map(OsString::from),
            _ => std::env::var_os(name),
        })
    }

    /// A home with state and configuration both in `folder`.
    pub fn at(folder: impl AsRef<Path>) -> Result<Self, StorageError> {
        let folder = folder.as_ref();
        let state = std::path::absolute(folder).map_err(StorageError::file("find", folder))?;
        Ok(Self { config: state.clone(), state, overridden: Vec::new() })
    }

    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    pub fn config_dir(&self) -> &Path {
        &self.config
    }

    /// A folder for control sockets and other files that last for one run. This makes it.
    pub fn run_dir(&self) -> Result<PathBuf, StorageError> {
        let folder = self.state.join("run");
        files::create_folder(&folder)?;
        Ok(folder)
    }

    /// Holds a folder for each volume.
    pub fn volumes_dir(&self) -> PathBuf {
        self.state.join("volumes")
    }

    /// Where a sandbox's packets go, if they are captured.
    pub fn capture_file(&self, name: &str, id: &str) -> PathBuf {
        self.state_dir().join("captures").join(format!("{name}-{id}.pcapng"))
    }

    /// The folders that a guest must never see. They need not exist.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.state.clone(), self.config.clone()];
        paths.extend(self.overridden.iter().cloned());
        paths.sort();
        paths.dedup();
        paths
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, StorageError> {
        // The XDG specification says to ignore a relative path.
        let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let standard = |name, under_home| {
            let base = absolute(name).or_else(|| Some(absolute("HOME")?.join(under_home)))?;
            Some(base.join("stockade"))
        };
        let state = standard("XDG_STATE_HOME", ".local/state");
        let config = standard("XDG_CONFIG_HOME", ".config");
        if let Some(folder) = variable("STOCKADE_HOME").filter(|folder| !folder.is_empty()) {
            let overridden = state.into_iter().chain(config).collect();
            return Ok(Self { overridden, ..Self::at(folder)? });
        }
        let (state, config) = state.zip(config).ok_or(StorageError::NoHome)?;
        Ok(Self { state, config, overridden: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn home(variables: &[(&str, &str)]) -> Result<Home, StorageError> {
        Home::from_variables(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn xdg_folders_are_used_only_when_absolute() {
        let variables = [("HOME", "/u"), ("XDG_STATE_HOME", "/s"), ("XDG_CONFIG_HOME", "c")];
        let home = home(&variables).unwrap();
        assert_eq!(home.state_dir(), Path::new("/s/stockade"));
        assert_eq!(home.config_dir(), Path::new("/u/.config/stockade"));
    }

    #[test]
    fn stockade_home_is_made_absolute_and_the_default_folders_stay_private() {
        let home = home(&[("HOME", "/u"), ("STOCKADE_HOME", "here")]).unwrap();
        assert_eq!(home.state_dir(), std::env::current_dir().unwrap().join("here"));
        assert_eq!(home.config_dir(), home.state_dir());
        assert!(home.private_paths().contains(&home.state_dir().to_owned()));
        assert!(home.private_paths().contains(&"/u/.local/state/stockade".into()));
    }

    #[test]
    fn an_empty_variable_counts_as_unset() {
        assert!(matches!(home(&[("STOCKADE_HOME", "")]), Err(StorageError::NoHome)));
    }
}
