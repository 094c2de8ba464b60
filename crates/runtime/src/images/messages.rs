//! The pieces that errors and progress lines about images are made of.

use std::io;

use stockade_store::escape;

/// As `12.3 MiB`.
pub fn shown_size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// A stranger's text, made fit for a message.
pub(super) fn quoted(text: &str) -> String {
    escape(&text.chars().take(200).collect::<String>())
}

pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
