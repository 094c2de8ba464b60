//! Brings a reviewed folder's changes out of a VM into a set on the host: at the end, and now and
//! then before it, since the VM's disk does not outlive a crash.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use super::link::Link;
use super::shares::request_changes;
use crate::error::Result;
use crate::transfer::{Baseline, ChangeSet};

const SHORTEST_REST: Duration = Duration::from_secs(5);
/// A rest is this many times as long as the copy before it, so copies take little of the VM's time.
const REST_FACTOR: u32 = 20;

pub(super) struct Reviewed {
    folder: PathBuf,
    /// The changes that the guest started with.
    pub earlier: Option<ChangeSet>,
}

/// One tree of a running VM.
#[derive(Clone)]
pub(super) struct Keeping {
    pub link: Arc<Link>,
    pub slot: u32,
    pub baseline: Arc<Baseline>,
    pub reviewed: Arc<Reviewed>,
    pub max_bytes: u64,
}

/// Dropping it waits for a copy that is under way.
pub(super) struct Checkpoints(Option<(Sender<()>, JoinHandle<()>)>);

impl Reviewed {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), earlier: ChangeSet::load(folder)? })
    }
}

impl Keeping {
    pub fn keep(&self) -> Result<()> {
        let Reviewed { folder, earlier } = &*self.reviewed;
        let changes = request_changes(&self.link, self.slot, &self.baseline)?;
        ChangeSet::receive(folder, &self.baseline, earlier.as_ref(), changes, self.max_bytes)
    }

    pub fn repeat(self) -> std::io::Result<Checkpoints> {
        let (stop, stopped) = channel();
        let thread = Builder::new().name("checkpoints".into()).spawn(move || {
            let mut rest = SHORTEST_REST;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                if !self.link.is_held() {
                    let started = Instant::now();
                    // The copy at the end is the one whose failure is reported.
                    let _ = self.keep();
                    rest = SHORTEST_REST.max(started.elapsed() * REST_FACTOR);
                }
            }
        })?;
        Ok(Checkpoints(Some((stop, thread))))
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
