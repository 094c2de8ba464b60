//! What a sandbox has written, against its limit.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::fs::StatFs;

use super::count::{Count, ENTRY_BYTES, is_in_memory};
use super::gauge::Gauge;
use super::{Reading, helper};
use crate::generated::OWN_FOLDER;
use crate::namespace::image_root::CHANGES_FOLDER;
use crate::namespace::{Content, Entry, Plan, Root, Sandbox};
use crate::transfer::Layer;

/// Between looks at the free space while a count is under way.
const COUNT_PATIENCE: Duration = Duration::from_millis(50);

/// Every place that the guest can write to.
#[derive(Default)]
pub(in crate::namespace) struct Written {
    /// Paths of the host.
    on_disk: Vec<PathBuf>,
    /// Paths of the guest, each with the number of entries that it had before the guest.
    in_memory: Vec<(PathBuf, u64)>,
    /// One path on each filesystem that `on_disk` has.
    filesystems: Vec<PathBuf>,
    /// What was there before the guest.
    baseline: u64,
    needs_helper: AtomicBool,
    gauge: Option<Mutex<Gauge>>,
}

impl Sandbox {
    /// Call it before any command runs. Without a limit, the host's folders are left out, since
    /// they would have to be walked now.
    pub(in crate::namespace) fn start_meter(&mut self, plan: &Plan, limit: Option<u64>) {
        let (on_disk, mut in_memory) = (&mut self.written.on_disk, Vec::new());
        for (at, entry) in plan.entries.iter().enumerate() {
            let covers = |later: &Entry| {
                later.target == entry.target && !matches!(later.content, Content::Unpacked(_))
            };
            match &entry.content {
                Content::Scratch { .. } if !plan.entries[at + 1..].iter().any(covers) => {
                    in_memory.push(entry.target.clone());
                }
                _ if limit.is_none() => {}
                Content::Shared { source, writable: true } => on_disk.push(source.clone()),
                Content::Layered { layer, .. } => {
                    on_disk.push(layer.join(Layer::OVERLAY_FOLDERS[0]));
                }
                _ => {}
            }
        }
        if !on_disk.is_empty() {
            self.written.baseline = self.count();
        }
        if let Root::Image(overlay) = &plan.root {
            self.written.on_disk.push(overlay.layer.join(CHANGES_FOLDER));
            in_memory.extend(["/dev", OWN_FOLDER].map(PathBuf::from));
        }
        for folder in in_memory {
            // What a snapshot brings back is the guest's.
            let is_restored = plan.entries.iter().any(|entry| {
                entry.target == folder && matches!(entry.content, Content::Unpacked(_))
            });
            let found = self.memory_filesystem(&folder).filter(|_| !is_restored);
            let at_start = found.map_or(0, |found| entries(&found));
            self.written.in_memory.push((folder, at_start));
        }
        let Some(limit) = limit else { return };
        let written = &mut self.written;
        let device = |path: &PathBuf| path.metadata().map(|found| found.dev()).ok();
        written.filesystems = written.on_disk.clone();
        written.filesystems.sort_by_cached_key(device);
        written.filesystems.dedup_by_key(|path| device(path));
        written.gauge = Some(Gauge::new(limit, written.free(), Instant::now()).into());
    }

    /// It takes a walk over the files.
    pub fn written_bytes(&self) -> u64 {
        self.count() + self.bytes_in_memory()
    }

    /// `None` without a limit. It may walk the files, and freeze the sandbox meanwhile.
    pub fn read_disk(&self, is_last: bool) -> Option<Reading> {
        let mut gauge = self.written.gauge.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        gauge.look(self.written.free(), self.bytes_in_memory());
        let began = Instant::now();
        let is_due = if is_last { gauge.wants_last_count() } else { gauge.wants_count(began) };
        // Files on disk may have made way for those in memory.
        if is_due || gauge.is_full() {
            let fallen = gauge.begin_count();
            let counted = self.count_watching(&mut gauge).unwrap_or_else(|_| self.count());
            gauge.settle(counted, fallen, began, Instant::now());
        }
        Some(Reading { is_full: gauge.is_full(), wait: gauge.wait() })
    }

    pub(super) fn bytes_in_memory(&self) -> u64 {
        let used = |(folder, at_start): &(PathBuf, u64)| {
            let found = self.memory_filesystem(folder)?;
            let contents = found.f_blocks.saturating_sub(found.f_bfree) * found.f_bsize as u64;
            Some(contents.max(entries(&found).saturating_sub(*at_start) * ENTRY_BYTES))
        };
        self.written.in_memory.iter().filter_map(used).sum()
    }

    fn memory_filesystem(&self, folder: &Path) -> Option<StatFs> {
        let path = format!("/proc/{}/root{}", self.child.pid(), folder.display());
        rustix::fs::statfs(path).ok().filter(is_in_memory)
    }

    /// A guest must gain nothing by making the walk slow.
    fn count_watching(&self, gauge: &mut Gauge) -> io::Result<u64> {
        thread::scope(|scope| {
            let (sender, counted) = mpsc::channel();
            thread::Builder::new().spawn_scoped(scope, move || sender.send(self.count()))?;
            loop {
                match counted.recv_timeout(COUNT_PATIENCE) {
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    outcome => return outcome.map_err(io::Error::other),
                }
                gauge.look(self.written.free(), self.bytes_in_memory());
                if gauge.is_urgent() {
                    // What cannot be stopped is counted all the same.
                    let is_held = self.freeze().is_ok();
                    gauge.look(self.written.free(), self.bytes_in_memory());
                    let counted = counted.recv();
                    if is_held {
                        gauge.overlook(self.written.free());
                    }
                    let _ = self.thaw();
                    return counted.map_err(io::Error::other);
                }
            }
        })
    }

    /// What has been added on disks.
    fn count(&self) -> u64 {
        let Written { on_disk, baseline, needs_helper, .. } = &self.written;
        if on_disk.is_empty() {
            return 0;
        }
        let by_helper = || helper::count(self.child.pid(), on_disk, &self.processes).ok();
        let by_itself = || {
            let mut count = Count::of(on_disk);
            count.add_deleted(self.processes.as_fd());
            let is_partial = count.was_denied && !self.identity.has_own_range();
            needs_helper.store(is_partial, Ordering::Relaxed);
            is_partial.then(by_helper).flatten().unwrap_or(count.bytes)
        };
        let bytes = needs_helper.load(Ordering::Relaxed).then(by_helper).flatten();
        bytes.unwrap_or_else(by_itself).saturating_sub(*baseline)
    }
}

impl Written {
    fn free(&self) -> Vec<u64> {
        let free = |found: rustix::fs::StatVfs| {
            let names = found.f_ffree.min(u32::MAX.into()) * ENTRY_BYTES;
            found.f_bfree.saturating_mul(found.f_frsize).saturating_add(names)
        };
        self.filesystems.iter().map(|path| rustix::fs::statvfs(path).map_or(0, free)).collect()
    }
}

fn entries(filesystem: &StatFs) -> u64 {
    filesystem.f_files.saturating_sub(filesystem.f_ffree)
}
