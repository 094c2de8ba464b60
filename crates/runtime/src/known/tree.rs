//! The shared folders as last seen, and the work that would bring the index up to date.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;
use stockade_guard::known::IndexError;
use stockade_guard::known::extract::{FileKind, Folder};

use super::intake::Intake;
use super::root::{Opened, Place, Root, Stamp};
use crate::watches::{Change, WatchId, Watches};

/// Folders and files to keep track of: several times the largest repositories.
const MAX_TRACKED: usize = 500_000;
/// Deeper folders are not read.
const MAX_DEPTH: usize = 64;
/// Linked files that are checked before every request. Further ones rely on their folder's watch.
const MAX_POLLED_FILES: usize = 1024;
/// Build output and Python environments, under whatever name.
const GENERATED_FOLDER_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub(super) struct Tree {
    intake: Arc<Intake>,
    watches: Option<Arc<Watches>>,
    max_watches: usize,
    roots: Vec<(Root, Place)>,
    folders: HashMap<Id, Tracked>,
    files: HashMap<Id, (FileKind, Option<Stamp>)>,
    watched: HashMap<WatchId, Id>,
    /// No event tells of a change to these.
    polled_folders: HashSet<Id>,
    polled_files: HashSet<Id>,
    /// Breadth first, since credentials are near the top.
    jobs: VecDeque<Job>,
    /// Left until someone asks, so that half a value is not taken for a secret.
    being_written: HashSet<Id>,
}

/// A root's number, and a path below it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Id(usize, PathBuf);

struct Tracked {
    role: Folder,
    inode: u64,
    stamp: Option<Stamp>,
    files: Vec<Id>,
}

enum Job {
    /// `deep` also visits the folders below that are already known.
    Visit {
        id: Id,
        role: Folder,
        deep: bool,
    },
    Read(Id),
}

impl Tree {
    pub fn new(intake: Arc<Intake>, watches: Option<Arc<Watches>>, max_watches: usize) -> Self {
        let (roots, folders, files, watched, jobs) = Default::default();
        let (polled_folders, polled_files, being_written) = Default::default();
        Self {
            intake,
            watches,
            max_watches,
            roots,
            folders,
            files,
            watched,
            polled_folders,
            polled_files,
            jobs,
            being_written,
        }
    }

    pub fn add(&mut self, place: Place, private: &[PathBuf]) -> io::Result<()> {
        let host = place.host.canonicalize()?;
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let number = self.roots.len();
        if host.is_dir() {
            let roles = [&place.shown, &host].map(|path| Folder::root(&name(path)));
            let role = if roles[0] == Folder::Ordinary { roles[1] } else { roles[0] };
            self.roots.push((Root::open(host, private)?, place));
            self.jobs.push_back(Job::Visit { id: Id(number, PathBuf::new()), role, deep: true });
            return Ok(());
        }
        // One file. Either of its names may say what it is.
        let kind_of = |path: &Path| Folder::root(&name(path.parent()?)).file(&name(path));
        if let Some(kind) = kind_of(&place.shown).or_else(|| kind_of(&host))
            && let (Some(parent), Some(file)) = (host.parent(), host.file_name())
        {
            let id = Id(number, file.into());
            self.roots.push((Root::open(parent.into(), private)?, place));
            self.files.insert(id.clone(), (kind, None));
            self.polled_files.insert(id.clone());
            self.jobs.push_front(Job::Read(id));
        }
        Ok(())
    }

    /// Whether the kernel's queue holds all the news that there could be.
    pub fn is_settled(&self) -> bool {
        self.jobs.is_empty()
            && self.being_written.is_empty()
            && self.polled_folders.is_empty()
            && self.polled_files.is_empty()
    }

    /// Turns the kernel's reports into work. Returns whether any folder came or moved.
    pub fn take_changes(&mut self) -> bool {
        let (mut written, mut arrived) = (HashSet::new(), HashMap::new());
        for change in self.watches.iter().flat_map(|watches| watches.take()).collect::<Vec<_>>() {
            match change {
                Change::Writing(watch, name) => {
                    let id = self.changed_file(watch, &name);
                    self.being_written.extend(id);
                }
                Change::File(watch, name) => {
                    let id = self.changed_file(watch, &name);
                    written.extend(id.inspect(|id| _ = self.being_written.remove(id)));
                }
                Change::Folder(watch, name) => {
                    arrived.extend(self.below(watch, &name).and_then(|(id, parent)| {
                        Some((id, parent.child(&name.to_string_lossy())?))
                    }))
                }
                Change::Gone(watch) => {
                    // A new folder may have taken its name.
                    let id = self.watched.remove(&watch);
                    arrived
                        .extend(id.and_then(|id| Some((id.clone(), self.folders.get(&id)?.role))));
                }
                Change::Unknown => {
                    let tops = self.folders.iter().filter(|(id, _)| id.1.as_os_str().is_empty());
                    arrived.extend(tops.map(|(id, folder)| (id.clone(), folder.role)));
                }
            }
        }
        self.jobs.extend(written.into_iter().map(Job::Read));
        let has_folders = !arrived.is_empty();
        self.jobs.extend(arrived.into_iter().map(|(id, role)| Job::Visit { id, role, deep: true }));
        has_folders
    }

    /// Adds the work of looking at whatever raises no event.
    pub fn poll(&mut self) {
        let files = self.being_written.drain().chain(self.polled_files.iter().cloned());
        self.jobs.extend(files.map(Job::Read));
        for id in &self.polled_folders {
            let role = self.folders[id].role;
            self.jobs.push_back(Job::Visit { id: id.clone(), role, deep: false });
        }
    }

    /// Does one job, or returns false if there is none. One that fails is tried again later.
    pub fn work(&mut self) -> Result<bool, IndexError> {
        let Some(job) = self.jobs.pop_front() else { return Ok(false) };
        let (id, outcome) = match &job {
            Job::Visit { id, role, deep } => (id, self.visit(id, *role, *deep)),
            Job::Read(id) => (id, self.read(id)),
        };
        let Err(cause) = outcome else { return Ok(true) };
        let path = self.roots[id.0].0.path.join(&id.1);
        let reason =
            format!("{}: {cause}", self.intake.known.snapshot().mask(&path.to_string_lossy()));
        self.jobs.push_front(job);
        Err(IndexError::Failed(reason))
    }

    fn below(&self, watch: WatchId, name: &OsStr) -> Option<(Id, Folder)> {
        let parent = self.watched.get(&watch)?;
        Some((Id(parent.0, parent.1.join(name)), self.folders.get(parent)?.role))
    }

    fn changed_file(&mut self, watch: WatchId, name: &OsStr) -> Option<Id> {
        let (id, parent) = self.below(watch, name)?;
        self.files.insert(id.clone(), (parent.file(&name.to_string_lossy())?, None));
        Some(id)
    }

    fn visit(&mut self, id: &Id, role: Folder, deep: bool) -> io::Result<()> {
        let Some(opened) = self.roots[id.0].0.folder(&id.1)? else {
            self.forget(id);
            return Ok(());
        };
        if let Some(known) = self.folders.get(id).filter(|_| !deep)
            && opened.is_unchanged_since(known.stamp)
        {
            known.files.iter().for_each(|file| self.jobs.push_front(Job::Read(file.clone())));
            return Ok(());
        }
        let is_top = id.1.as_os_str().is_empty();
        if !is_top && GENERATED_FOLDER_MARKS.iter().any(|mark| opened.has(mark)) {
            self.forget(id);
            return Ok(());
        }
        self.list(id, role, deep, opened)
    }

    /// The watch comes before the listing, so that nothing falls between them.
    fn list(&mut self, id: &Id, role: Folder, deep: bool, opened: Opened) -> io::Result<()> {
        let mut tracked =
            Tracked { role, inode: opened.inode, stamp: opened.stamp, files: Vec::new() };
        let watch = self.watches.as_ref().filter(|_| self.watched.len() < self.max_watches);
        let watch = watch.and_then(|watches| watches.add(&opened.own_path()));
        let may_descend = id.1.iter().count() < MAX_DEPTH;
        for entry in opened.entries()? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let (text, file_type) = (name.to_string_lossy(), entry.file_type());
            let child = || Id(id.0, id.1.join(name));
            // Some file systems give no type, and then both are tried.
            if matches!(file_type, FileType::Directory | FileType::Unknown)
                && may_descend
                && !matches!(&*text, "." | "..")
                && let Some(role) = role.child(&text)
                && (deep || self.folders.get(&child()).is_none_or(|it| it.inode != entry.ino()))
            {
                self.jobs.push_back(Job::Visit { id: child(), role, deep: true });
            }
            if let Some(kind) = role.file(&text).filter(|_| file_type != FileType::Directory) {
                self.files.entry(child()).or_insert((kind, None));
                tracked.files.push(child());
                match kind.is_for_credentials() {
                    true => self.jobs.push_front(Job::Read(child())),
                    false => self.jobs.push_back(Job::Read(child())),
                }
            }
            self.check_size()?;
        }
        match watch {
            Some(watch) => {
                self.watched.insert(watch, id.clone());
                self.polled_folders.remove(id);
            }
            None => _ = self.polled_folders.insert(id.clone()),
        }
        self.folders.insert(id.clone(), tracked);
        Ok(())
    }

    fn read(&mut self, id: &Id) -> io::Result<()> {
        self.check_size()?;
        let Some(&(kind, stamp)) = self.files.get(id) else { return Ok(()) };
        let (root, place) = &self.roots[id.0];
        let opened = root.file(&id.1)?;
        // A link may come to have a target.
        let is_linked = opened.as_ref().map_or_else(|| root.is_link(&id.1), |file| file.is_linked);
        if (is_linked || place.is_layer) && self.polled_files.len() < MAX_POLLED_FILES {
            self.polled_files.insert(id.clone());
        }
        let Some(opened) = opened else {
            if !is_linked {
                self.files.remove(id);
                self.polled_files.remove(id);
                self.being_written.remove(id);
            }
            return Ok(());
        };
        if !opened.is_unchanged_since(stamp)
            && let Some(content) = opened.content(kind)?
        {
            let is_alone = !self.folders.contains_key(&Id(id.0, PathBuf::new()));
            let shown = if is_alone { place.shown.clone() } else { place.shown.join(&id.1) };
            self.intake.add_file(kind, &shown, &content);
        }
        self.files.insert(id.clone(), (kind, opened.stamp));
        Ok(())
    }

    fn forget(&mut self, id: &Id) {
        self.polled_folders.remove(id);
        // Reading a file that is gone forgets it.
        let files = self.folders.remove(id).into_iter().flat_map(|folder| folder.files);
        self.jobs.extend(files.map(Job::Read));
    }

    fn check_size(&self) -> io::Result<()> {
        if (self.folders.len() + self.files.len()).max(self.jobs.len()) <= MAX_TRACKED {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "there are over {MAX_TRACKED} folders and configuration files. Share a smaller folder"
        )))
    }
}
