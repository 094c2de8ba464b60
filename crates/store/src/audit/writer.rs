//! Group commit: a queue of events, and the thread that stores all that are waiting at once.

use std::mem;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::appender::Appender;
use super::crowding::Crowding;
use super::event::BoundedEvent;
use super::flusher::Flusher;
use super::records::Checkpoint;
use super::{AuditError, Event, Kind, Limits, Tally, Verdict};

/// A commit costs many times more than an event, so those that can wait gather for this long.
const GATHERING: Duration = Duration::from_millis(50);

type Stored = Result<(), AuditError>;

/// Who waits for an event to be stored.
pub(super) enum Waiter {
    Task(oneshot::Sender<Stored>),
    /// A task that will call `hurry`, once others have had their turn to join its commit.
    Patient(oneshot::Sender<Stored>),
    Thread(mpsc::SyncSender<Stored>),
    Nobody,
    /// Nor need it be stored at once.
    Unhurried,
}

impl Waiter {
    fn tell(self, outcome: Stored) {
        // A waiter that has gone away has abandoned its action too.
        match self {
            Self::Task(sender) | Self::Patient(sender) => drop(sender.send(outcome)),
            Self::Thread(sender) => drop(sender.send(outcome)),
            Self::Nobody | Self::Unhurried => {}
        }
    }
}

pub(super) struct Queue {
    limits: Limits,
    state: Mutex<State>,
    changed: Condvar,
    pub crowding: Crowding,
}

#[derive(Default)]
struct State {
    waiting: Vec<(BoundedEvent, Waiter)>,
    waiting_bytes: usize,
    /// Stored, or on the way there.
    quota_used: u64,
    /// Events that were turned away or failed, and that the log does not mention yet.
    lost: u64,
    closed: bool,
    is_quota_spent: bool,
    /// Some waiting event is to be stored at once.
    hurried: bool,
    /// Waking costs a system call, which a busy writer does not need.
    writer_asleep: bool,
}

impl Queue {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            state: Mutex::default(),
            changed: Condvar::new(),
            crowding: Crowding::default(),
        }
    }

    pub fn push(&self, event: Event, waiter: Waiter) {
        let event = BoundedEvent::new(event);
        let bytes = event.bytes();
        let mut state = self.state();
        let refusal = if state.closed {
            AuditError::Closed
        } else if state.is_quota_spent || state.quota_used + bytes as u64 > self.limits.quota_bytes
        {
            self.announce_spent_quota(&mut state);
            self.quota_error()
        } else if state.waiting_bytes + bytes > self.limits.queue_bytes {
            AuditError::Backlog
        } else {
            state.quota_used += bytes as u64;
            state.waiting_bytes += bytes;
            state.hurried |= !matches!(waiter, Waiter::Unhurried | Waiter::Patient(_));
            let starts_gathering = state.waiting.is_empty() && matches!(waiter, Waiter::Unhurried);
            state.waiting.push((event, waiter));
            if state.hurried || starts_gathering {
                self.wake(state);
            }
            return;
        };
        state.lost += 1;
        drop(state);
        waiter.tell(Err(refusal));
    }

    /// Has what is waiting stored at once.
    pub fn hurry(&self) {
        let mut state = self.state();
        if !state.waiting.is_empty() {
            state.hurried = true;
            self.wake(state);
        }
    }

    fn wake(&self, mut state: MutexGuard<'_, State>) {
        let asleep = mem::take(&mut state.writer_asleep);
        drop(state);
        if asleep {
            self.changed.notify_one();
        }
    }

    pub fn is_quota_spent(&self) -> bool {
        self.state().is_quota_spent
    }

    pub fn quota_error(&self) -> AuditError {
        AuditError::QuotaSpent(self.limits.quota_bytes)
    }

    /// One event beyond the quota says why the chain falls silent.
    fn announce_spent_quota(&self, state: &mut State) {
        if mem::replace(&mut state.is_quota_spent, true) {
            return;
        }
        let notice = Event::new(Kind::Sandbox, Verdict::Flag, "limit.audit")
            .detail("limit", self.limits.quota_bytes)
            .detail("reason", self.quota_error().to_string());
        let notice = BoundedEvent::new(notice);
        state.quota_used += notice.bytes() as u64;
        state.waiting.push((notice, Waiter::Nobody));
        state.hurried = true;
        self.changed.notify_one();
    }

    /// The writer stores what is waiting and stops.
    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_one();
    }

    /// Waits for events, for `deadline` or for the queue to close. `None` once closed and empty.
    fn take(&self, deadline: Option<Instant>) -> Option<Vec<(BoundedEvent, Waiter)>> {
        let idle = |state: &mut State| {
            state.writer_asleep = state.waiting.is_empty() && !state.closed;
            state.writer_asleep
        };
        let mut state = match deadline {
            None => {
                self.changed.wait_while(self.state(), idle).unwrap_or_else(PoisonError::into_inner)
            }
            Some(deadline) => {
                let wait = deadline.saturating_duration_since(Instant::now());
                let woken = self.changed.wait_timeout_while(self.state(), wait, idle);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        if self.crowding.is_crowded() {
            // This thread may have taken the core from one that was about to add to the commit.
            drop(state);
            self.crowding.step_aside();
            state = self.state();
        }
        let gathering = |state: &mut State| {
            state.writer_asleep = !(state.waiting.is_empty() || state.hurried || state.closed);
            state.writer_asleep
        };
        let gathered = self.changed.wait_timeout_while(state, GATHERING, gathering);
        let mut state = gathered.unwrap_or_else(PoisonError::into_inner).0;
        (state.waiting_bytes, state.hurried) = (0, false);
        let requests = state.waiting.iter().filter(|(_, it)| matches!(it, Waiter::Patient(_)));
        self.crowding.note_commit(requests.count());
        (!state.closed || !state.waiting.is_empty()).then(|| mem::take(&mut state.waiting))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Writer {
    appender: Appender,
    tally: Tally,
    /// When the events stored so far must be signed.
    checkpoint_due: Option<Instant>,
}

impl Writer {
    /// The thread's body. Returns when the queue is closed and empty.
    pub fn run(appender: Appender, queue: &Queue) -> Self {
        let _no_waiter_hangs = CloseOnExit(queue);
        let mut flusher = Flusher::new(appender.wal_path());
        let mut writer = Self { appender, tally: Tally::default(), checkpoint_due: None };
        while let Some(batch) = queue.take(writer.checkpoint_due) {
            let outcome = writer.commit(&batch, queue);
            for (bounded, waiter) in batch {
                waiter.tell(outcome.clone());
                if outcome.is_ok() {
                    writer.tally.add(&bounded.event);
                }
            }
            flusher.count_commit();
        }
        writer
    }

    /// The last event is outside the quota, so that a full chain still ends properly.
    pub fn seal(mut self, last: Event, queue: &Queue) -> Result<Tally, AuditError> {
        let lost = mem::take(&mut queue.state().lost);
        let last = BoundedEvent::new(last);
        self.appender.seal(loss_notice(lost).iter().chain([&last]))?;
        self.tally.unrecorded += lost;
        self.tally.add(&last.event);
        Ok(self.tally)
    }

    fn commit(&mut self, batch: &[(BoundedEvent, Waiter)], queue: &Queue) -> Stored {
        let now = Instant::now();
        let lost = mem::take(&mut queue.state().lost);
        let notice = loss_notice(lost);
        let events = notice.iter().chain(batch.iter().map(|(event, _)| event));
        let sign = self.appender.unsigned() + batch.len() >= queue.limits.checkpoint_events
            || self.checkpoint_due.is_some_and(|due| due <= now);
        let outcome = self.appender.append(events, sign.then_some(Checkpoint::PROGRESS));

        // After a failure this also spaces out the attempts to sign.
        let pending = self.checkpoint_due.filter(|_| !sign);
        self.checkpoint_due = (self.appender.unsigned() > 0)
            .then(|| pending.unwrap_or(now + queue.limits.checkpoint_interval));
        if outcome.is_ok() {
            self.tally.unrecorded += lost;
        } else {
            let mut state = queue.state();
            state.lost += lost + batch.len() as u64;
            state.quota_used -= batch.iter().map(|(event, _)| event.bytes() as u64).sum::<u64>();
        }
        outcome
    }
}

/// Fails every waiter, present and future, should the writer panic.
struct CloseOnExit<'a>(&'a Queue);

impl Drop for CloseOnExit<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.closed = true;
        state.waiting.clear();
    }
}

fn loss_notice(lost: u64) -> Option<BoundedEvent> {
    (lost > 0).then(|| {
        let notice = Event::new(Kind::Audit, Verdict::Flag, "audit.unrecorded")
            .detail("count", lost)
            .detail("reason", "events could not be stored; actions that awaited them were refused");
        BoundedEvent::new(notice)
    })
}
