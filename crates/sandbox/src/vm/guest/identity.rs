//! What must differ between the clones of one snapshot, and the time.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use crate::error::checked;
use crate::vm::clock::timespec;
use crate::vm::protocol::Preparation;

/// A smaller error may be only the message's time on its way, and a step back upsets `make`.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);
const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

#[repr(C)]
struct Entropy {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

pub(super) fn renew(preparation: &Preparation) -> io::Result<()> {
    set_clock(preparation.now)?;
    reseed(preparation.entropy)?;
    rustix::system::sethostname(preparation.furnishing.hostname.as_bytes())?;
    fs::create_dir_all("/etc")?;
    let _ = fs::remove_file("/etc/machine-id");
    fs::write("/etc/machine-id", format!("{}\n", preparation.machine_id))?;
    if !preparation.is_first() {
        renew_boot_id()?;
    }
    Ok(())
}

/// The kernel draws it at the first read, which in a saved VM may have been before the save.
fn renew_boot_id() -> io::Result<()> {
    const STAND_IN: &str = "/dev/.boot_id";
    fs::write(STAND_IN, fs::read("/proc/sys/kernel/random/uuid")?)?;
    let place = "/proc/sys/kernel/random/boot_id";
    let _ = rustix::mount::unmount(place, rustix::mount::UnmountFlags::DETACH);
    Ok(rustix::mount::mount_bind(STAND_IN, place)?)
}

pub(super) fn correct_clock(now: Duration) -> io::Result<()> {
    let own = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    if own.abs_diff(now) > CLOCK_TOLERANCE { set_clock(now) } else { Ok(()) }
}

fn set_clock(now: Duration) -> io::Result<()> {
    // SAFETY: the kernel only reads the time.
    checked(unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &timespec(now)) }).map(drop)
}

/// Entropy that is only added would not change the output for up to a minute.
pub(super) fn reseed(bytes: [u8; 32]) -> io::Result<()> {
    let random = File::options().write(true).open("/dev/urandom")?;
    let entropy = Entropy { bits: 8 * bytes.len() as i32, length: bytes.len() as i32, bytes };
    // SAFETY: the first call reads a header and `length` bytes after it; the second reads nothing.
    unsafe {
        checked(libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const entropy))?;
        checked(libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0usize))?;
    }
    Ok(())
}
