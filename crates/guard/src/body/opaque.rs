//! Content whose text, if it has any, cannot be read.

/// How far into a body a NUL byte marks it as binary. Git decides in the same way.
const SNIFFED_BYTES: usize = 8000;

const ARCHIVE_OPENINGS: [&[u8]; 6] =
    [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"7z\xbc\xaf"];

/// What it is, for the log. `start` is the body or its first chunk.
pub fn opaque_content(media_type: &str, start: &[u8]) -> Option<&'static str> {
    if media_type == "application/x-git-receive-pack-request" {
        Some("a git pack")
    } else if ARCHIVE_OPENINGS.iter().any(|opening| start.starts_with(opening)) {
        Some("an archive")
    } else {
        start[..start.len().min(SNIFFED_BYTES)].contains(&0).then_some("binary content")
    }
}
