//! Takes a whole process, and all that it starts, off the network. Its sandboxes can then be given
//! any policy and still reach only the mocks beside them.

use std::ffi::CString;
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, UnshareFlags};

use super::interface::{LOOPBACK_INDEX, address, link_up};
use super::netlink::Netlink;
use crate::error::{Result, Step};

/// Every system has it, and nothing that Stockade needs is in it.
const SCRATCH: &str = "/dev/shm";
/// What programs need of /etc in order to run.
const KEPT_OF_ETC: [&str; 6] =
    ["ld.so.cache", "alternatives", "terminfo", "mke2fs.conf", "protocols", "services"];
const FRESH_IN_ETC: [(&str, &str); 5] = [
    ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
    ("passwd", ""),
    ("group", ""),
    ("hostname", ""),
    ("resolv.conf", ""),
];
/// This resolver is reached by a Unix socket, which no network namespace stops.
const RESOLVER_DAEMON: &str = "/run/nscd";

pub struct Island<'a> {
    /// Loopback has it too.
    pub address: IpAddr,
    /// The only names that resolve. They all lead to `address`.
    pub names: &'a [&'a str],
    /// Folders that will look empty, beside most of /etc.
    pub hidden: &'a [PathBuf],
    pub scratch_bytes: u64,
}

impl Island<'_> {
    /// Call it before any thread is started. Sockets that are open stay on the host's network.
    /// Gives a folder in memory that no other process sees, and that goes with the last one here.
    pub fn enter(&self) -> Result<PathBuf> {
        enter_namespaces().step("make network and mount namespaces")?;
        let set_up = [link_up(LOOPBACK_INDEX, None), address(LOOPBACK_INDEX, self.address)];
        Netlink::open(None)
            .and_then(|it| it.exchange(&set_up))
            .step("set up a private loopback")?;
        cover(SCRATCH.as_ref(), self.scratch_bytes).step("make a private folder in memory")?;
        self.replace_etc().step("make a private /etc")?;
        for folder in self.hidden.iter().map(PathBuf::as_path).chain([RESOLVER_DAEMON.as_ref()]) {
            if folder.is_dir() {
                cover(folder, 1).step(format_args!("hide {}", folder.display()))?;
            }
        }
        Ok(SCRATCH.into())
    }

    fn replace_etc(&self) -> io::Result<()> {
        let (real, own) = (Path::new("/etc"), Path::new(SCRATCH).join("etc"));
        make_open_folder(&own)?;
        for name in KEPT_OF_ETC.iter().filter(|name| real.join(name).exists()) {
            copy(&real.join(name), &own.join(name))?;
        }
        let named = self.names.iter().map(|name| format!("{} {name}\n", self.address));
        let hosts: String = named.collect();
        for (name, text) in FRESH_IN_ETC.into_iter().chain([("hosts", hosts.as_str())]) {
            fs::write(own.join(name), text)?;
            fs::set_permissions(own.join(name), PermissionsExt::from_mode(0o644))?;
        }
        Ok(mount_bind(&own, real)?)
    }
}

fn enter_namespaces() -> io::Result<()> {
    // SAFETY: the descriptor table, which is what could break other threads, is not unshared.
    let unshare = |flags| unsafe { thread::unshare_unsafe(flags) };
    let (uid, gid, wanted) = (geteuid(), getegid(), UnshareFlags::NEWNET | UnshareFlags::NEWNS);
    // Root stays in its user namespace, so that each sandbox still gets a range of ids.
    if !uid.is_root() || unshare(wanted).is_err() {
        unshare(wanted | UnshareFlags::NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", uid.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", gid.as_raw()))?;
    }
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

fn cover(folder: &Path, bytes: u64) -> io::Result<()> {
    let options = CString::new(format!("size={bytes},mode=0755"))?;
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Ok(target) = from.read_link() {
        return symlink(target, to);
    }
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    make_open_folder(to)?;
    fs::read_dir(from)?.flatten().try_for_each(|it| copy(&it.path(), &to.join(it.file_name())))
}

/// Whatever the umask.
fn make_open_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o755))
}
