//! The indexing thread, and the ways to wait for it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use stockade_guard::known::{CatchUp, IndexError, Indexer};
use stockade_sandbox::locks::locked;
use tokio::sync::oneshot;

use super::intake::Intake;
use super::root::Place;
use super::tree::Tree;
use crate::watches::Watches;

/// Folders listed and files read before the first command starts: the whole of a small project.
const HEAD_START_JOBS: usize = 256;
/// For a slow disk. The command then starts, but still nothing leaves until the index is ready.
const MAX_HEAD_START: Duration = Duration::from_secs(1);
const MAX_CATCH_UP: Duration = Duration::from_secs(120);
/// A folder that moves while it is being read is read again, this many times for one request.
const MAX_ROUNDS: usize = 4;
/// After each batch of changes, so that a build's thousands of events are taken in a few wake-ups.
const REST: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

type Answer = Result<(), IndexError>;

pub(super) struct Worker {
    this: Weak<Self>,
    intake: Arc<Intake>,
    private_paths: Vec<PathBuf>,
    /// An eventfd that wakes the thread, once there is one.
    bell: OnceLock<io::Result<OwnedFd>>,
    /// Unset until the thread has made it, and for good if the kernel has none to give.
    watches: OnceLock<Arc<Watches>>,
    inbox: Mutex<Inbox>,
    head_start_over: Condvar,
    /// The thread has dealt with all that it has taken from the kernel, and has nothing to poll.
    is_settled: AtomicBool,
    is_stopped: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    places: Vec<Place>,
    waiting: Vec<oneshot::Sender<Answer>>,
    had_head_start: bool,
}

impl Worker {
    pub fn new(intake: Arc<Intake>, private_paths: Vec<PathBuf>) -> Arc<Self> {
        let (bell, watches, inbox, head_start_over, is_settled, is_stopped) = Default::default();
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            intake,
            private_paths,
            bell,
            watches,
            inbox,
            head_start_over,
            is_settled,
            is_stopped,
        })
    }

    pub fn follow(&self, place: Place) {
        let mut inbox = self.inbox();
        inbox.places.push(place);
        self.is_settled.store(false, SeqCst);
        self.ring();
    }

    /// A failure is reported to whoever waits for the index.
    pub fn start(&self) -> Option<&io::Error> {
        let spawn = || {
            let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let (this, ear) = (self.this.upgrade(), bell.try_clone()?);
            let thread = std::thread::Builder::new().name("known-secrets".into());
            thread.spawn(move || this.inspect(|worker| worker.run(&ear)).map(drop))?;
            Ok(bell)
        };
        self.bell.get_or_init(spawn).as_ref().err()
    }

    pub fn wait_for_head_start(&self) {
        if let Some(Ok(_)) = self.bell.get() {
            let is_early = |inbox: &mut Inbox| !inbox.had_head_start;
            drop(self.head_start_over.wait_timeout_while(self.inbox(), MAX_HEAD_START, is_early));
        }
    }

    /// Does not wait for the thread.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.ring();
    }

    fn run(&self, bell: &OwnedFd) {
        // Even after a panic, nobody is left waiting or told that all is well.
        let _ending = Ending(self);
        let watches =
            Watches::new().ok().map(|new| self.watches.get_or_init(|| new.into()).clone());
        let mut tree = Tree::new(self.intake.clone(), watches.clone(), Watches::fair_share());
        let (mut jobs_done, mut unusable) = (0, Ok(()));
        while !self.is_stopped.load(SeqCst) {
            self.is_settled.store(false, SeqCst);
            let (places, waiting) = {
                let mut inbox = self.inbox();
                (std::mem::take(&mut inbox.places), std::mem::take(&mut inbox.waiting))
            };
            unusable = unusable.and(self.add_places(&mut tree, places));
            let updated = self.update(&mut tree, !waiting.is_empty(), &mut jobs_done);
            let answer = updated.and(unusable.clone()).and(self.intake.check());
            self.end_head_start();
            // Built here, so that no thread of the gateway has to.
            self.intake.known.snapshot();
            {
                let inbox = self.inbox();
                let is_settled = answer.is_ok() && tree.is_settled() && inbox.places.is_empty();
                self.is_settled.store(is_settled, SeqCst);
            }
            waiting.into_iter().for_each(|reader| _ = reader.send(answer.clone()));
            // After a failure, changes are left to the kernel's queue, which is bounded.
            sleep(bell, watches.as_deref().filter(|_| answer.is_ok()));
        }
    }

    fn add_places(&self, tree: &mut Tree, places: Vec<Place>) -> Answer {
        let private: Vec<_> =
            self.private_paths.iter().flat_map(|path| path.canonicalize()).collect();
        places.into_iter().try_for_each(|place| {
            let path = place.host.display().to_string();
            tree.add(place, &private)
                .map_err(|cause| IndexError::Failed(format!("{path}: {cause}")))
        })
    }

    fn update(&self, tree: &mut Tree, is_awaited: bool, jobs_done: &mut usize) -> Answer {
        let mut work = |tree: &mut Tree| {
            while tree.work()? {
                *jobs_done += 1;
                if *jobs_done == HEAD_START_JOBS {
                    self.end_head_start();
                }
                if self.is_stopped.load(SeqCst) {
                    return Err(stopped());
                }
            }
            Ok(())
        };
        work(tree)?;
        for round in 0..MAX_ROUNDS {
            let has_folders = tree.take_changes();
            if is_awaited && (round == 0 || has_folders) {
                tree.poll();
            }
            work(tree)?;
            if round > 0 && !has_folders {
                break;
            }
        }
        Ok(())
    }

    fn end_head_start(&self) {
        if !std::mem::replace(&mut self.inbox().had_head_start, true) {
            self.head_start_over.notify_all();
        }
    }

    /// The thread clears the flag before it empties the queue, so the queue is looked at first.
    fn is_current(&self) -> bool {
        self.watches.get().is_some_and(|watches| watches.is_quiet()) && self.is_settled.load(SeqCst)
    }

    fn ask(&self) -> Result<oneshot::Receiver<Answer>, IndexError> {
        if let Some(cause) = self.start() {
            return Err(IndexError::Failed(format!("its thread did not start: {cause}")));
        }
        let (sender, receiver) = oneshot::channel();
        let mut inbox = self.inbox();
        if self.is_stopped.load(SeqCst) {
            return Err(stopped());
        }
        inbox.waiting.retain(|reader| !reader.is_closed());
        inbox.waiting.push(sender);
        self.ring();
        Ok(receiver)
    }

    fn ring(&self) {
        if let Some(Ok(bell)) = self.bell.get() {
            // It can fail only if it has been rung already.
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        locked(&self.inbox)
    }
}

impl Indexer for Worker {
    fn catch_up(&self) -> CatchUp<'_> {
        Box::pin(async {
            if self.is_current() {
                return self.intake.check();
            }
            let late = || {
                let seconds = MAX_CATCH_UP.as_secs();
                IndexError::Failed(format!("it took over {seconds} s. Try again, or share less"))
            };
            let answer =
                tokio::time::timeout(MAX_CATCH_UP, self.ask()?).await.map_err(|_| late())?;
            answer.unwrap_or_else(|_| Err(stopped()))
        })
    }
}

struct Ending<'a>(&'a Worker);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_settled.store(false, SeqCst);
        self.0.is_stopped.store(true, SeqCst);
        self.0.inbox().waiting.clear();
        self.0.end_head_start();
    }
}

fn stopped() -> IndexError {
    IndexError::Failed("the indexer has stopped. Start the sandbox again".into())
}

/// Until the bell rings, or there are changes and the thread has rested.
fn sleep(bell: &OwnedFd, watches: Option<&Watches>) {
    let sources = [bell.as_fd()].into_iter().chain(watches.map(AsFd::as_fd));
    let mut sources: Vec<_> =
        sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    // An interrupted wait only means one more round.
    let _ = poll(&mut sources[..1], Some(&REST));
    let _ = poll(&mut sources, None);
    let _ = rustix::io::read(bell, &mut [0; 8]);
}
