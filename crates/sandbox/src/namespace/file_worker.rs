//! A process that works on one folder as its root, with all the ids that may own files in it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::identity::HostIdentity;
use super::owners::Owners;
use super::packing::{self, Additions};
use super::{gate, spawn};
use crate::channel::{Channel, next_fd};
use crate::removal::{empty_folder, remove_folder};

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Each of these comes with the tar.
    Unpack(Owners),
    Pack(Owners, Additions),
    Empty,
    OpenUp,
}

/// Removes a folder, even one that holds files of subordinate ids or closed folders.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_folder(path).or_else(|cause| {
        if cause.kind() != io::ErrorKind::PermissionDenied {
            return Err(cause);
        }
        let parent = super::open_path(path)?;
        Task::Empty.run(&HostIdentity::of_stored_images(), parent.as_fd(), None)?;
        fs::remove_dir(path)
    })
}

/// Gives the caller all that is in a folder, with the right to read it.
pub(crate) fn open_up_tree(path: &Path) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Task::OpenUp.run(&HostIdentity::of_stored_images(), super::open_path(path)?.as_fd(), None)
}

impl Task {
    pub fn run(
        &self,
        identity: &HostIdentity,
        folder: BorrowedFd<'_>,
        tar: Option<&File>,
    ) -> io::Result<()> {
        let (channel, far) = Channel::pair()?;
        let worker = spawn::file_worker(far.as_fd())?;
        drop(far);
        channel.receive::<()>()?;
        identity.map_into(worker.pid()).map_err(|error| io::Error::other(error.message))?;
        let fds: Vec<_> = [folder].into_iter().chain(tar.map(AsFd::as_fd)).collect();
        channel.send_with(&(self, identity.has_own_range()), &fds)?;
        channel.receive::<Result<(), String>>()?.map_err(io::Error::other)
    }
}

/// The worker's side.
pub(super) fn serve(channel: &Channel) -> io::Result<()> {
    channel.send(&())?;
    let ((task, own_range), fds) = channel.receive_with::<(Task, bool)>()?;
    let fds = &mut fds.into_iter();
    let work = || {
        rustix::process::fchdir(next_fd(fds)?)?;
        rustix::process::chroot(".")?;
        if own_range {
            gate::leave_host_root()?;
        }
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        match task {
            Task::Unpack(owners) => {
                packing::unpack(next_fd(fds)?.into(), Path::new("/"), owners)?;
                // A copy that lost files to a power cut would otherwise pass for whole.
                Ok(rustix::fs::syncfs(File::open("/")?)?)
            }
            Task::Pack(owners, left_out) => packing::pack(next_fd(fds)?.into(), owners, &left_out),
            Task::OpenUp => open_up(),
            Task::Empty => empty_folder(Path::new("/")),
        }
    };
    channel.send(&work().map_err(|cause: io::Error| cause.to_string()))
}

/// What it cannot reach stays closed, and is reported by whoever reads the folder.
fn open_up() -> io::Result<()> {
    let mut waiting = vec![PathBuf::from("/")];
    while let Some(path) = waiting.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let needed = if found.is_dir() { 0o500 } else { 0o400 };
        if found.is_dir() || found.is_file() {
            lchown(&path, Some(0), Some(0))?;
            let mode = found.permissions().mode() & 0o777 | needed;
            fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
        }
        if found.is_dir() {
            waiting.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        }
    }
    Ok(())
}
