//! One stream of the link. It reads and writes as a socket does.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::Link;
use super::frame::{Frame, MAX_DATA_BYTES, violation};
use crate::locks::locked;

/// The most that may be sent and not yet read, in each direction.
pub(super) const WINDOW_BYTES: usize = 256 << 10;

/// Dropping it closes it.
pub(in crate::vm) struct Stream {
    link: Arc<Link>,
    id: u32,
    flow: Arc<Flow>,
    /// In ticks. Zero waits for ever.
    patience: AtomicU32,
}

pub(super) struct Flow {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    received: VecDeque<u8>,
    /// Read, and not yet credited to the sender.
    owed: usize,
    credit: usize,
    ended: bool,
    fate: Option<Fate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// By the other end.
    Closed,
    Broken,
    /// The other end stayed with the VM that this one is a clone of.
    Orphaned,
}

impl Stream {
    pub(super) fn new(link: Arc<Link>, id: u32, flow: Arc<Flow>) -> Self {
        Self { link, id, flow, patience: AtomicU32::new(0) }
    }

    /// Bounds each later wait for the other end.
    pub fn set_patience(&self, ticks: Option<u32>) {
        self.patience.store(ticks.unwrap_or(0), Ordering::Relaxed);
    }

    /// The other end reads to an end, and may still write.
    pub fn end(&self) {
        let _ = self.send(Frame::End(self.id));
    }

    /// By the other end.
    pub fn is_closed(&self) -> bool {
        locked(&self.flow.state).fate == Some(Fate::Closed)
    }

    /// Wakes this end's other threads with an error.
    pub fn cut(&self) {
        self.flow.seal(Fate::Broken);
    }

    fn wait(&self, is_waiting: impl Fn(&State) -> bool) -> io::Result<MutexGuard<'_, State>> {
        let patience = Some(self.patience.load(Ordering::Relaxed)).filter(|ticks| *ticks > 0);
        let is_waiting = |state: &State| state.fate.is_none() && is_waiting(state);
        self.link.wait(&self.flow.changed, locked(&self.flow.state), patience, is_waiting)
    }

    fn send(&self, frame: Frame<'_>) -> io::Result<()> {
        let mut port = locked(&self.link.port);
        // Checked with the port in hand: in a clone, this number may by now be another stream's.
        if locked(&self.flow.state).fate == Some(Fate::Orphaned) {
            return Err(Fate::Orphaned.into());
        }
        self.link.write(&mut port, frame)
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.wait(|state| state.received.is_empty() && !state.ended)?;
        if state.received.is_empty() {
            return state.fate.filter(|_| !state.ended).map_or(Ok(0), |fate| Err(fate.into()));
        }
        let length = state.received.read(buffer)?;
        state.owed += length;
        if state.owed >= WINDOW_BYTES / 2 {
            let owed = std::mem::take(&mut state.owed);
            drop(state);
            // If the link has failed, a later read says so.
            let _ = self.send(Frame::Credit(self.id, owed as u32));
        }
        Ok(length)
    }
}

impl Write for &Stream {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let mut state = self.wait(|state| state.credit == 0)?;
        if let Some(fate) = state.fate {
            return Err(fate.into());
        }
        let length = data.len().min(state.credit).min(MAX_DATA_BYTES);
        state.credit -= length;
        drop(state);
        self.send(Frame::Data(self.id, &data[..length])).map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if locked(&self.flow.state).fate != Some(Fate::Closed) {
            let _ = self.send(Frame::Close(self.id));
        }
        let flows = &mut locked(&self.link.table).flows;
        if flows.get(&self.id).is_some_and(|flow| Arc::ptr_eq(flow, &self.flow)) {
            flows.remove(&self.id);
        }
    }
}

impl Flow {
    pub fn new() -> Self {
        let state = State { credit: WINDOW_BYTES, ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn take(&self, frame: Frame<'_>) -> io::Result<()> {
        let mut state = locked(&self.state);
        match frame {
            Frame::Data(_, data) => {
                if state.ended || state.received.len() + state.owed + data.len() > WINDOW_BYTES {
                    return Err(violation("more data came than was allowed"));
                }
                if state.fate.is_none() {
                    state.received.extend(data);
                }
            }
            Frame::Credit(_, bytes) => {
                state.credit += bytes as usize;
                if state.credit > WINDOW_BYTES {
                    return Err(violation("more credit came than was owed"));
                }
            }
            Frame::End(_) => state.ended = true,
            _ => (state.ended, state.fate) = (true, Some(Fate::Closed)),
        }
        drop(state);
        self.changed.notify_all();
        Ok(())
    }

    pub fn seal(&self, fate: Fate) {
        let mut state = locked(&self.state);
        if state.fate.is_none() || fate == Fate::Orphaned {
            state.fate = Some(fate);
        }
        drop(state);
        self.changed.notify_all();
    }
}

impl From<Fate> for io::Error {
    fn from(fate: Fate) -> Self {
        match fate {
            Fate::Closed => Self::new(ErrorKind::BrokenPipe, "the other end has closed the stream"),
            Fate::Broken => Self::new(ErrorKind::ConnectionReset, "the link to the VM was lost"),
            Fate::Orphaned => ErrorKind::ConnectionAborted.into(),
        }
    }
}

/// Whether a stream failed because this VM is a clone of the one that it belongs to.
pub(in crate::vm) fn is_orphaned(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ConnectionAborted
}
