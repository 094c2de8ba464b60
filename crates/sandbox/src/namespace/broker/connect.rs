//! Keeps the guest from the host's Unix sockets on kernels whose Landlock cannot.
//!
//! A socket file in a shared folder ignores network namespaces, so every `connect` comes here.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use netlink_bindings::unix_diag::{Msg, Req, UnixDiagAttrs};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix};
use rustix::process::{Gid, Uid};

use crate::error::checked;
use crate::locks::locked;
use crate::notify::Thread;
use crate::wall::netlink::{Message, Netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_FILE: u32 = 2;

pub(crate) struct Connects {
    /// Lists the Unix sockets of the sandbox's network namespace.
    pub socket_list: Mutex<Netlink>,
    /// The guest's ids on the host.
    pub guest: (u32, u32),
}

struct Call {
    socket: OwnedFd,
    address: Vec<u8>,
    caller: Thread,
}

impl Connects {
    pub(super) fn make(
        &self,
        caller: Thread,
        [fd, pointer, length, ..]: [u64; 6],
        still_waiting: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        let (address, socket) = (caller.read(pointer, length)?, caller.descriptor(fd as i32)?);
        still_waiting()?;
        self.connect(&Call { socket, address, caller })
    }

    /// Runs on a thread of its own, whose credentials it changes.
    fn connect(&self, call: &Call) -> io::Result<()> {
        let family = rustix::net::sockopt::socket_domain(&call.socket)?;
        let name = call.address.get(size_of::<libc::sa_family_t>()..).unwrap_or_default();
        let path = name.split(|&byte| byte == 0).next().unwrap_or_default();
        // Naming a netlink peer or group takes a capability, which the supervisor would lend.
        if family == AddressFamily::NETLINK && name.iter().any(|&byte| byte != 0) {
            return Err(Errno::PERM.into());
        }
        let file = (family == AddressFamily::UNIX && !path.is_empty())
            .then(|| self.own_socket_file(call.caller, Path::new(OsStr::from_bytes(path))))
            .transpose()?;
        // Servers ask the kernel who their peer is.
        let (uid, gid) = (Uid::from_raw(self.guest.0), Gid::from_raw(self.guest.1));
        rustix::thread::set_thread_res_gid(None, gid, None)?;
        rustix::thread::set_thread_res_uid(None, uid, None)?;
        if let Some(file) = file {
            let address = SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            return Ok(rustix::net::connect(&call.socket, &address)?);
        }
        // Any other address is looked up in the socket's own network namespace.
        let (address, length) =
            (call.address.as_ptr().cast(), call.address.len() as libc::socklen_t);
        // SAFETY: the kernel reads `length` bytes, all within the vector.
        checked(unsafe { libc::connect(call.socket.as_raw_fd(), address, length) }).map(drop)
    }

    /// Opens a path as the guest sees it, if a socket of the sandbox is bound there.
    fn own_socket_file(&self, caller: Thread, path: &Path) -> io::Result<OwnedFd> {
        let path = fs::read_link(caller.entry("cwd"))?.join(path);
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = caller.folder("root")?;
        let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        let stat = rustix::fs::statx(
            &file,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::INO | StatxFlags::MNT_ID,
        )?;
        let mounts = fs::read(caller.entry("mountinfo"))?;
        let device = device_of_mount(&String::from_utf8_lossy(&mounts), stat.stx_mnt_id);
        // The answer for a socket with no listener, so that programs clear stale files as usual.
        match device {
            Some(device) if self.is_bound(device, stat.stx_ino as u32)? => Ok(file),
            _ => Err(Errno::CONNREFUSED.into()),
        }
    }

    fn is_bound(&self, device: u32, inode: u32) -> io::Result<bool> {
        let request = Req {
            sdiag_family: libc::AF_UNIX as u8,
            udiag_states: u32::MAX,
            udiag_show: SHOW_FILE,
            ..Default::default()
        };
        let payload = request.as_slice().to_vec();
        let dump = Message { kind: SOCK_DIAG_BY_FAMILY, flags: libc::NLM_F_DUMP, payload };
        let sockets = locked(&self.socket_list).exchange(&[dump])?;
        let mut files = sockets.iter().filter_map(|socket| {
            UnixDiagAttrs::new(socket.payload.get(Msg::len()..)?).get_vfs().ok()
        });
        Ok(files.any(|file| (file.udiag_vfs_dev, file.udiag_vfs_ino) == (device, inode)))
    }
}

/// The filesystem's device in the kernel's own encoding. `stat` gives another on Btrfs and overlays.
pub(crate) fn device_of_mount(mountinfo: &str, mount_id: u64) -> Option<u32> {
    const MINOR_BITS: u32 = 20;
    let prefix = format!("{mount_id} ");
    let line = mountinfo.lines().find(|line| line.starts_with(&prefix))?;
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    Some(major.parse::<u32>().ok()? << MINOR_BITS | minor.parse::<u32>().ok()?)
}
