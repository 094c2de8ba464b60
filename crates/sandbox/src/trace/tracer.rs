//! Turns calls into sightings. A call is seen before it is made, so one that is bound to fail,
//! such as each wrong guess along `PATH`, is passed over.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::{fs, io};

use rustix::fs::{Access, FileType, OFlags, RenameFlags};

use super::call::{Call, Name, read_arguments};
use super::caller::Caller;
use super::lookup::{self, Place, View};
use super::{Action, FileUse, Program, Scope, Sighting, Tracing, shells, text};
use crate::notify::{Listener, Thread};

/// Forgetting only costs a repeated report.
const MAX_REMEMBERED_FILES: usize = 1 << 18;
const MAX_REMEMBERED_CALLERS: usize = 256;
/// The caller is about to get the same answer.
const CALLERS_OWN_ERRORS: [i32; 4] = [libc::ENOENT, libc::ENOTDIR, libc::ELOOP, libc::EBADF];
/// How the kernel ends the path of a file that has no name, such as one made in memory.
const NAMELESS: &str = " (deleted)";

pub(crate) struct Tracer {
    tracing: Tracing,
    /// Where no caller can have another. It spares each call a lookup under /proc.
    root: Option<OwnedFd>,
    /// Hashes, under the set's own random key.
    reported: HashSet<u64>,
    callers: HashMap<Thread, Caller>,
}

/// One call, while it is being looked at.
struct Look<'a> {
    thread: Thread,
    root: Option<&'a OwnedFd>,
    scope: &'a Scope,
    reported: &'a mut HashSet<u64>,
    callers: &'a mut HashMap<Thread, Caller>,
    sightings: Vec<Sighting>,
}

impl Tracer {
    pub fn new(tracing: Tracing) -> Self {
        Self { tracing, root: None, reported: HashSet::new(), callers: HashMap::new() }
    }

    /// For a guest that cannot change its root. `init` is its PID 1.
    pub fn with_root_of(self, init: Thread) -> Self {
        Self { root: init.folder("root").ok(), ..self }
    }

    /// Reports the call. Answering it is left to whoever listens.
    pub fn observe(&mut self, listener: &Listener, notice: &libc::seccomp_notif) {
        if i64::from(notice.data.nr) == libc::SYS_rt_sigaction {
            // After a failure, the shell merely keeps its own flags.
            let _ = shells::add_restart_flag(listener, notice);
            return;
        }
        let Self { tracing: Tracing { scope, report }, root, reported, callers } = self;
        let thread = Thread(notice.pid);
        let mut look =
            Look { thread, root: root.as_ref(), scope, reported, callers, sightings: Vec::new() };
        let outcome = Call::read(thread, &notice.data)
            .and_then(|call| call.map_or(Ok(()), |call| look.at(call)));
        if outcome.is_err_and(|e| !CALLERS_OWN_ERRORS.contains(&e.raw_os_error().unwrap_or(0))) {
            look.sightings.push(Sighting::Missed);
        }
        if !look.sightings.is_empty() && listener.check_still_waiting(notice.id).is_ok() {
            look.sightings.into_iter().for_each(&**report);
        }
    }
}

impl Look<'_> {
    fn at(&mut self, call: Call) -> io::Result<()> {
        let thread = self.thread;
        let root = self.root;
        let entry = |name| find(thread, root, &name, false);
        match call {
            Call::Execute { program, arguments } => self.execute(&program, arguments),
            Call::Open(name, flags) => self.open(&name, flags),
            Call::SetMode(name) => {
                self.note(Action::Mode, &find(thread, root, &name, true)?, None, |caller, view| {
                    view.file.is_some_and(|file| caller.owns(&file)) && !view.is_file_read_only()
                })
            }
            Call::Delete(name) => self.note(Action::Delete, &entry(name)?, None, |caller, view| {
                view.file.is_some()
                    && !view.is(FileType::Directory)
                    && may_edit_folder(caller, view)
            }),
            Call::Rename { from, to, flags } => {
                let (from, to) = (entry(from)?, entry(to)?);
                self.rename(&from, &to, flags)?;
                match flags.contains(RenameFlags::EXCHANGE) {
                    true => self.rename(&to, &from, flags),
                    false => Ok(()),
                }
            }
            Call::HardLink { from, to } => {
                let from = lookup::absolute(thread, &from)?;
                self.note(Action::Create, &entry(to)?, Some(&from), may_create)
            }
            Call::Make(name, link) => {
                self.note(Action::Create, &entry(name)?, link.as_deref(), may_create)
            }
        }
    }

    fn execute(&mut self, program: &Name, arguments: u64) -> io::Result<()> {
        let Place { path, view } = find(self.thread, self.root, program, true)?;
        let path = text(path);
        let is_nameless = path.ends_with(NAMELESS);
        if !is_nameless && view.as_ref().is_some_and(|view| !view.is(FileType::RegularFile)) {
            return Ok(());
        }
        // A new program often has a new user.
        self.callers.remove(&self.thread);
        let caller = Caller::find(self.thread)?;
        let may_run = match view.as_ref().map(|view| view.file) {
            Some(Some(file)) => file.st_mode & 0o111 != 0 && caller.may(Access::EXEC_OK, &file),
            Some(None) => true,
            None => caller.may_see_more(),
        };
        if may_run {
            let (arguments, has_more_arguments) = read_arguments(self.thread, arguments)?;
            self.sightings.push(Sighting::Program(Program {
                folder: fs::read_link(self.thread.entry("cwd")).ok().map(text),
                pid: caller.pid,
                parent: caller.parent_pid(),
                is_unverified: view.is_none(),
                path,
                arguments,
                has_more_arguments,
            }));
        }
        Ok(())
    }

    fn open(&mut self, name: &Name, flags: OFlags) -> io::Result<()> {
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let reads = !flags.intersects(OFlags::WRONLY | OFlags::TRUNC);
        let (creates, must_be_new) =
            (flags.contains(OFlags::CREATE), flags.contains(OFlags::CREATE | OFlags::EXCL));
        if flags.intersects(OFlags::PATH | OFlags::DIRECTORY)
            || name.path == Path::new("/dev/null")
            || (!writes && !creates && self.is_plainly_not_read(&name.path))
        {
            return Ok(());
        }
        let follows_link = !must_be_new && !flags.contains(OFlags::NOFOLLOW);
        let place = find(self.thread, self.root, name, follows_link)?;
        let is_new = place.view.as_ref().map_or(must_be_new, |view| view.file.is_none());
        if must_be_new || (creates && is_new) {
            return self.note(Action::Create, &place, None, may_create);
        }
        let may_open = |caller: &Caller, view: &View| {
            let may = |access| view.file.is_some_and(|file| caller.may(access, &file));
            view.is(FileType::RegularFile)
                && (!reads || may(Access::READ_OK))
                && (!writes || (may(Access::WRITE_OK) && !view.is_file_read_only()))
        };
        let actions = [(reads, Action::Read), (writes, Action::Write)];
        let mut actions = actions.into_iter().filter(|(applies, _)| *applies && !is_new);
        actions.try_for_each(|(_, action)| self.note(action, &place, None, may_open))
    }

    /// Most opens are of libraries, and this spares them the lookup.
    fn is_plainly_not_read(&self, path: &Path) -> bool {
        let may_lead_out = path.starts_with("/proc")
            || path.starts_with("/dev")
            || path.components().any(|part| part == Component::ParentDir);
        !self.scope.traced.reads || !(may_lead_out || self.scope.covers(Action::Read, path))
    }

    fn rename(&mut self, from: &Place, to: &Place, flags: RenameFlags) -> io::Result<()> {
        self.note(Action::Rename, to, Some(&from.path), |caller, target| {
            let may_leave = |source: &View| {
                source.file.is_some()
                    && source.shares_mount_with(target)
                    && may_edit_folder(caller, source)
            };
            !(flags.contains(RenameFlags::NOREPLACE) && target.file.is_some())
                && may_edit_folder(caller, target)
                && from.view.as_ref().is_none_or(may_leave)
        })
    }

    fn note(
        &mut self,
        action: Action,
        Place { path, view }: &Place,
        other: Option<&Path>,
        will_work: impl Fn(&Caller, &View) -> bool,
    ) -> io::Result<()> {
        let moves_out = other.filter(|_| action == Action::Rename);
        let is_covered = |path: &Path| self.scope.covers(action, path);
        let key = self.reported.hasher().hash_one((action, path, other));
        if !(is_covered(path) || moves_out.is_some_and(is_covered)) || self.reported.contains(&key)
        {
            return Ok(());
        }
        let is_able =
            |caller: &Caller| view.as_ref().map_or(caller.may_see_more(), |v| will_work(caller, v));
        let Some(pid) = self.pid_if(is_able)? else { return Ok(()) };
        if self.reported.len() >= MAX_REMEMBERED_FILES {
            self.reported.clear();
        }
        self.reported.insert(key);
        let (path, other, is_unverified) = (text(path), other.map(text), view.is_none());
        self.sightings.push(Sighting::File(FileUse { action, path, other, pid, is_unverified }));
        Ok(())
    }

    /// Reading a status costs as much as all the rest, so only a refusal is checked afresh.
    fn pid_if(&mut self, is_able: impl Fn(&Caller) -> bool) -> io::Result<Option<u32>> {
        if let Some(caller) = self.callers.get(&self.thread).filter(|caller| is_able(caller)) {
            return Ok(Some(caller.pid));
        }
        if self.callers.len() >= MAX_REMEMBERED_CALLERS {
            self.callers.clear();
        }
        let caller = Caller::find(self.thread)?;
        let pid = is_able(&caller).then_some(caller.pid);
        self.callers.insert(self.thread, caller);
        Ok(pid)
    }
}

fn find(
    thread: Thread,
    root: Option<&OwnedFd>,
    name: &Name,
    follows_link: bool,
) -> io::Result<Place> {
    match root {
        Some(root) => Place::find(thread, root, name, follows_link),
        None => Place::find(thread, &thread.folder("root")?, name, follows_link),
    }
}

fn may_create(caller: &Caller, view: &View) -> bool {
    view.file.is_none() && may_edit_folder(caller, view)
}

fn may_edit_folder(caller: &Caller, view: &View) -> bool {
    view.folder().is_ok_and(|folder| caller.may(Access::WRITE_OK, &folder))
        && !view.is_folder_read_only()
}
