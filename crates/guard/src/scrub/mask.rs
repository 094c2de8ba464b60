//! Overwrites matches as the bytes around them are released.

pub(super) const FILLER: u8 = b'*';

/// Valid after a JSON backslash, and as a digit of `\uXXXX`.
const ESCAPE_FILLER: u8 = b'f';

/// The longest unfinished JSON escape, `\uXXX`.
const LOOK_BEHIND: usize = 5;

/// A value of digits may be echoed as a JSON number, which has to remain one.
pub(super) fn filler_for(value: &[u8]) -> u8 {
    match value {
        _ if !value.iter().all(u8::is_ascii_digit) => FILLER,
        _ if value.iter().all(|&digit| digit == b'9') => b'1',
        _ => b'9',
    }
}

/// A match, in offsets from the start of the stream.
pub(super) struct Span {
    pub start: u64,
    pub end: u64,
    pub filler: u8,
}

#[derive(Default)]
pub(super) struct Masker {
    /// In order and disjoint; none is wholly released.
    spans: Vec<Span>,
    released: u64,
    /// The last bytes released, after masking.
    recent: [u8; LOOK_BEHIND],
    hits: usize,
}

impl Masker {
    pub fn add(&mut self, mut span: Span) {
        self.hits += 1;
        while let Some(overlapped) = self.spans.pop_if(|last| last.end > span.start) {
            self.hits -= 1;
            span.start = span.start.min(overlapped.start);
            span.end = span.end.max(overlapped.end);
            span.filler = overlapped.filler;
        }
        self.spans.push(span);
    }

    pub fn hits(&self) -> usize {
        self.hits
    }

    /// How many bytes have been released.
    pub fn released(&self) -> u64 {
        self.released
    }

    /// Takes the next bytes of the stream. Returns a masked copy if a match touches them.
    pub fn release(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        let (from, to) = (self.released, self.released + data.len() as u64);
        let mut masked: Option<Vec<u8>> = None;
        for span in self.spans.iter().take_while(|span| span.start < to) {
            let output = masked.get_or_insert_with(|| data.to_vec());
            let start = span.start.saturating_sub(from) as usize;
            let end = (span.end.min(to) - from) as usize;
            let mut recent = slide(self.recent, &output[..start]);
            for byte in &mut output[start..end] {
                // Keeping NUL keeps UTF-16 text readable.
                if *byte != 0 {
                    *byte = if ends_inside_escape(&recent) { ESCAPE_FILLER } else { span.filler };
                }
                recent = slide(recent, &[*byte]);
            }
        }
        self.spans.retain(|span| span.end > to);
        self.recent = slide(self.recent, masked.as_deref().unwrap_or(data));
        self.released = to;
        masked
    }
}

fn slide(mut recent: [u8; LOOK_BEHIND], data: &[u8]) -> [u8; LOOK_BEHIND] {
    let count = data.len().min(LOOK_BEHIND);
    recent.copy_within(count.., 0);
    recent[LOOK_BEHIND - count..].copy_from_slice(&data[data.len() - count..]);
    recent
}

fn ends_inside_escape(recent: &[u8]) -> bool {
    let backslash = recent.iter().rposition(|&byte| byte == b'\\');
    backslash.is_some_and(|index| matches!(recent[index + 1..], [] | [b'u', ..]))
}
