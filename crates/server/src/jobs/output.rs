//! What a process has written, within limits, for any number of readers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use tokio::sync::watch;

/// While a sandbox's processes hold more than this together, each keeps only `CROWDED_BYTES`.
pub const SANDBOX_BYTES: usize = 64 << 20;
const CROWDED_BYTES: usize = 256 << 10;
/// Counted for each entry, so that a trickle of single bytes is bounded too.
const ENTRY_OVERHEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlet {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// From 1 up.
    pub id: u64,
    pub outlet: Outlet,
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(u8),
    TimedOut,
    /// The sandbox ended first.
    Lost,
}

#[derive(Debug, PartialEq)]
pub enum Item {
    Output(Entry),
    End(Exit),
}

/// Past its limit the oldest entries go. Those that a reader is still due stay, and the process
/// waits, as it would at a pipe.
pub struct Log {
    entries: VecDeque<Entry>,
    last_id: u64,
    /// The last entry that any reader has had.
    delivered: u64,
    readers: usize,
    /// Whether unread entries stay even while nobody is reading.
    awaits_reader: bool,
    limit: usize,
    held: usize,
    held_by_sandbox: Arc<AtomicUsize>,
    pub dropped_bytes: u64,
    pub exit: Option<Exit>,
}

pub struct Reader {
    log: watch::Sender<Log>,
    changes: watch::Receiver<Log>,
    after: u64,
}

impl Outlet {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

impl Exit {
    /// Whether the end of the sandbox could be behind it. A VM's agent kills its commands first.
    pub fn is_forced(self) -> bool {
        self.code() == Self::Lost.code()
    }

    /// As `stockade run` would exit.
    pub fn code(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::TimedOut => 124,
            Self::Lost => 128 + 9,
        }
    }
}

impl Log {
    pub fn new(limit: usize, awaits_reader: bool, held_by_sandbox: Arc<AtomicUsize>) -> Self {
        let (entries, last_id, delivered, readers, held, dropped_bytes, exit) = Default::default();
        Self {
            entries,
            last_id,
            delivered,
            readers,
            awaits_reader,
            limit,
            held,
            held_by_sandbox,
            dropped_bytes,
            exit,
        }
    }

    pub fn push(&mut self, outlet: Outlet, data: &[u8]) {
        self.last_id += 1;
        self.entries.push_back(Entry {
            id: self.last_id,
            outlet,
            data: Bytes::copy_from_slice(data),
        });
        self.held += data.len() + ENTRY_OVERHEAD;
        self.held_by_sandbox.fetch_add(data.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
        self.trim();
    }

    pub fn has_room(&self) -> bool {
        let is_crowded = self.held_by_sandbox.load(Ordering::Relaxed) > SANDBOX_BYTES;
        self.held <= if is_crowded { CROWDED_BYTES } else { self.limit }
    }

    pub fn text(&self, outlet: Outlet) -> String {
        let entries = self.entries.iter().filter(|entry| entry.outlet == outlet);
        let pieces: Vec<&[u8]> = entries.map(|entry| &entry.data[..]).collect();
        String::from_utf8_lossy(&pieces.concat()).into_owned()
    }

    fn trim(&mut self) {
        let keeps_unread = self.awaits_reader || self.readers > 0;
        let spent = if keeps_unread { self.delivered } else { self.last_id };
        while !self.has_room()
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.id <= spent)
        {
            self.dropped_bytes += entry.data.len() as u64;
            self.held -= entry.data.len() + ENTRY_OVERHEAD;
            self.held_by_sandbox.fetch_sub(entry.data.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
        }
    }

    fn item_after(&self, id: u64) -> Option<Item> {
        let next = self.entries.get(self.entries.partition_point(|entry| entry.id <= id));
        next.cloned().map(Item::Output).or(self.exit.map(Item::End))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.held_by_sandbox.fetch_sub(self.held, Ordering::Relaxed);
    }
}

impl Reader {
    /// Without `after`, it starts at what no reader has had.
    pub fn new(log: &watch::Sender<Log>, after: Option<u64>) -> Self {
        log.send_modify(|log| log.readers += 1);
        let after = after.unwrap_or(log.borrow().delivered);
        Self { log: log.clone(), changes: log.subscribe(), after }
    }

    pub async fn next(&mut self) -> Item {
        let mut item = None;
        let after = self.after;
        let has_item = |log: &Log| {
            item = log.item_after(after);
            item.is_some()
        };
        drop(self.changes.wait_for(has_item).await);
        if let Some(Item::Output(entry)) = &item {
            self.after = entry.id;
            self.log.send_modify(|log| {
                log.delivered = log.delivered.max(entry.id);
                log.trim();
            });
        }
        item.unwrap_or(Item::End(Exit::Lost))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.log.send_modify(|log| {
            log.readers -= 1;
            log.trim();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With room for two entries, and three written.
    fn overfull(awaits_reader: bool, held: &Arc<AtomicUsize>) -> watch::Sender<Log> {
        let mut log = Log::new(2 * (1 + ENTRY_OVERHEAD), awaits_reader, held.clone());
        [b"a", b"b", b"c"].into_iter().for_each(|data| log.push(Outlet::Stdout, data));
        watch::Sender::new(log)
    }

    #[test]
    fn with_nobody_to_wait_for_the_oldest_goes_and_is_counted() {
        let held = Arc::default();
        let log = overfull(false, &held);
        assert_eq!(
            (log.borrow().text(Outlet::Stdout), log.borrow().dropped_bytes),
            ("bc".into(), 1)
        );
        drop(log);
        assert_eq!(held.load(Ordering::Relaxed), 0);
    }

    #[tokio::test]
    async fn unread_output_holds_the_writer_back_and_a_reader_can_resume() {
        let log = overfull(true, &Arc::default());
        let id = |item| if let Item::Output(entry) = item { entry.id } else { 0 };
        assert!(!log.borrow().has_room());
        assert_eq!(id(Reader::new(&log, Some(0)).next().await), 1);
        assert!(log.borrow().has_room());
        assert_eq!(id(Reader::new(&log, None).next().await), 2);

        log.send_modify(|log| log.exit = Some(Exit::Status(3)));
        let mut late = Reader::new(&log, Some(2));
        assert_eq!((id(late.next().await), late.next().await), (3, Item::End(Exit::Status(3))));
    }
}
