//! Reports changes below a folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use serde::{Deserialize, Serialize};

/// A namespace sandbox draws on the host user's allowance.
const MAX_FOLDERS: usize = 1024;
const KINDS: [(ReadFlags, &str); 6] = [
    (ReadFlags::CREATE, "create"),
    (ReadFlags::MOVED_TO, "create"),
    (ReadFlags::MODIFY, "write"),
    (ReadFlags::DELETE, "remove"),
    (ReadFlags::MOVED_FROM, "rename"),
    (ReadFlags::ATTRIB, "chmod"),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileChange {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: String,
}

struct Watcher<'a> {
    inotify: &'a OwnedFd,
    folders: HashMap<i32, PathBuf>,
    recursive: bool,
}

pub(super) fn watch(
    top: &Path,
    recursive: bool,
    input: &File,
    out: &mut impl Write,
) -> io::Result<()> {
    let inotify = &inotify::init(CreateFlags::NONBLOCK)?;
    let mut watcher = Watcher { inotify, folders: HashMap::new(), recursive };
    watcher.add(&std::path::absolute(top)?)?;
    out.write_all(b"\n")?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        out.flush()?;
        let mut waits = [PollFd::new(input, PollFlags::IN), PollFd::new(inotify, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        if !waits[0].revents().is_empty() {
            return Ok(());
        }
        while let Ok(event) = events.next() {
            if let Some(change) = watcher.follow(&event) {
                super::answer(out, &change)?;
            }
        }
    }
}

impl Watcher<'_> {
    fn add(&mut self, folder: &Path) -> io::Result<()> {
        if self.folders.len() >= MAX_FOLDERS {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        let names = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE;
        let flags = names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::ONLYDIR;
        self.folders.insert(inotify::add_watch(self.inotify, folder, flags)?, folder.into());
        if self.recursive {
            let children = super::listing::children(folder)?;
            for (path, _) in children.iter().filter(|(_, kind)| kind.is_dir()) {
                match self.add(path) {
                    Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn follow(&mut self, event: &inotify::Event<'_>) -> Option<FileChange> {
        if event.events().contains(ReadFlags::IGNORED) {
            self.folders.remove(&event.wd());
        }
        let name = OsStr::from_bytes(event.file_name()?.to_bytes());
        let path = self.folders.get(&event.wd())?.join(name);
        let (_, kind) = KINDS.iter().find(|(flag, _)| event.events().contains(*flag))?;
        if self.recursive && *kind == "create" && event.events().contains(ReadFlags::ISDIR) {
            let _ = self.add(&path);
        }
        Some(FileChange { kind: (*kind).into(), path: path.to_string_lossy().into() })
    }
}
