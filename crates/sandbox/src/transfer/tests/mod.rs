//! A folder stands in for the guest, and a buffer for the stream.

mod hostile;
mod pending;
mod round_trip;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::*;
use crate::error::Result;

const ROOM: u64 = 1 << 30;

struct Scene {
    _folder: tempfile::TempDir,
    root: PathBuf,
    host: PathBuf,
    guest: PathBuf,
    aside: PathBuf,
}

impl Scene {
    /// Each file holds its own name.
    fn with(files: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [host, guest, aside] = ["host", "guest", "aside"].map(|name| root.join(name));
        fs::create_dir(&host).unwrap();
        files.iter().for_each(|name| write(host.join(name), name));
        Self { _folder: folder, root, host, guest, aside }
    }

    fn copy_in(&self, hidden: &[PathBuf]) -> (Baseline, Manifest) {
        let mut stream = Vec::new();
        let baseline = send_tree(&self.host, hidden, None, &mut stream).unwrap();
        let us = fs::metadata(&self.root).unwrap();
        let manifest = receive_tree(&stream[..], &self.guest, (us.uid(), us.gid())).unwrap();
        // As a snapshot stores it.
        (serde_json::from_slice(&serde_json::to_vec(&baseline).unwrap()).unwrap(), manifest)
    }

    fn changes(&self, manifest: &Manifest) -> Vec<u8> {
        let mut stream = Vec::new();
        send_changes(&self.guest, manifest, &mut stream).unwrap();
        stream
    }

    fn apply(&self, baseline: &Baseline, stream: &[u8]) -> Result<Report> {
        apply_changes(baseline, stream, &self.aside, ROOM)
    }

    fn copy_out(&self, (baseline, manifest): &(Baseline, Manifest)) -> Report {
        self.apply(baseline, &self.changes(manifest)).unwrap()
    }
}

fn write(path: PathBuf, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

fn chmod(path: PathBuf, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The mode, the content and, but for a folder, the time of all below `top`.
fn picture(top: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut waiting = vec![top.to_owned()];
    while let Some(path) = waiting.pop() {
        let entry = fs::symlink_metadata(&path).unwrap();
        let detail = if entry.is_dir() {
            waiting.extend(fs::read_dir(&path).unwrap().map(|child| child.unwrap().path()));
            String::new()
        } else if entry.is_symlink() {
            format!("{:?} {:?}", fs::read_link(&path).unwrap(), entry.modified().unwrap())
        } else {
            format!("{:?} {:?}", read(path.clone()), entry.modified().unwrap())
        };
        found
            .insert(path.strip_prefix(top).unwrap().into(), format!("{:o} {detail}", entry.mode()));
    }
    found
}

fn unapplied(report: &Report) -> Vec<(&str, Reason)> {
    let mut all: Vec<_> = report
        .unapplied
        .iter()
        .map(|one| (one.path.to_str().unwrap(), one.reason.clone()))
        .collect();
    all.sort_by_key(|(path, _)| *path);
    all
}
