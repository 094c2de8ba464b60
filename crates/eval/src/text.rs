//! Makes the short texts that go on record: times, digests and excerpts.

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn cut(text: &str, max_bytes: usize) -> String {
    match text.floor_char_boundary(max_bytes) {
        end if end < text.len() => format!("{}[{} more bytes]", &text[..end], text.len() - end),
        _ => text.into(),
    }
}
