//! Private keys in PEM, OpenSSH, PGP and PuTTY files, also when they sit in a string literal.

use memchr::memmem;

use crate::detect::text::{is_base64, run_end, run_start};
use crate::detect::{DataType, MAX_MATCH_BYTES, Scan};

/// Room for `Proc-Type`, `DEK-Info` and `Comment` lines, or for quotes and indentation.
const MAX_GAP_BYTES: usize = 200;
/// Shorter than any full line of a key, and longer than the words around one.
const MIN_LINE_BYTES: usize = 40;
const MAX_LABEL_BYTES: usize = 32;
const DASHES: &[u8] = b"-----";

/// `at` is the start of a word that holds `KEY` or `Key`.
pub fn find(scan: &mut Scan, at: usize) {
    let text = scan.text;
    if text[..at].ends_with(b"PRIVATE ") && text[at..].starts_with(b"KEY") {
        armoured(scan, at);
    } else if text[at..].starts_with(b"PuTTY-User-Key") {
        putty(scan, at);
    }
}

fn armoured(scan: &mut Scan, at: usize) -> Option<()> {
    let in_label = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ';
    let dashes_end = |text: &[u8], at| run_end(text, at, DASHES.len(), |byte| byte == b'-');
    let label = run_start(scan.text, at, MAX_LABEL_BYTES, in_label);
    let start = run_start(scan.text, label, DASHES.len(), |byte| byte == b'-');
    let text = &scan.text[..scan.text.len().min(start + MAX_MATCH_BYTES)];
    (start < label && text[label..].trim_ascii_start().starts_with(b"BEGIN ")).then_some(())?;
    let body = dashes_end(text, run_end(text, at, MAX_LABEL_BYTES, in_label));

    let mut end = lines_end(text, body)?;
    let rest = &text[end..text.len().min(end + MAX_GAP_BYTES)];
    let footer = memmem::find(rest, b"-END ").or_else(|| memmem::find(rest, b"- END "));
    if let Some(footer) = footer {
        end = dashes_end(text, run_end(text, end + footer + 1, MAX_LABEL_BYTES, in_label));
    }
    scan.add(start..end, DataType::PrivateKey, "private-key");
    Some(())
}

fn putty(scan: &mut Scan, at: usize) -> Option<()> {
    // The public half comes first.
    const MAX_PUBLIC_BYTES: usize = 2048;
    let text = &scan.text[..scan.text.len().min(at + MAX_MATCH_BYTES)];
    let head = &text[at..text.len().min(at + MAX_PUBLIC_BYTES)];
    let start = at + memmem::find(head, b"Private-Lines: ")?;
    let lines = &text[start..];
    let length = memmem::find(&lines[1..], b"Private-");
    let end = length.map_or_else(|| lines_end(text, start), |length| Some(start + 1 + length))?;
    let end = run_start(text, end, 2, |byte| byte.is_ascii_whitespace());
    lines_end(&text[..end], start)?;
    scan.add(start..end, DataType::PrivateKey, "private-key");
    Some(())
}

/// Where the long lines of base64 from `start` on end. They stop at the next armour line.
fn lines_end(text: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut end) = (start, None);
    while at < text.len().min(end.unwrap_or(start) + MAX_GAP_BYTES) {
        if text[at..].starts_with(&DASHES[1..]) {
            break;
        }
        let line_end = run_end(text, at, usize::MAX, is_base64);
        // A short last line follows a long one directly, and has padding or is the end of the text.
        let is_last = end.is_some_and(|end| at - end <= 2 && text[end - 1] != b'=')
            && line_end > at
            && (text[line_end - 1] == b'=' || text[line_end..].len() <= 2);
        if line_end - at >= MIN_LINE_BYTES || is_last {
            end = Some(line_end);
        }
        at = line_end.max(at + 1);
    }
    end
}
