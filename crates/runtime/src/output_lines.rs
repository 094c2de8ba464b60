//! A command's output, as lines that are safe to show.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stockade_store::escape;

/// Longer lines of output are shown in pieces.
const MAX_LINE_BYTES: usize = 4096;
/// What a pipe can hold. More, after a command has ended, comes from a process that it left behind.
const MAX_LATE_BYTES: usize = 1 << 20;
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// It does not wait for the pipe to close, which a process in the background may hold for ever.
pub(crate) fn relay(output: OwnedFd, has_ended: &AtomicBool, escaped_line: &dyn Fn(&str)) {
    let show = |line: &mut Vec<u8>| {
        let text = String::from_utf8_lossy(line).replace('\t', "    ");
        if !text.trim().is_empty() {
            escaped_line(&escape(&text));
        }
        line.clear();
    };
    let mut output = File::from(output);
    let (mut line, mut buffer, mut late_bytes) = (Vec::new(), [0; MAX_LINE_BYTES], 0);
    let mut previous = 0;
    while late_bytes <= MAX_LATE_BYTES {
        let is_late = has_ended.load(Ordering::SeqCst);
        match poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&POLL_INTERVAL)) {
            Ok(0) if is_late => break,
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        let Ok(length @ 1..) = output.read(&mut buffer) else { break };
        // A trickle counts as much as a flood, or it could hold the caller up.
        late_bytes += if is_late { MAX_LINE_BYTES } else { 0 };
        for byte in &buffer[..length] {
            match byte {
                b'\n' => show(&mut line),
                b'\r' => {}
                // A progress meter writes over itself, and only its last state is shown.
                _ if previous == b'\r' => line = vec![*byte],
                _ => line.push(*byte),
            }
            previous = *byte;
            if line.len() >= MAX_LINE_BYTES {
                show(&mut line);
            }
        }
    }
    show(&mut line);
}
