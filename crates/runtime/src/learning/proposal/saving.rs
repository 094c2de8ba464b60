//! Puts a proposal on disk. Only [`Proposal::adopt`] ever takes the place of a file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stockade_policy::decode_text;
use stockade_store::{Home, escape};
use tempfile::NamedTempFile;

use super::Proposal;
use crate::RuntimeError;
use crate::policy_files::{MAX_POLICY_BYTES, PolicyFile, read_bounded};

impl Proposal {
    /// Writes a new file: in the state folder, which no agent can change, unless its paths are relative.
    pub fn save(&self, home: &Home) -> Result<PathBuf, RuntimeError> {
        let (folder, stem) = match self.is_relative {
            true => (self.folder().to_owned(), format!("{}.learned", self.name)),
            false => (home.state_dir().join("learned"), self.name.clone()),
        };
        let save = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = self.written_in(&folder)?;
            let mut path = folder.join(format!("{stem}.toml"));
            for number in 2.. {
                match file.persist_noclobber(&path) {
                    Ok(_) => break,
                    Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                        file = taken.file
                    }
                    Err(other) => return Err(other.error),
                }
                path = folder.join(format!("{stem}-{number}.toml"));
            }
            Ok(path)
        };
        save().map_err(RuntimeError::io("save the proposed policy"))
    }

    /// Makes it the target, unless that has changed since the launch. Tells whether it is trusted.
    pub fn adopt(&self, home: &Home) -> Result<bool, RuntimeError> {
        let changed = || {
            let target = escape(&self.target.to_string_lossy());
            let what = format!("{target} was written during the run, and is left as it is");
            RuntimeError::refused(what, "Compare it with the saved proposal.")
        };
        let failed = RuntimeError::io("write the policy");
        let file = self.written_in(self.folder()).map_err(&failed)?;
        let mode =
            fs::metadata(&self.target).map_or(Permissions::from_mode(0o644), |it| it.permissions());
        file.as_file().set_permissions(mode).map_err(&failed)?;
        let written = match &self.before {
            None => file.persist_noclobber(&self.target),
            Some(before) => {
                let now = read_bounded("policy", &self.target, MAX_POLICY_BYTES);
                now.ok().filter(|now| decode_text(now) == *before).ok_or_else(changed)?;
                file.persist(&self.target)
            }
        };
        written.map_err(|it| {
            if it.error.kind() == ErrorKind::AlreadyExists { changed() } else { failed(it.error) }
        })?;
        PolicyFile::approve_if_self_contained(home, &self.target, &self.text)
            .map_err(RuntimeError::part)
    }

    fn folder(&self) -> &Path {
        self.target.parent().unwrap_or(Path::new("/"))
    }

    fn written_in(&self, folder: &Path) -> io::Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(self.text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file)
    }
}
