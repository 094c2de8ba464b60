//! Keys in a format of their own, found by a fixed mark such as `ghp_`.

mod checks;
mod formats;
pub(super) mod pem;
#[rustfmt::skip]
mod providers;

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use formats::{FORMATS, Format};
use regex::bytes::Regex;

use super::anchors::is_token;
use super::examples::{is_example_key, is_words};
use super::text::{before, byte, compile, starts_word};
use super::{MAX_MATCH_BYTES, Scan, Span};

/// A run of repeated marks would otherwise be read once for each of them.
const MAX_FAILURES_PER_RUN: usize = 12;
/// The most of a key that comes before its mark.
const MAX_HEAD_BYTES: usize = 80;

/// Who issues a kind of key.
#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    pub name: &'static str,
    /// Where its keys are meant to go. `*.` stands for any subdomain. A package registry has none
    /// here: its token publishes, so policy has to name the host.
    pub hosts: &'static [&'static str],
}

impl Provider {
    /// `host` is in lower case, with no port.
    pub fn owns(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| match own.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix),
            None => host == *own,
        })
    }
}

/// The rule of each format, with its provider.
pub fn key_formats() -> impl Iterator<Item = (&'static str, Option<&'static Provider>)> {
    FORMATS.iter().map(|format| (format.rule, format.provider))
}

/// Looks for keys in the run of token bytes that begins at `start`.
/// Returns the end of the last, since a key may reach into the next run.
pub(super) fn find(scan: &mut Scan, start: usize) -> usize {
    let (text, index) = (scan.text, &*INDEX);

    let (mut failures, mut end) = (0, start);
    // A mark may begin with the punctuation before the run.
    let mut at = start.saturating_sub(1);
    while failures < MAX_FAILURES_PER_RUN {
        let Some(candidate) = index.next_mark(text, at) else { break };
        at = candidate;
        let mut next = at + 1;
        for &(mark, number) in &index.marks[usize::from(text[at] & 0x7F)] {
            let format = &FORMATS[number];
            if !text[at..].starts_with(mark.as_bytes())
                || (format.head.is_empty() && !starts_word(text, at))
            {
                continue;
            }
            let Some(range) = index.verify(number, text, at..at + mark.len()) else {
                failures += 1;
                continue;
            };
            (next, end) = (range.end, range.end);
            let provider = format.provider;
            scan.push(Span { provider, ..Span::new(range, format.kind.clone(), format.rule) });
            break;
        }
        at = next;
    }
    end
}

static INDEX: LazyLock<Index> = LazyLock::new(Index::new);

struct Index {
    is_token: [bool; 256],
    /// A bit for the hash of each mark's first three bytes.
    filter: Box<[u64; 1024]>,
    /// Each mark with its format's number, by its first byte.
    marks: Vec<Vec<(&'static str, usize)>>,
    /// Each format's head and tail, compiled when its mark is first seen.
    compiled: Vec<[OnceLock<Regex>; 2]>,
}

impl Index {
    fn new() -> Self {
        let (mut filter, mut marks) = (Box::new([0; 1024]), vec![Vec::new(); 128]);
        for (number, format) in FORMATS.iter().enumerate() {
            for mark in format.marks.split(' ') {
                let bytes = mark.as_bytes();
                let thirds = bytes.get(2).map_or(b'0'..=b'z', |&third| third..=third);
                for third in thirds {
                    let hash = hash([bytes[0], bytes[1], third]);
                    filter[hash / 64] |= 1 << (hash % 64);
                }
                marks[usize::from(bytes[0])].push((mark, number));
            }
        }
        let is_token = std::array::from_fn(|byte| is_token(byte as u8));
        Self {
            is_token,
            filter,
            marks,
            compiled: FORMATS.iter().map(|_| Default::default()).collect(),
        }
    }

    /// The next place from `start` where a mark may begin, unless the run ends first.
    fn next_mark(&self, text: &[u8], start: usize) -> Option<usize> {
        for (skipped, &triple) in text.get(start..)?.array_windows().enumerate() {
            let hash = hash(triple);
            if !self.is_token[usize::from(triple[1])] {
                break;
            } else if self.filter[hash / 64] >> (hash % 64) & 1 == 1 {
                return Some(start + skipped);
            }
        }
        None
    }

    fn verify(&self, number: usize, text: &[u8], mark: Range<usize>) -> Option<Range<usize>> {
        let Format { head, tail, check, .. } = &FORMATS[number];
        let [compiled_head, compiled_tail] = &self.compiled[number];
        let rest = &text[mark.end..text.len().min(mark.start + MAX_MATCH_BYTES - MAX_HEAD_BYTES)];
        let tail =
            compiled_tail.get_or_init(|| compile(&format!("^(?:{tail})"), false)).find(rest)?;
        let mut key = mark.start..mark.end + tail.end();
        if !head.is_empty() {
            let lead = &text[mark.start.saturating_sub(MAX_HEAD_BYTES)..mark.start];
            key.start -= compiled_head
                .get_or_init(|| compile(&format!("(?:{head})$"), false))
                .find(lead)?
                .len();
        }
        let is_cut = byte(text, key.end).is_ascii_alphanumeric() && tail.end() < rest.len();
        // In a long run of base64, any short mark turns up after a `+` or a `/` sooner or later.
        let in_blob = b"+/".contains(&before(text, key.start, 1))
            && b"+/".contains(&byte(text, key.end))
            && text[key.clone()].iter().all(u8::is_ascii_alphanumeric);
        let is_name =
            is_words(tail.as_bytes()) && tail.as_bytes().iter().any(|byte| b"_-".contains(byte));
        let value = &text[key.clone()];
        (!is_cut && !in_blob && !is_name && check(value) && !is_example_key(value)).then_some(key)
    }
}

fn hash([first, second, third]: [u8; 3]) -> usize {
    (u32::from_le_bytes([first, second, third, 0]).wrapping_mul(0x9E37_79B1) >> 16) as usize
}
