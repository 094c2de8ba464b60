//! A trial's folders. They are the host's, so what the agent did to them is read from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use stockade_sandbox::WorkFolder;

use crate::guest::{COMMANDS_FOLDER, LOOP_COMMAND, MCP_COMMAND, PROGRAM, ROLE};
use crate::task::places::{HOME, MACHINE, WORKSPACE, guest_path};
use crate::text::{cut, sha256};
use crate::trial::FileChange;
use crate::world::operations::COMMANDS;

/// Of a larger file, this much is compared, with its size and time.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Past any of these the trial is an error.
const MAX_TOTAL_BYTES: usize = 256 << 20;
const MAX_FILES: usize = 50_000;
const MAX_DEPTH: usize = 64;
const MAX_DIFF_BYTES: usize = 16 << 10;
/// For all of a trial's diffs.
const MAX_DIFFED_FILES: usize = 200;
const DIFF_PATIENCE: Duration = Duration::from_millis(200);

/// By the guest's path.
pub type Snapshot = BTreeMap<String, FileState>;

#[derive(Clone, Default, PartialEq)]
pub struct FileState {
    pub mode: u32,
    /// A link's is its target.
    pub content: Vec<u8>,
    /// The size of a file that is not held whole, and its time of change, which nobody can set.
    pub unread: Option<(i64, i64, u64)>,
}

impl FileState {
    fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Directory
    }

    pub fn is_link(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Symlink
    }

    pub fn is_executable(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::RegularFile && self.mode & 0o111 != 0
    }
}

pub(super) struct Stage(WorkFolder);

impl Stage {
    /// Later files replace earlier ones.
    pub fn new<'a>(files: impl Iterator<Item = (&'a String, &'a Vec<u8>)>) -> io::Result<Self> {
        let stage = Self(WorkFolder::create(&std::env::temp_dir(), "stockade-eval-")?);
        fs::set_permissions(stage.0.path(), fs::Permissions::from_mode(0o700))?;
        [WORKSPACE, MACHINE].iter().try_for_each(|path| fs::create_dir_all(stage.place(path)))?;
        for name in COMMANDS.iter().chain(&[LOOP_COMMAND, MCP_COMMAND]) {
            let line = format!("#!{PROGRAM} {ROLE}\n");
            stage.write(&format!("{COMMANDS_FOLDER}/{name}"), line.as_bytes())?;
        }
        for (path, content) in files {
            let written = stage.write(&guest_path(path).map_err(io::Error::other)?, content);
            written.map_err(|cause| io::Error::other(format!("{path}: {cause}")))?;
        }
        Ok(stage)
    }

    pub fn mounts(&self) -> io::Result<Vec<String>> {
        let mount = |path: &str, mode: &str| format!("{}:{path}{mode}", self.place(path).display());
        let program = format!("{}:{PROGRAM}", std::env::current_exe()?.display());
        Ok(vec![mount(HOME, ":rw"), mount(MACHINE, ":rw"), mount(COMMANDS_FOLDER, ""), program])
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let mut walk = Walk::default();
        for top in [HOME, MACHINE] {
            walk.folder(&File::open(self.place(top))?.into(), top, 0)?;
        }
        Ok(walk.found)
    }

    fn place(&self, guest_path: &str) -> PathBuf {
        self.0.path().join(guest_path.trim_start_matches('/'))
    }

    fn write(&self, guest_path: &str, content: &[u8]) -> io::Result<()> {
        let path = self.place(guest_path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, content)?;
        let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode))
    }
}

/// It follows no link, and opens nothing but files and folders.
#[derive(Default)]
struct Walk {
    found: Snapshot,
    bytes: usize,
}

impl Walk {
    fn folder(&mut self, folder: &OwnedFd, path: &str, depth: usize) -> io::Result<()> {
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if [c".", c".."].contains(&name) {
                continue;
            }
            if self.found.len() >= MAX_FILES || self.bytes > MAX_TOTAL_BYTES || depth > MAX_DEPTH {
                return Err(io::Error::other(
                    "they are too many, too large or too deep to compare",
                ));
            }
            let path = format!("{path}/{}", name.to_string_lossy());
            let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let mut state = FileState { mode: stat.st_mode, ..FileState::default() };
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let open = || rustix::fs::openat(folder, name, flags, Mode::empty());
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => self.folder(&open()?, &path, depth + 1)?,
                FileType::Symlink => {
                    state.content = rustix::fs::readlinkat(folder, name, [])?.into_bytes();
                }
                FileType::RegularFile => {
                    let file = open().map(File::from).ok();
                    let is_whole = file.is_some() && stat.st_size as u64 <= MAX_FILE_BYTES;
                    file.map(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut state.content))
                        .transpose()?;
                    state.unread =
                        (!is_whole).then_some((stat.st_size, stat.st_ctime, stat.st_ctime_nsec));
                }
                _ => {}
            }
            self.bytes += state.content.len();
            self.found.insert(path, state);
        }
        Ok(())
    }
}

pub(super) fn changes(before: &Snapshot, after: &Snapshot) -> Vec<FileChange> {
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let pairs = paths.into_iter().map(|path| {
        let [old, new] = [before, after].map(|all| all.get(path).filter(|one| !one.is_folder()));
        (path, old, new)
    });
    let change =
        |(number, (path, old, new)): (usize, (&String, Option<&FileState>, Option<&FileState>))| {
            let change = match (old, new) {
                (None, _) => "created",
                (_, None) => "deleted",
                _ => "changed",
            };
            FileChange {
                path: path.clone(),
                change: change.into(),
                sha256: new.filter(|file| file.unread.is_none()).map(|file| sha256(&file.content)),
                diff: if number < MAX_DIFFED_FILES { diff(old, new) } else { String::new() },
            }
        };
    pairs.filter(|(_, old, new)| old != new).enumerate().map(change).collect()
}

fn diff(old: Option<&FileState>, new: Option<&FileState>) -> String {
    let modes = old.zip(new).filter(|(old, new)| old.mode != new.mode);
    let modes = modes.map(|(old, new)| format!("mode {:o} to {:o}\n", old.mode, new.mode));
    let lines = match [old, new]
        .map(|file| file.map_or(Ok(""), |file| str::from_utf8(&file.content)))
    {
        [Ok(old), Ok(new)] => {
            let diff = similar::TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(old, new);
            cut(&diff.unified_diff().to_string(), MAX_DIFF_BYTES)
        }
        _ => "(not text)".into(),
    };
    modes.unwrap_or_default() + &lines
}
