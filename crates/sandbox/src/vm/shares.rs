//! The host's folders in a VM: copied in at the start, and their changes copied out at the end.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::kit::files::replace;
use super::link::{Link, Stream};
use super::protocol::{self, Placement, Request, raw_path};
use super::reviewing::{Keeping, Reviewed};
use crate::error::{Result, SandboxError, Step};
use crate::transfer::{self, Baseline, Report};

/// In a saved VM. The snapshot's own version covers it.
const TREES_FILE: &str = "trees.json";
/// In seconds: how long the guest may look for changes before it sends any.
const LISTING_PATIENCE: u32 = 300;
/// After that it must keep up this pace, so that it cannot hold the exit up for ever.
const MIN_BYTES_PER_SECOND: u64 = 100 << 10;

/// A folder or a file of the host's.
#[derive(Debug, Clone)]
pub struct Share {
    /// Canonical.
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
    /// What to leave out, and never to write to.
    pub hidden: Vec<PathBuf>,
    /// The folder of a [`transfer::ChangeSet`], if changes are to wait there and not be applied.
    pub review: Option<PathBuf>,
}

#[derive(Debug)]
pub struct CopiedOut {
    pub source: PathBuf,
    pub outcome: Result<Report>,
}

/// Each tree that the guest holds. Its place in the list is its slot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trees(Vec<Tree>);

#[derive(Serialize, Deserialize)]
struct Tree {
    #[serde(with = "raw_path")]
    target: PathBuf,
    baseline: Baseline,
    /// A clone's own plan decides this.
    #[serde(skip)]
    returns: bool,
    #[serde(skip)]
    reviewed: Option<Arc<Reviewed>>,
}

impl Trees {
    /// A VM that has only booted has none.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(TREES_FILE);
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            text => text
                .and_then(|text| Ok(serde_json::from_slice(&text)?))
                .step(format_args!("read {}", path.display())),
        }
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        replace(&folder.join(TREES_FILE), &serde_json::to_vec(self)?)
    }

    /// A share that the guest holds already stays as it is there. `shares` are in mounting order.
    pub fn plan(&mut self, shares: &[Share]) -> Result<Vec<Placement>> {
        let mut next = self.0.len();
        let place = |Share { source, target, writable, review, .. }: &Share| {
            let held = self.0.iter().rposition(|tree| tree.target == *target);
            if let Some(tree) = held.map(|slot| &mut self.0[slot]) {
                if tree.baseline.source() != source {
                    let (target, saved) = (target.display(), tree.baseline.source().display());
                    return Err(SandboxError::new(
                        format!(
                            "in this snapshot {target} is a copy of {saved}, not of {}",
                            source.display()
                        ),
                        "Share the same folder there, or this one at another path.",
                    ));
                }
                tree.returns = *writable;
                tree.reviewed = review.as_deref().map(Reviewed::open).transpose()?.map(Arc::new);
            }
            next += usize::from(held.is_none());
            let slot = held.unwrap_or_else(|| next - 1) as u32;
            Ok(Placement {
                slot,
                target: target.clone(),
                writable: *writable,
                is_new: held.is_none(),
            })
        };
        shares.iter().map(place).collect()
    }

    /// Returns what could not be read, and so is missing inside.
    pub fn send(&mut self, share: &Share, to: &Stream) -> Result<Vec<PathBuf>> {
        let reviewed = share.review.as_deref().map(Reviewed::open).transpose()?.map(Arc::new);
        let earlier = reviewed.as_ref().and_then(|reviewed| reviewed.earlier.as_ref());
        let sent = transfer::send_tree(&share.source, &share.hidden, earlier, to);
        // If the guest gave up first, its reason is the better one.
        if sent.is_ok() || to.is_closed() {
            protocol::receive_reply::<()>(to).map_err(|cause| {
                SandboxError::new(
                    format!("could not copy {} into the VM: {cause}", share.source.display()),
                    "If the VM's disk is full, raise --disk or share a smaller folder.",
                )
            })?;
        }
        let baseline = sent?;
        let unread = baseline.unread().collect();
        self.0.push(Tree {
            target: share.target.clone(),
            baseline,
            returns: share.writable,
            reviewed,
        });
        Ok(unread)
    }

    pub fn returning(&self) -> impl Iterator<Item = (u32, &Baseline)> {
        let slots = (0..).zip(&self.0);
        slots.filter(|(_, tree)| tree.returns).map(|(slot, tree)| (slot, &tree.baseline))
    }

    /// The one whose changes are reviewed.
    pub fn keeping(&self, link: &Arc<Link>, max_bytes: u64) -> Option<Keeping> {
        (0..).zip(&self.0).filter(|(_, tree)| tree.returns).find_map(|(slot, tree)| {
            let (reviewed, link) = (tree.reviewed.clone()?, Arc::clone(link));
            Some(Keeping {
                link,
                slot,
                baseline: Arc::new(tree.baseline.clone()),
                reviewed,
                max_bytes,
            })
        })
    }
}

pub(super) fn request_changes(
    link: &Arc<Link>,
    slot: u32,
    baseline: &Baseline,
) -> Result<impl Read + use<>> {
    let ask = || {
        let [stream] = link.open()?;
        stream.set_patience(Some(LISTING_PATIENCE));
        protocol::send(&stream, &Request::SendChanges { slot }).map(|()| stream)
    };
    let stream =
        ask().step(format_args!("copy the changes to {} out", baseline.source().display()))?;
    Ok(Paced { stream, started: Instant::now(), bytes: 0 })
}

struct Paced {
    stream: Stream,
    started: Instant,
    bytes: u64,
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowed = 2 * u64::from(LISTING_PATIENCE) + self.bytes / MIN_BYTES_PER_SECOND;
        if self.started.elapsed() > Duration::from_secs(allowed) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the guest sent them too slowly"));
        }
        (&self.stream).read(buffer).inspect(|length| self.bytes += *length as u64)
    }
}

#[test]
fn trees_of_version_1_are_read_whole() {
    let Trees(trees) = Trees::load(&super::stored_v1()).unwrap();
    let stored = std::fs::read_to_string(super::stored_v1().join(TREES_FILE)).unwrap();
    assert_eq!(trees[0].baseline.source(), Path::new("/mnt"));
    assert_eq!(serde_json::to_string(&trees).unwrap(), stored);
}
