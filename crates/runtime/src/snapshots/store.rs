//! The folder of snapshots. One appears and disappears by a single rename.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use stockade_sandbox::{WorkFolder, format_version};
use stockade_store::Home;

use super::{FORMAT_VERSION, Folder, Snapshot, label};
use crate::{RuntimeError, images};

/// No snapshot's name starts like this.
const WORK_PREFIX: &str = ".work-";
/// A file for each line of sandboxes, with a pattern on each line.
const WITHDRAWN_FOLDER: &str = ".withdrawn";

pub struct Snapshots<'a> {
    pub(super) home: &'a Home,
    folder: PathBuf,
}

impl<'a> Snapshots<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home, folder: home.state_dir().join("snapshots") }
    }

    /// Oldest first. One that cannot be read is an error in its place.
    pub fn list(&self) -> Vec<Result<Snapshot, RuntimeError>> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut all: Vec<_> =
            names.filter(|name| self.exists(name)).map(|name| self.get(&name)).collect();
        all.sort_by_key(|found| found.as_ref().ok().map(|snapshot| snapshot.created));
        all
    }

    pub fn exists(&self, name: &str) -> bool {
        stockade_policy::label(name).is_ok() && self.folder.join(name).is_dir()
    }

    pub fn get(&self, name: &str) -> Result<Snapshot, RuntimeError> {
        let json = fs::read(self.folder_of(name)?.record()).unwrap_or_default();
        if format_version(&json) > Some(FORMAT_VERSION) {
            let what = format!("snapshot {name} was made by a newer Stockade");
            return Err(RuntimeError::refused(what, "Upgrade Stockade."));
        }
        serde_json::from_slice(&json).map_err(|_| damaged(name))
    }

    /// The space that it takes, less its image's.
    pub fn bytes(&self, name: &str) -> u64 {
        let files = files_in(&self.folder.join(name));
        files.iter().flat_map(fs::symlink_metadata).map(|file| file.blocks() * 512).sum()
    }

    /// Sandboxes that were started from it carry on.
    pub fn remove(&self, name: &str) -> Result<(), RuntimeError> {
        let folder = self.folder_of(name)?;
        let snapshot = self.get(name);
        let (_held, trash) = self.begin()?;
        // It waits for any sandbox that is still starting from it.
        let renamed = File::open(&folder.0).and_then(|held| {
            held.lock()?;
            fs::rename(&folder.0, trash.machine())
        });
        renamed.map_err(RuntimeError::io("remove the snapshot"))?;
        let images = images::store(self.home);
        images.unpin(&label(name))?;
        if let Ok(Snapshot { image: Some(image), owns_image: true, .. }) = snapshot {
            // While it is in use it stays, with no name, for `image prune`.
            let _ = images.remove(&image);
        }
        Ok(())
    }

    /// Holds every snapshot of the line, past or future, to the withdrawal.
    pub(crate) fn withdraw(&self, family: &str, patterns: &[String]) -> Result<(), RuntimeError> {
        let folder = self.folder.join(WITHDRAWN_FOLDER);
        let lines: String = patterns.iter().flat_map(|pattern| [pattern, "\n"]).collect();
        let append = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = File::options().create(true).append(true).open(folder.join(family))?;
            file.write_all(lines.as_bytes()).and_then(|()| file.sync_all())
        };
        append().map_err(RuntimeError::io("keep the withdrawal for snapshots"))
    }

    pub(super) fn withdrawn(&self, family: &str) -> Result<Vec<String>, RuntimeError> {
        match fs::read_to_string(self.folder.join(WITHDRAWN_FOLDER).join(family)) {
            Ok(text) => Ok(text.lines().map(str::to_owned).collect()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(cause) => Err(RuntimeError::io("read what was withdrawn")(cause)),
        }
    }

    pub(super) fn folder_of(&self, name: &str) -> Result<Folder, RuntimeError> {
        self.exists(name).then(|| Folder(self.folder.join(name))).ok_or_else(|| {
            let what = format!("there is no snapshot {name:?}");
            RuntimeError::refused(what, "`stockade snapshot ls` lists them.")
        })
    }

    /// `wanted` if it is free, else the first free name that is made from the sandbox's.
    pub(super) fn free_name(
        &self,
        wanted: Option<&str>,
        sandbox: &str,
    ) -> Result<String, RuntimeError> {
        let stem: String = sandbox.chars().take(50).collect();
        let made_up =
            (1..).map(|number| format!("{stem}-{number}")).find(|name| !self.exists(name));
        let name = wanted.map(str::to_owned).or(made_up).unwrap_or_default();
        if self.exists(&name) {
            let remedy = format!("Choose another name, or run `stockade snapshot rm {name}`.");
            return Err(RuntimeError::refused(format!("snapshot {name} exists already"), remedy));
        }
        stockade_policy::label(&name)
            .map_err(|rule| RuntimeError::refused(format!("{name:?} cannot name a snapshot"), rule))
    }

    /// Also clears away what killed processes left.
    pub(super) fn begin(&self) -> Result<(WorkFolder, Folder), RuntimeError> {
        drop(WorkFolder::abandoned(&self.folder, WORK_PREFIX));
        let work = WorkFolder::create(&self.folder, WORK_PREFIX)
            .map_err(RuntimeError::io("make a folder for the snapshot"))?;
        let folder = Folder(work.path().into());
        Ok((work, folder))
    }

    pub(super) fn publish(&self, work: &Folder, snapshot: &Snapshot) -> io::Result<()> {
        fs::write(work.record(), serde_json::to_vec_pretty(snapshot)?)?;
        for path in files_in(&work.0) {
            File::open(path)?.sync_all()?;
        }
        // It fails if the name has been taken meanwhile, since that folder is not empty.
        fs::rename(&work.0, self.folder.join(&snapshot.name))?;
        File::open(&self.folder)?.sync_all()
    }
}

pub(super) fn damaged(name: &str) -> RuntimeError {
    let remedy = format!("Remove it with `stockade snapshot rm {name}`.");
    RuntimeError::refused(format!("snapshot {name} is damaged"), remedy)
}

/// The folder itself too.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries
        .filter(|entry| !entry.path().is_symlink())
        .flat_map(|entry| files_in(&entry.path()));
    children.chain([folder.into()]).collect()
}
