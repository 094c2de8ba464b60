//! Keeps the guest from the host's Unix sockets on kernels whose Landlock cannot.
//!
//! A socket file in a shared folder ignores network namespaces. So seccomp hands every `connect`
//! to the supervisor, which makes it from its own copy of the arguments. Merely approving the call
//! would let another thread of the guest change them after the check.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Builder;

use netlink_bindings::unix_diag::{Msg, Req, UnixDiagAttrs};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix};
use rustix::process::{self, Gid, Pid, PidfdFlags, PidfdGetfdFlags, Uid};

use crate::error::checked;
use crate::wall::netlink::{Message, Netlink};

/// Each call that may block takes a thread.
const MAX_WAITING_CALLS: usize = 256;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_FILE: u32 = 2;

struct Broker {
    notifications: OwnedFd,
    /// Lists the Unix sockets of the sandbox's network namespace.
    socket_list: Mutex<Netlink>,
    guest: (u32, u32),
}

struct Call {
    socket: OwnedFd,
    address: Vec<u8>,
    thread: u32,
}

/// The thread ends with the sandbox's last process.
pub(super) fn start(
    notifications: OwnedFd,
    socket_list: Netlink,
    guest: (u32, u32),
) -> io::Result<()> {
    let broker = Arc::new(Broker { notifications, socket_list: Mutex::new(socket_list), guest });
    Builder::new().name("connect-broker".into()).spawn(move || broker.serve()).map(drop)
}

impl Broker {
    fn serve(self: Arc<Self>) {
        loop {
            let mut wait = [PollFd::new(&self.notifications, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| poll(&mut wait, None));
            if polled.is_err() || wait[0].revents().contains(PollFlags::HUP) {
                return;
            }
            // SAFETY: all zeroes is a valid notification, and the kernel demands it.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).is_err() {
                continue;
            }
            let broker = Arc::clone(&self);
            let answer = move || {
                broker.reply(
                    notice.id,
                    broker.read_call(&notice).and_then(|call| broker.connect(&call)),
                );
            };
            if Arc::strong_count(&self) > MAX_WAITING_CALLS || Builder::new().spawn(answer).is_err()
            {
                self.reply(notice.id, Err(Errno::AGAIN.into()));
            }
        }
    }

    fn read_call(&self, notice: &libc::seccomp_notif) -> io::Result<Call> {
        let [fd, pointer, length, ..] = notice.data.args;
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL.into());
        }
        let status = fs::read(format!("/proc/{}/status", notice.pid))?;
        let status = String::from_utf8_lossy(&status);
        let leader =
            status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        let leader = leader.and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        let pidfd = process::pidfd_open(leader, PidfdFlags::empty())?;
        let memory = File::open(format!("/proc/{}/mem", notice.pid))?;
        // The caller is still waiting, so its pid has not passed to another process.
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut notice.id.clone())?;
        let mut address = vec![0; length];
        memory.read_exact_at(&mut address, pointer).map_err(|_| Errno::FAULT)?;
        let socket = process::pidfd_getfd(pidfd, fd as i32, PidfdGetfdFlags::empty())?;
        Ok(Call { socket, address, thread: notice.pid })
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
            .then(|| self.own_socket_file(call.thread, Path::new(OsStr::from_bytes(path))))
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
    fn own_socket_file(&self, thread: u32, path: &Path) -> io::Result<OwnedFd> {
        let process = Path::new("/proc").join(thread.to_string());
        let path = fs::read_link(process.join("cwd"))?.join(path);
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(process.join("root"), flags, Mode::empty())?;
        let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        let stat = rustix::fs::statx(
            &file,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::INO | StatxFlags::MNT_ID,
        )?;
        let mounts = fs::read(process.join("mountinfo"))?;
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
        let sockets =
            self.socket_list.lock().unwrap_or_else(PoisonError::into_inner).exchange(&[dump])?;
        let mut files = sockets.iter().filter_map(|socket| {
            UnixDiagAttrs::new(socket.payload.get(Msg::len()..)?).get_vfs().ok()
        });
        Ok(files.any(|file| (file.udiag_vfs_dev, file.udiag_vfs_ino) == (device, inode)))
    }

    fn reply(&self, id: u64, outcome: io::Result<()>) {
        let error = outcome.err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags: 0 };
        // It fails only when the caller has been killed.
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller in this file pairs a request with the structure that it takes.
        checked(unsafe { libc::ioctl(self.notifications.as_raw_fd(), request, argument as *mut T) })
            .map(drop)
    }
}

/// The filesystem's device in the kernel's own encoding. `stat` gives another on Btrfs and overlays.
fn device_of_mount(mountinfo: &str, mount_id: u64) -> Option<u32> {
    const MINOR_BITS: u32 = 20;
    let prefix = format!("{mount_id} ");
    let line = mountinfo.lines().find(|line| line.starts_with(&prefix))?;
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    Some(major.parse::<u32>().ok()? << MINOR_BITS | minor.parse::<u32>().ok()?)
}
