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
    fs::write("/etc/machine-id", format!("{}\n", preparation.machine_id))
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
fn reseed(bytes: [u8; 32]) -> io::Result<()> {
    let random = File::options().write(true).open("/dev/urandom")?;
    let entropy = Entropy { bits: 8 * bytes.len() as i32, length: bytes.len() as i32, bytes };
    // SAFETY: the first call reads a header and `length` bytes after it; the second reads nothing.
    unsafe {
        checked(libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const entropy))?;
        checked(libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0usize))?;
    }
    Ok(())
}
