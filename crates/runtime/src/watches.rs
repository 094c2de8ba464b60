//! The kernel's reports of changes in folders.

use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// The kernel's default queue. Taking no more at a time keeps a busy guest from holding up a reader.
const MAX_CHANGES: usize = 16_384;
const BUFFER_BYTES: usize = 16 << 10;
/// The kernel's lowest default.
const USUAL_WATCH_LIMIT: usize = 8192;

pub(crate) type WatchId = i32;

pub(crate) struct Watches {
    inotify: OwnedFd,
    /// Dropped after `inotify`: see [`close_in_background`].
    _last_reference: Option<[UnixDatagram; 2]>,
}

pub(crate) enum Change {
    /// The writer may not have finished.
    Writing(WatchId, OsString),
    File(WatchId, OsString),
    Folder(WatchId, OsString),
    Gone(WatchId),
    /// There were too many to list.
    Unknown,
}

impl Watches {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { _last_reference: close_in_background(&inotify).ok(), inotify })
    }

    /// Half of what the user may have, since editors and other sandboxes need theirs.
    pub fn fair_share() -> usize {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_WATCH_LIMIT) / 2
    }

    /// A folder that is already watched gets the same id.
    pub fn add(&self, folder: &str) -> Option<WatchId> {
        let names = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE;
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        inotify::add_watch(&self.inotify, folder, names | writes | WatchFlags::EXCL_UNLINK).ok()
    }

    pub fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }

    pub fn take(&self) -> Vec<Change> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = Vec::new();
        while changes.len() < MAX_CHANGES || !reader.is_buffer_empty() {
            match reader.next() {
                Ok(event) => changes.extend(Change::from_event(&event)),
                Err(Errno::AGAIN) => return changes,
                Err(_) => break,
            }
        }
        changes.push(Change::Unknown);
        changes
    }
}

impl AsFd for Watches {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl Change {
    fn from_event(event: &inotify::Event) -> Option<Self> {
        let (watch, flags) = (event.wd(), event.events());
        let Some(name) = event.file_name() else {
            return match flags {
                ReadFlags::QUEUE_OVERFLOW => Some(Self::Unknown),
                ReadFlags::IGNORED => Some(Self::Gone(watch)),
                _ => None,
            };
        };
        let name = OsStr::from_bytes(name.to_bytes()).into();
        Some(match flags {
            _ if flags.contains(ReadFlags::ISDIR) => Self::Folder(watch, name),
            ReadFlags::CREATE | ReadFlags::MODIFY => Self::Writing(watch, name),
            _ => Self::File(watch, name),
        })
    }
}

/// The last close of an inotify descriptor waits for a grace period, which can take longer than a
/// whole short run. So a copy is left unread in a socket, with a copy of the socket itself. Once our
/// own descriptors are closed, the kernel collects that cycle, on a thread of its own from Linux 6.9.
fn close_in_background(inotify: &OwnedFd) -> io::Result<[UnixDatagram; 2]> {
    let (sender, holder) = UnixDatagram::pair()?;
    let descriptors = [inotify.as_fd(), holder.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    // Closing the sender, last, is what starts a collection.
    Ok([holder, sender])
}
