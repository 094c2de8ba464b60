//! Builds the sandbox's root filesystem from a plan.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::Mode;
use rustix::mount::{self, MountAttrFlags as Attr, MountPropagationFlags, UnmountFlags};

use super::mount_calls::{
    HARMLESS, attach, clone_tree, copy, create_parent, move_onto, new_filesystem, set_attributes,
};
use super::overlay::OverlayHandle;
use super::owners::Owners;
use super::plan::{Content, Entry, Plan, Root};
use super::{Guest, overlay, packing};
use crate::channel::{Channel, next_fd};
use crate::error::{Result, SandboxError, Step};
use crate::generated::OWN_FOLDER;

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// The kernel guards these by uid and not by capability, or they describe the host.
const READ_ONLY_IN_PROC: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];
const HIDDEN_FROM_GUEST: [&str; 4] =
    ["/proc/keys", "/proc/kcore", "/proc/timer_list", "/sys/firmware"];
const EMPTY_FOLDER: &str = "/.stockade/empty";
const EMPTY_FILE: &str = "/.stockade/empty-file";

const PROC_REMEDY: &str = "The kernel allows that only where all of /proc is visible. In Docker, add \
    --security-opt systempaths=unconfined.";

/// Detached copies of everything that comes from the host.
pub(super) struct Trees {
    /// An image's files, and the sandbox's layer.
    image: Option<(OwnedFd, OwnedFd)>,
    /// The two halves of the `Layered` entry.
    layered: Option<(OwnedFd, OwnedFd)>,
    /// One for each `System`, `Shared` and `Unpacked` entry, in order.
    host: Vec<OwnedFd>,
    devices: Vec<OwnedFd>,
    processes: OwnedFd,
    /// Absent in containers that mask parts of /sys.
    system: Option<OwnedFd>,
}

impl Trees {
    /// `shifted` holds the image and the shared trees, if the supervisor had to make them.
    pub fn open(plan: &Plan, shifted: Vec<OwnedFd>) -> Result<Self> {
        // `pivot_root` refuses shared mounts.
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .step("make the mount namespace private")?;
        let mut shifted = shifted.into_iter();
        let mut take =
            |source, writable| shifted.next().map_or_else(|| clone_tree(source, writable), Ok);
        let image = match &plan.root {
            Root::Image(image) => {
                Some((take(&image.unpacked, false)?, clone_tree(&image.layer, true)?))
            }
            _ => None,
        };
        let (mut host, mut layered) = (Vec::new(), None);
        for entry in &plan.entries {
            match &entry.content {
                Content::System(source) => host.push(clone_tree(source, false)?),
                Content::Shared { source, writable } => host.push(take(source, *writable)?),
                Content::Layered { source, layer } => {
                    layered = Some((take(source, false)?, take(layer, true)?));
                }
                Content::Unpacked(tar) => {
                    host.push(File::open(tar).step(format_args!("open {}", tar.display()))?.into());
                }
                _ => {}
            }
        }
        // A device stays writable on a read-only mount, but its mode cannot be changed.
        let device = |path| {
            copy(Path::new(path), Attr::MOUNT_ATTR_RDONLY).step(format_args!("mount {path}"))
        };
        let no_exec = HARMLESS | Attr::MOUNT_ATTR_NOEXEC;
        Ok(Self {
            image,
            layered,
            host,
            devices: DEVICES.into_iter().map(device).collect::<Result<_>>()?,
            processes: new_filesystem(c"proc", &[], no_exec)
                .step("mount a new /proc")
                .map_err(|error| error.with_remedy(PROC_REMEDY))?,
            system: new_filesystem(c"sysfs", &[], no_exec | Attr::MOUNT_ATTR_RDONLY).ok(),
        })
    }

    /// Replaces the root. Returns the new `/dev/pts` and `/proc`, and any [`OverlayHandle`]'s parts.
    /// The content of files comes from the `supervisor`, and so do the last entries.
    pub fn assemble(
        self,
        plan: &Plan,
        memory_limit: Option<u64>,
        supervisor: &Channel,
    ) -> Result<Vec<OwnedFd>> {
        let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
        // The host's root goes first, so that no link in a shared folder can lead back to it.
        let root = new_filesystem(c"tmpfs", &[("mode", "755")], HARMLESS)
            .and_then(|root| enter(&root, Path::new("/proc")).map(|()| root))
            .step("replace the root filesystem")?;
        let layered = (self.layered.as_ref())
            .map(|(source, layer)| OverlayHandle::mount(source, layer))
            .transpose()
            .step("lay an overlay over the workspace")
            .map_err(|error| error.with_remedy("Pass --review-layer copy, which needs none."))?;
        if let (Root::Image(image), Some((unpacked, layer))) = (&plan.root, &self.image) {
            overlay::mount(image, unpacked, layer)
                .and_then(|root| enter_image(&root, memory_limit))
                .step("mount the image")
                .map_err(|error| error.with_remedy(overlay::REMEDY))?;
        }
        let terminals = self.add_kernel_folders(&plan.root).step("fill /dev, /proc and /sys")?;
        let mut host = self.host.into_iter();
        let mut place = |Entry { target, content }: &Entry| -> Result<()> {
            add(target, content, &mut host, layered.as_ref(), memory_limit, supervisor)
                .step(format_args!("set up {} in the sandbox", target.display()))
                .map_err(|error| {
                    error.with_remedy(
                        "A mount inside a read-only folder needs a target that already exists there. \
                         Choose another with --mount SRC:DST.",
                    )
                })?;
            if self.image.is_some() && !content.shared_paths().is_empty() {
                refuse_diverted_masks(target, &plan.entries)?;
            }
            Ok(())
        };
        plan.entries.iter().try_for_each(&mut place)?;
        let last: Vec<Entry> = supervisor.receive().step("read the rest of the sandbox's plan")?;
        last.iter().try_for_each(place)?;
        if self.image.is_none() {
            set_attributes(&root, 0, Attr::MOUNT_ATTR_RDONLY, None)
                .step("make the root read-only")?;
        }
        rustix::process::umask(umask);
        Ok([terminals, self.processes]
            .into_iter()
            .chain(layered.into_iter().flat_map(OverlayHandle::into_parts))
            .collect())
    }

    fn add_kernel_folders(&self, root: &Root) -> io::Result<OwnedFd> {
        fs::create_dir_all(EMPTY_FOLDER)?;
        File::create(EMPTY_FILE)?;
        for (tree, path) in self.devices.iter().zip(DEVICES) {
            attach(tree, Path::new(path))?;
        }
        for (path, destination) in DEVICE_LINKS {
            symlink(destination, path)?;
        }
        let options = [("mode", "620"), ("ptmxmode", "666")];
        let terminals = new_filesystem(c"devpts", &options, Attr::MOUNT_ATTR_NOSUID)?;
        if matches!(root, Root::Empty) {
            return Ok(terminals);
        }
        attach(&terminals, Path::new("/dev/pts"))?;
        attach(&self.processes, Path::new("/proc"))?;
        if let Some(system) = &self.system {
            attach(system, Path::new("/sys"))?;
        }
        for path in READ_ONLY_IN_PROC.map(Path::new) {
            cover(path, |_| path, Attr::MOUNT_ATTR_RDONLY)?;
        }
        HIDDEN_FROM_GUEST.map(Path::new).into_iter().try_for_each(hide)?;
        Ok(terminals)
    }
}

/// `stand` is any folder that exists.
fn enter(root: &OwnedFd, stand: &Path) -> io::Result<()> {
    move_onto(root, stand)?;
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

fn enter_image(root: &OwnedFd, memory_limit: Option<u64>) -> io::Result<()> {
    fs::create_dir("/next")?;
    enter(root, Path::new("/next"))?;
    // Before a mount below one of them makes it as an ordinary folder.
    crate::image::make_temporary_folders()?;
    ["/dev", OWN_FOLDER]
        .into_iter()
        .try_for_each(|path| add_scratch(Path::new(path), 0o755, memory_limit))
}

fn add_scratch(target: &Path, mode: u32, memory_limit: Option<u64>) -> io::Result<()> {
    // Without a cgroup, nothing else would count these files against the limit.
    let size = memory_limit.map_or("50%".to_owned(), |bytes| bytes.to_string());
    let options = [("mode", &*format!("{mode:o}")), ("size", &size)];
    attach(&new_filesystem(c"tmpfs", &options, HARMLESS)?, target)
}

/// Through a link in an image, a folder could be mounted in one place and masked in another.
fn refuse_diverted_masks(share: &Path, entries: &[Entry]) -> Result<()> {
    let is_mask =
        |entry: &Entry| entry.content == Content::Hidden && entry.target.starts_with(share);
    if !entries.iter().any(is_mask) || share.canonicalize().is_ok_and(|found| found == share) {
        return Ok(());
    }
    Err(SandboxError::new(
        format!(
            "{} holds Stockade's own state, and the image has a link on its way",
            share.display()
        ),
        "Share a narrower folder, or move the state with STOCKADE_HOME.",
    ))
}

fn add(
    target: &Path,
    content: &Content,
    host: &mut impl Iterator<Item = OwnedFd>,
    layered: Option<&OverlayHandle>,
    memory_limit: Option<u64>,
    supervisor: &Channel,
) -> io::Result<()> {
    match content {
        Content::System(_) | Content::Shared { .. } => attach(&next_fd(host)?, target),
        Content::Layered { .. } => attach(&layered.ok_or(io::ErrorKind::NotFound)?.root()?, target),
        Content::Scratch { mode } => add_scratch(target, *mode, memory_limit),
        Content::Unpacked(_) => {
            packing::unpack(next_fd(host)?.into(), target, Owners::One(Guest::ROOT))
        }
        Content::Link(destination) => match create_parent(target).and(symlink(destination, target))
        {
            // A persistent home keeps the links of earlier runs. Anything else is the user's.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                match target.is_symlink() {
                    true => fs::remove_file(target).and(symlink(destination, target)),
                    false => Ok(()),
                }
            }
            outcome => outcome,
        },
        Content::File(_) => {
            create_parent(target)?;
            supervisor.receive_file(&mut File::create(target)?)
        }
        Content::ReplacedBy(source) => cover(target, |_| source, Attr::MOUNT_ATTR_RDONLY),
        Content::Hidden => hide(target),
        Content::Pinned => cover(target, |_| target, Attr::empty()),
    }
}

fn hide(target: &Path) -> io::Result<()> {
    let empty = |is_folder| Path::new(if is_folder { EMPTY_FOLDER } else { EMPTY_FILE });
    cover(target, empty, Attr::MOUNT_ATTR_RDONLY)
}

/// Mounts over `target` if it exists. `source` is told whether the target is a folder.
fn cover<'a>(target: &Path, source: impl Fn(bool) -> &'a Path, attributes: Attr) -> io::Result<()> {
    match target.symlink_metadata() {
        Ok(found) => move_onto(&copy(source(found.is_dir()), attributes)?, target),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
