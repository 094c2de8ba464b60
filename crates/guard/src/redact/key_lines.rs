//! Takes a private key apart where a listing or a string literal has put something between its lines.
//!
//! One placeholder for all of it would bring the line numbers or the escapes back, into whatever
//! file the model writes. With one for each line, the model sees them and can leave them out.

use std::ops::Range;

use crate::detect::text::{is_base64, run_end, run_start};

/// Longer than any line number or word beside a key.
const MIN_FULL_LINE_BYTES: usize = 40;

/// The base64 of each line. `None` if the key is better replaced whole.
pub(super) fn split(key: &str) -> Option<Vec<Range<usize>>> {
    // These escapes stand inside a line.
    if key.contains("\\/") || key.contains("\\u") {
        return None;
    }
    let is_diff = key.contains("\n+-----END");
    let (mut parts, mut has_prefixes) = (Vec::new(), false);
    for line in key.split('\n').flat_map(|line| line.split("\\n")) {
        let content = line.strip_prefix('+').filter(|_| is_diff).unwrap_or(line);
        let offset = |text: &str| text.as_ptr().addr() - key.as_ptr().addr();
        for run in base64_runs(content) {
            let run = offset(content) + run.start..offset(content) + run.end;
            let prefix = &key[offset(line)..run.start];
            has_prefixes |= run.len() >= MIN_FULL_LINE_BYTES && !prefix.trim().is_empty();
            parts.push(run);
        }
    }
    let has_lines = key.contains('\n');
    (!parts.is_empty() && (key.contains("\\n") || (has_lines && has_prefixes))).then_some(parts)
}

/// Those that are long or padded, and the one that ends the line, since a key's last line is short.
fn base64_runs(line: &str) -> Vec<Range<usize>> {
    let is_armour = line.contains("----");
    let line = line.trim_end_matches('\r').trim_end_matches("\\r").trim_end_matches(" +");
    let line = line.as_bytes();
    let line_end = run_start(line, line.len(), usize::MAX, |byte| b"\"'`,;\\ ".contains(&byte));
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < line_end {
        let end = run_end(line, start, usize::MAX, is_base64);
        let run = &line[start..end];
        let is_last = run.ends_with(b"=") || (end == line_end && !is_armour);
        if run.len() >= MIN_FULL_LINE_BYTES
            || (is_last && run.iter().any(u8::is_ascii_alphanumeric))
        {
            runs.push(start..end);
        }
        start = end + 1;
    }
    runs
}
