//! Sends a busy write-ahead log to the disk in the background.
//!
//! Every thousand pages SQLite flushes that log and copies it into the database, inside a commit
//! that requests are waiting for. With most of it on the disk already, the wait is far shorter.

use std::fs::File;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

/// A commit takes two or three pages, so this is several times between two of SQLite's flushes.
const COMMITS_FOR_A_FLUSH: u32 = 100;

pub(super) struct Flusher {
    wal: PathBuf,
    commits: u32,
    running: Option<JoinHandle<()>>,
}

impl Flusher {
    pub fn new(wal: PathBuf) -> Self {
        Self { wal, commits: 0, running: None }
    }

    /// Nothing relies on the flush, so a failure is left for SQLite's own to report.
    pub fn count_commit(&mut self) {
        self.commits = self.commits.saturating_add(1);
        if self.commits < COMMITS_FOR_A_FLUSH
            || self.running.as_ref().is_some_and(|flush| !flush.is_finished())
        {
            return;
        }
        let wal = self.wal.clone();
        // Closing a file drops the process's locks on it, but SQLite holds none on this one.
        let flush = move || drop(File::open(wal).and_then(|file| file.sync_data()));
        self.running = thread::Builder::new().name("audit-flush".to_owned()).spawn(flush).ok();
        self.commits = 0;
    }
}
