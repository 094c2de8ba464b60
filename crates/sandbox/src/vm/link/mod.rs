//! Many byte streams over the VM's one serial port.
//!
//! Only the host opens streams, and each has a fixed window, so the guest decides neither how much
//! the host holds nor whether one stream delays another.

mod frame;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(super) use frame::violation;
use frame::{Frame, MAX_DATA_BYTES};
use stream::{Fate, Flow};
pub(super) use stream::{Stream, is_orphaned};

use crate::locks::locked;

/// Waits are counted in these, and not while the VM or this process is stopped.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// In ticks: how long an agent may take to answer, or leave its port unread. It may be emulated
/// on a busy host.
pub(super) const PATIENCE: u32 = 60;
/// With the window, this bounds the host's memory at 512 MiB. A command takes three.
const MAX_STREAMS: usize = 2048;

pub(super) struct Link {
    /// On the host, a write to it times out after a [`TICK`].
    port: Mutex<Box<dyn Write + Send>>,
    table: Mutex<Table>,
    changed: Condvar,
    held: AtomicBool,
}

#[derive(Default)]
struct Table {
    flows: HashMap<u32, Arc<Flow>>,
    opened: u32,
    awaits_parked: bool,
    /// Why the link no longer works.
    failure: Option<(ErrorKind, String)>,
}

/// While it lives, neither end sends anything. Dropping it lets the guest carry on.
pub(super) struct Parked<'a> {
    link: &'a Link,
    port: MutexGuard<'a, Box<dyn Write + Send>>,
}

/// The host's side.
impl Link {
    pub fn open<const N: usize>(self: &Arc<Self>) -> io::Result<[Stream; N]> {
        let mut table = locked(&self.table);
        table.check()?;
        let first = table.opened;
        let opened = first.checked_add(N as u32).filter(|_| table.flows.len() + N <= MAX_STREAMS);
        table.opened = opened.ok_or_else(|| io::Error::other("the VM has too many streams"))?;
        let streams = std::array::from_fn(|index| self.add(&mut table, first + index as u32));
        drop(table);
        self.send(Frame::Open { first, count: N as u32 })?;
        Ok(streams)
    }

    /// Takes in the guest's frames until it ends or breaks the protocol.
    pub fn follow_guest(&self, mut port: impl Read) {
        let mut buffer = [0; MAX_DATA_BYTES];
        let mut step = || match Frame::read(&mut port, &mut buffer)? {
            Frame::Parked if std::mem::take(&mut locked(&self.table).awaits_parked) => {
                self.changed.notify_all();
                Ok(())
            }
            frame => self.deliver(frame).and_then(|()| locked(&self.table).check()),
        };
        loop {
            if let Err(cause) = step() {
                return self.fail(&cause);
            }
        }
    }

    /// `patience` is in ticks.
    pub fn park(&self, patience: u32) -> io::Result<Parked<'_>> {
        let mut port = locked(&self.port);
        locked(&self.table).awaits_parked = true;
        self.write(&mut port, Frame::Park)?;
        let parked = Parked { link: self, port };
        let table = locked(&self.table);
        let is_waiting = |table: &Table| table.awaits_parked && table.failure.is_none();
        self.wait(&self.changed, table, Some(patience), is_waiting)?.check()?;
        Ok(parked)
    }

    /// The first thing that a clone is told.
    pub fn restart(&self) -> io::Result<()> {
        self.send(Frame::Restart)
    }

    /// While the VM is stopped, no wait runs out.
    pub fn hold(&self, held: bool) {
        self.held.store(held, Ordering::Relaxed);
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Ordering::Relaxed)
    }

    pub fn failure(&self) -> Option<io::Error> {
        locked(&self.table).check().err()
    }

    /// Ends every stream, and the link. The first cause stands.
    pub fn fail(&self, cause: &io::Error) {
        let mut table = locked(&self.table);
        table.failure.get_or_insert((cause.kind(), cause.to_string()));
        table.flows.drain().for_each(|(_, flow)| flow.seal(Fate::Broken));
        self.changed.notify_all();
    }

    /// Returns what ends the streams that are open now, whatever the guest does.
    pub fn cutter(&self) -> impl FnOnce() + use<> {
        let flows: Vec<_> = locked(&self.table).flows.values().cloned().collect();
        move || flows.iter().for_each(|flow| flow.seal(Fate::Broken))
    }
}

/// The guest's side.
impl Link {
    /// Takes in the host's frames. `serve` is given the streams of each request, and must not wait.
    pub fn follow_host(
        self: &Arc<Self>,
        mut port: impl Read,
        serve: impl Fn(Vec<Stream>),
    ) -> io::Result<()> {
        let mut buffer = [0; MAX_DATA_BYTES];
        loop {
            match Frame::read(&mut port, &mut buffer)? {
                Frame::Open { first, count } => {
                    let mut table = locked(&self.table);
                    table.opened = table.opened.max(first + count);
                    let streams = (first..first + count).map(|id| self.add(&mut table, id));
                    let streams = streams.collect();
                    drop(table);
                    serve(streams);
                }
                Frame::Park => {
                    let mut out = locked(&self.port);
                    self.write(&mut out, Frame::Parked)?;
                    if Frame::read(&mut port, &mut buffer)? == Frame::Restart {
                        let earlier = std::mem::take(&mut *locked(&self.table));
                        earlier.flows.values().for_each(|flow| flow.seal(Fate::Orphaned));
                    }
                }
                frame => self.deliver(frame)?,
            }
        }
    }
}

impl Link {
    pub fn new(port: impl Write + Send + 'static) -> Arc<Self> {
        let (table, changed, held) = Default::default();
        Arc::new(Self { port: Mutex::new(Box::new(port)), table, changed, held })
    }

    fn add(self: &Arc<Self>, table: &mut Table, id: u32) -> Stream {
        let flow = Arc::new(Flow::new());
        table.flows.insert(id, Arc::clone(&flow));
        Stream::new(Arc::clone(self), id, flow)
    }

    fn deliver(&self, frame: Frame<'_>) -> io::Result<()> {
        let (Frame::Data(id, _) | Frame::Credit(id, _) | Frame::End(id) | Frame::Close(id)) = frame
        else {
            return Err(violation("a frame came out of turn"));
        };
        let table = locked(&self.table);
        match table.flows.get(&id) {
            Some(flow) => flow.take(frame),
            // It crossed our `Close`.
            None if id < table.opened => Ok(()),
            None => Err(violation("a frame names a stream that was never opened")),
        }
    }

    fn send(&self, frame: Frame<'_>) -> io::Result<()> {
        self.write(&mut locked(&self.port), frame)
    }

    /// A frame that is cut short ruins the link.
    fn write(&self, port: &mut Box<dyn Write + Send>, frame: Frame<'_>) -> io::Result<()> {
        let frame = frame.encode();
        let (mut rest, mut ticks) = (&frame[..], 0);
        while !rest.is_empty() {
            match port.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ticks += u32::from(!self.is_held());
                    if ticks >= PATIENCE {
                        self.fail(&silence());
                    }
                    locked(&self.table).check()?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn wait<'a, T>(
        &self,
        changed: &Condvar,
        mut state: MutexGuard<'a, T>,
        patience: Option<u32>,
        is_waiting: impl Fn(&T) -> bool,
    ) -> io::Result<MutexGuard<'a, T>> {
        let Some(patience) = patience else {
            let state = changed.wait_while(state, |state| is_waiting(state));
            return Ok(state.unwrap_or_else(PoisonError::into_inner));
        };
        let mut ticks = 0;
        while is_waiting(&state) {
            if ticks >= patience {
                return Err(silence());
            }
            let waited = changed.wait_timeout_while(state, TICK, |state| is_waiting(state));
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            ticks += u32::from(!self.is_held());
        }
        Ok(state)
    }
}

impl Table {
    fn check(&self) -> io::Result<()> {
        self.failure.clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        // It fails only when the VM has gone.
        let _ = self.link.write(&mut self.port, Frame::Resume);
    }
}

fn silence() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the guest agent did not answer")
}
