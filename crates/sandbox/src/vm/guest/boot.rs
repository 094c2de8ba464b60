//! From the kernel's first process to a system that is ready to be saved.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::mount::{self, MountFlags};
use rustix::process::{Resource, Rlimit};

use super::during;
use super::trees::TREES;
use crate::vm::machine::{DISK_SERIAL, IMAGE_SERIAL};
use crate::wall::tap;

/// Together half a minute, for a driver to find its device.
const MAX_LOOKS: usize = 3000;
const LOOK_PAUSE: Duration = Duration::from_millis(10);
const OPEN_FILES: Rlimit = Rlimit { current: Some(1 << 16), maximum: Some(1 << 19) };
const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// The disk's tables are holes in the host's file, which read as zeroes already, and there is no
/// crash to survive.
const DISK_OPTIONS: &str = "noinit_itable,no_prefetch_block_bitmaps,noauto_da_alloc,nobarrier";
const SETTINGS: [(&str, &str); 2] =
    [("net/ipv4/ip_unprivileged_port_start", "0"), ("net/ipv4/ping_group_range", "0 2147483647")];

/// Returns the port that leads to the host.
pub(super) fn bring_up() -> io::Result<File> {
    rustix::process::setsid().ok();
    rustix::process::setrlimit(Resource::Nofile, OPEN_FILES)?;
    mount_kernel_folders()?;
    load_modules("/modules")?;
    // Root inside merely goes without a firewall of its own.
    let _ = load_modules("/modules/optional");
    fs::remove_dir_all("/modules")?;

    let port = find_device("/sys/class/virtio-ports", "name", "agent")?;
    let port = File::options().read(true).write(true).open(port)?;
    enter_root()?;
    tap::configure_guest().map_err(during("set up the network"))?;
    for (name, value) in SETTINGS {
        fs::write(Path::new("/proc/sys").join(name), value)?;
    }
    Ok(port)
}

pub(super) fn mount_new(kind: &str, source: &Path, target: &str, options: &str) -> io::Result<()> {
    let flags = if kind == "squashfs" { MountFlags::RDONLY } else { MountFlags::NOATIME };
    fs::create_dir_all(target)?;
    mount::mount(source, target, kind, flags, CString::new(options)?.as_c_str())
        .map_err(during(format_args!("mount {target}")))
}

fn mount_kernel_folders() -> io::Result<()> {
    let kinds = [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")];
    kinds.into_iter().try_for_each(|(kind, target)| mount_new(kind, kind.as_ref(), target, ""))
}

fn load_modules(folder: &str) -> io::Result<()> {
    let mut modules: Vec<_> = entries(folder).filter(|path| path.is_file()).collect();
    modules.sort();
    modules.iter().try_for_each(|path| {
        rustix::system::finit_module(File::open(path)?, c"", 0)
            .map_err(during(format_args!("load {}", path.display())))
    })
}

/// Their order on the bus differs between machine types, so devices are found by their label.
fn find_device(class: &str, property: &str, label: &str) -> io::Result<PathBuf> {
    let has_label = |device: &PathBuf| {
        fs::read_to_string(device.join(property)).is_ok_and(|text| text.trim() == label)
    };
    for _ in 0..MAX_LOOKS {
        if let Some(name) = entries(class).find(has_label).as_deref().and_then(Path::file_name) {
            return Ok(Path::new("/dev").join(name));
        }
        std::thread::sleep(LOOK_PAUSE);
    }
    Err(io::Error::other(format!("the kernel found no device called {label}")))
}

/// The image, under an overlay whose changes go to the VM's own disk.
fn enter_root() -> io::Result<()> {
    mount_new("squashfs", &find_device("/sys/block", "serial", IMAGE_SERIAL)?, "/image", "")?;
    mount_new("ext4", &find_device("/sys/block", "serial", DISK_SERIAL)?, "/disk", DISK_OPTIONS)?;
    ["/disk/upper", "/disk/work"].into_iter().try_for_each(fs::create_dir)?;
    DirBuilder::new().mode(0o700).create("/disk/trees")?;
    let layers = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on";
    mount_new("overlay", "overlay".as_ref(), "/system", layers)?;
    let trees = format!("/system{TREES}");
    fs::create_dir_all(&trees)?;
    mount::mount_bind("/disk/trees", trees)?;

    // The first root cannot be pivoted away. A mere chroot would rule out user namespaces.
    rustix::process::chdir("/system")?;
    mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    rustix::process::chdir("/")?;
    mount_kernel_folders()?;
    mount_new("devpts", "devpts".as_ref(), "/dev/pts", "gid=5,mode=620,ptmxmode=666")?;
    mount_new("tmpfs", "tmpfs".as_ref(), "/dev/shm", "mode=1777")?;
    DEVICE_LINKS.into_iter().try_for_each(|(path, destination)| symlink(destination, path))
}

pub(super) fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
