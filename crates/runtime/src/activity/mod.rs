//! Puts the programs that a sandbox starts, and the files that it changes and reads, on record.

mod ledger;
mod places;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use stockade_gateway::{Gateway, Secrets};
use stockade_guard::MIN_VALUE_BYTES;
use stockade_policy::Policy;
use stockade_sandbox::locks::locked;
use stockade_sandbox::trace::{Action, FileUse, Program, Scope, Sighting, Traced, Tracing, text};
use stockade_store::{Chain, Event, Kind, Verdict};

use crate::known::CommandMask;
use ledger::{Ledger, Sort};
use places::Places;

/// Of one program's arguments together. They are masked first, so no cut leaves half a secret.
const MAX_COMMAND_BYTES: usize = 8 << 10;
/// After this much, the guest waits for the log's writer. So these events never take more than a
/// small part of the writer's queue, and a request always finds room there.
const MAX_UNSTORED_BYTES: usize = 256 << 10;
/// A restored VM's programs run for a moment before there is a gateway to mask their arguments.
const MAX_EARLY_SIGHTINGS: usize = 128;

pub(crate) struct Activity {
    traced: Traced,
    places: Places,
    audit: Chain,
    mask: CommandMask,
    secrets: Secrets,
    gateway: OnceLock<Gateway>,
    is_guest_reported: bool,
    state: Mutex<State>,
}

struct State {
    ledger: Ledger,
    early: Vec<Sighting>,
    unstored_bytes: usize,
    missed: u64,
    is_interrupted: bool,
}

pub(crate) struct Subject<'a> {
    pub policy: &'a Policy,
    pub workspace: &'a Path,
    pub is_vm: bool,
}

impl Activity {
    pub fn new(
        Subject { policy, workspace, is_vm }: Subject<'_>,
        audit: &Chain,
        mask: CommandMask,
        secrets: &Secrets,
    ) -> Arc<Self> {
        let settings = &policy.audit;
        let mounts = policy.sandbox.mounts.iter().map(|mount| &*mount.target);
        let ledger = Ledger::new(settings.max_events);
        Arc::new(Self {
            traced: Traced {
                programs: settings.processes,
                changes: settings.files,
                reads: settings.reads,
            },
            places: Places { shared: mounts.chain([workspace]).map(text).collect() },
            audit: audit.clone(),
            secrets: secrets.clone(),
            is_guest_reported: is_vm,
            state: Mutex::new(State {
                ledger,
                early: Vec::new(),
                unstored_bytes: 0,
                missed: 0,
                is_interrupted: false,
            }),
            gateway: OnceLock::new(),
            mask,
        })
    }

    /// For the back end. `None` if policy has it all off.
    pub fn tracing(self: &Arc<Self>, home: &Path) -> Option<Tracing> {
        let kept = self.places.shared.iter().cloned().chain([text(home)]).collect();
        // The tracer's thread may outlive the run, and must not keep its log or secrets alive.
        let activity = Arc::downgrade(self);
        let report = Arc::new(move |sighting| {
            _ = activity.upgrade().map(|it| it.take(&mut it.state(), sighting))
        });
        self.traced.is_any().then(|| Tracing { scope: Scope { traced: self.traced, kept }, report })
    }

    /// Nothing is recorded until this is called.
    pub fn mask_with(&self, gateway: Gateway) {
        let mut state = self.state();
        self.gateway.get_or_init(|| gateway);
        std::mem::take(&mut state.early).into_iter().for_each(|early| self.take(&mut state, early));
    }

    /// Records what was left out, and returns lines for the summary. The sandbox must have ended.
    pub fn finish(&self) -> Vec<String> {
        let state = self.state();
        let mut notes = Vec::new();
        for (sort, count) in state.ledger.unlisted() {
            self.audit.note(self.marked(sort.notice("unlisted").detail("count", count)));
            notes.push(format!(
                "warning: the log lacks {count} {} (audit.max_events)",
                sort.describe()
            ));
        }
        if state.missed > 0 {
            let event = Event::new(Kind::Process, Verdict::Flag, "trace.missed")
                .detail("count", state.missed)
                .detail("reason", "calls to start a program or use a file could not be read");
            self.audit.note(self.marked(event));
        }
        if state.is_interrupted {
            notes.push("warning: the VM stopped reporting programs and files early".into());
        }
        notes
    }

    fn take(&self, state: &mut State, sighting: Sighting) {
        match sighting {
            _ if state.early.len() >= MAX_EARLY_SIGHTINGS => state.missed += 1,
            early if self.gateway.get().is_none() => state.early.push(early),
            Sighting::Program(program) if self.traced.programs => {
                self.offer(state, Sort::Programs, || self.program_event(program));
            }
            Sighting::Program(_) => {}
            Sighting::File(file) => self.take_file(state, file),
            Sighting::Missed => state.missed += 1,
            Sighting::Interrupted if state.is_interrupted => {}
            Sighting::Interrupted => {
                state.is_interrupted = true;
                self.audit.note(
                    Event::new(Kind::Process, Verdict::Flag, "trace.interrupted")
                        .detail("reason", "the guest's reports ended early, or were malformed"),
                );
            }
        }
    }

    fn take_file(&self, state: &mut State, file: FileUse) {
        let is_shared = self.places.is_shared(&file.path);
        let is_credential = self.places.is_credential(&file.path);
        let sort = match (file.action, self.traced) {
            (Action::Read, Traced { reads: true, .. }) if is_credential => Sort::CredentialReads,
            (Action::Read, Traced { reads: true, .. }) if is_shared => Sort::Reads,
            (Action::Read, _) | (_, Traced { changes: false, .. }) => return,
            _ if is_shared => Sort::SharedChanges,
            _ => Sort::OtherChanges,
        };
        if state.ledger.is_news(sort, &file) {
            self.offer(state, sort, || {
                self.file_event(file)
                    .detail("shared", is_shared.then_some(true))
                    .detail("credential", is_credential.then_some(true))
            });
        }
    }

    fn offer(&self, state: &mut State, sort: Sort, event: impl FnOnce() -> Event) {
        if let Err(notice) = state.ledger.check_room(sort) {
            return notice.into_iter().for_each(|notice| self.audit.note(*notice));
        }
        let event = self.marked(event());
        state.unstored_bytes += state.ledger.charge(sort, &event);
        if state.unstored_bytes < MAX_UNSTORED_BYTES {
            return self.audit.note_soon(event);
        }
        state.unstored_bytes = 0;
        // The log counts an event that it cannot store.
        let _ = self.audit.record_blocking(event);
    }

    fn program_event(&self, program: Program) -> Event {
        let (command, is_cut) = cut(self.masked(program.arguments));
        Event::new(Kind::Process, Verdict::Allow, "process.start")
            .path(self.masked_path(&program.path))
            .detail("command", command)
            .detail("folder", program.folder.map(|folder| self.masked_path(&folder)))
            .detail("pid", program.pid)
            .detail("parent", program.parent)
            .detail("truncated", (is_cut || program.has_more_arguments).then_some(true))
            .detail("unverified", program.is_unverified.then_some(true))
    }

    fn file_event(&self, file: FileUse) -> Event {
        let rule = match file.action {
            Action::Read => "file.read",
            Action::Create => "file.create",
            Action::Write => "file.write",
            Action::Delete => "file.delete",
            Action::Rename => "file.rename",
            Action::Mode => "file.mode",
        };
        let other = if file.action == Action::Rename { "from" } else { "link" };
        Event::new(Kind::File, Verdict::Allow, rule)
            .path(self.masked_path(&file.path))
            .detail(other, file.other.map(|path| self.masked_path(&path)))
            .detail("pid", file.pid)
            .detail("unverified", file.is_unverified.then_some(true))
    }

    fn marked(&self, event: Event) -> Event {
        event.detail("guest_reported", self.is_guest_reported.then_some(true))
    }

    /// A command is refused if it holds a vault value. A program inside can only be masked.
    fn masked(&self, mut words: Vec<String>) -> Vec<String> {
        let scrubber = self.secrets.scrubber();
        for word in &mut words {
            if let Some(scrubbed) = scrubber.scrub(word.as_bytes()) {
                *word = String::from_utf8_lossy(&scrubbed).into_owned();
            }
        }
        let mut words = self.mask.apply(words);
        self.gateway.get().inspect(|gateway| gateway.mask_arguments(&mut words));
        words
    }

    /// The operator named the shared folder, and short names need not wait for the index of secrets.
    fn masked_path(&self, path: &str) -> String {
        let (shared, rest) = self.places.split(path);
        if Path::new(rest).iter().map(OsStr::len).all(|length| length < MIN_VALUE_BYTES) {
            return path.into();
        }
        shared.to_owned() + &self.masked(vec![rest.into()]).concat()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }
}

/// The words that fit, and whether any did not.
fn cut(words: Vec<String>) -> (Vec<String>, bool) {
    let (mut kept, mut room) = (Vec::new(), MAX_COMMAND_BYTES);
    for mut word in words {
        if word.len() >= room {
            word.truncate(word.floor_char_boundary(room));
            kept.push(word);
            return (kept, true);
        }
        room -= word.len() + 1;
        kept.push(word);
    }
    (kept, false)
}
