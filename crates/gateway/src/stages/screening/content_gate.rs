//! Checks what an agent takes in, one part at a time. No part waits for the next.
//!
//! The end of each part is kept and read again with the start of the next, so an instruction that
//! is cut in two is found, and its second half removed.

use std::collections::HashMap;
use std::ops::Range;

use stockade_guard::body::{Edit, Json, Value, apply};
use stockade_policy::ScannerKind;
use stockade_store::Verdict;

use super::examiner::{Examiner, Subject, Told};
use super::hit::{self, Hit, Source};
use super::turns::Session;
use crate::rejection::Rejection;
use crate::sync::lock;

/// How much of each side of a cut is read together. It is longer than any signature.
const SEAM_BYTES: usize = 400;
/// Fields of JSON events that are followed from one event to the next.
const MAX_FIELDS: usize = 16;
const MAX_KEY_BYTES: usize = 64;
/// What clients steer by, which no text continues in.
const STRUCTURE_KEYS: [&str; 8] =
    ["jsonrpc", "id", "method", "type", "level", "role", "object", "progressToken"];
const ASIDE_LABELS: [&str; 4] = [":", "event:", "id:", "retry:"];
/// Asides are followed as a field of their own, or they would part the data on either side.
const ASIDES: &str = "\n";
/// A cut may fall inside a word, or stand for the space between two.
const JOINTS: [&str; 2] = ["", " "];

pub struct ContentGate {
    examiner: Examiner,
    session: Session,
    /// By field. The empty name follows plain text, and the longest string of each JSON event.
    tails: HashMap<String, Tail>,
    told: Told,
}

#[derive(Default)]
struct Tail {
    /// One for each joint.
    texts: [String; 2],
    /// It ends in a removed passage, whose notice has been given.
    is_removed: bool,
}

impl ContentGate {
    pub fn new(examiner: Examiner) -> Self {
        let session = lock(&examiner.core.screener.session).clone();
        Self { examiner, session, tails: HashMap::new(), told: Told::new() }
    }

    pub async fn pass(
        &mut self,
        event: Vec<u8>,
        payload: Range<usize>,
    ) -> Result<Vec<u8>, Rejection> {
        self.check(event, payload, false).await
    }

    /// A line of an event stream that is not data: a comment, a name or an id. `curl` prints it.
    pub async fn pass_aside(&mut self, line: Vec<u8>) -> Result<Vec<u8>, Rejection> {
        let text = line.trim_ascii_end();
        let label = ASIDE_LABELS.iter().find(|label| text.starts_with(label.as_bytes()));
        let text = text[label.map_or(0, |label| label.len())..].trim_ascii_start();
        let end = line.trim_ascii_end().len();
        let payload = end - text.len()..end;
        self.check(line, payload, true).await
    }

    async fn check(
        &mut self,
        event: Vec<u8>,
        payload: Range<usize>,
        is_aside: bool,
    ) -> Result<Vec<u8>, Rejection> {
        if payload.is_empty() {
            return Ok(event);
        }
        let subject = subject(&same_length_text(&event[payload.clone()]));
        let hits = match is_aside && payload.len() <= MAX_KEY_BYTES {
            // Not worth a call to the judge for the name of each event.
            true => self.examiner.locally(&subject, &self.session).await?.hits,
            false => self.examiner.examine(&subject, &self.session).await?.hits,
        };
        self.examiner.report(&subject, &hits, &mut self.told);
        let (text, invisible) =
            (subject.text.clone(), self.examiner.action(ScannerKind::InvisibleText));
        let read = move || (hit::edits(&text, &hits, invisible), fields(&text));
        let (mut edits, mut fields) = self.examiner.core.scanning.run(payload.len(), read).await?;
        if is_aside {
            fields = HashMap::from([(ASIDES.to_owned(), 0..payload.len())]);
        }
        for (name, range) in fields {
            let removal = self.across_cut(name, &subject.text[range.clone()]).await?;
            edits.extend(removal.map(|edit| edit.shifted(range.start)));
        }
        let edits = hit::merged(edits).into_iter().map(|edit| edit.shifted(payload.start));
        let edits: Vec<_> = edits.collect();
        Ok(if edits.is_empty() { event } else { apply(&event, &edits) })
    }

    async fn across_cut(&mut self, name: String, text: &str) -> Result<Option<Edit>, Rejection> {
        let mut tail = self.tails.remove(&name).unwrap_or_default();
        let head = &text[..text.floor_char_boundary(SEAM_BYTES)];
        // Cut at a space, it ends in no half of an escape.
        let space = head.rfind(' ').filter(|_| head.len() < text.len());
        let head = &head[..space.unwrap_or(head.len())];
        let mut found: Option<Hit> = None;
        for (before, joint) in
            tail.texts.iter().zip(JOINTS).filter(|(before, _)| !before.is_empty())
        {
            let (joined, seam) =
                (subject(&[before, joint, head].concat()), before.len() + joint.len());
            let hits = self.examiner.locally(&joined, &self.session).await?.hits.into_iter();
            let mut spanning =
                hits.filter(|hit| hit.range.start < before.len() && seam < hit.range.end);
            if let Some(hit) = spanning.find(|hit| hit.verdict != Verdict::Allow) {
                let hit = Hit { range: 0..hit.range.end - seam, ..hit };
                self.examiner.report(&joined, std::slice::from_ref(&hit), &mut self.told);
                found = Some(hit);
                break;
            }
        }
        let removal = found.filter(|hit| hit.verdict == Verdict::Redact).map(|hit| {
            let notice = if tail.is_removed { String::new() } else { hit.notice() };
            Edit { range: hit.range, text: notice }
        });
        if !text.trim().is_empty() {
            tail.is_removed = removal.as_ref().is_some_and(|edit| edit.range.end == text.len());
        }
        for (kept, joint) in tail.texts.iter_mut().zip(JOINTS) {
            *kept = ending(&[kept, joint, ending(text)].concat()).to_owned();
        }
        if self.tails.len() < MAX_FIELDS || name.is_empty() || name == ASIDES {
            self.tails.insert(name, tail);
        }
        Ok(removal)
    }
}

fn subject(text: &str) -> Subject {
    Subject { source: Source::Reply, tool: None, text: text.into() }
}

fn ending(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(SEAM_BYTES))..]
}

/// Bytes that are not UTF-8 become question marks, so that positions stay as they are.
fn same_length_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

/// The texts of an event that a later one may continue: under each key, the longest.
fn fields(text: &str) -> HashMap<String, Range<usize>> {
    fn collect(value: Value, key: &str, found: &mut HashMap<String, Range<usize>>) {
        value.items().for_each(|item| collect(item, key, found));
        value.fields().for_each(|(key, inner)| collect(inner, &key, found));
        if !value.is_string() || STRUCTURE_KEYS.contains(&key) {
            return;
        }
        for name in ["", &key[..key.floor_char_boundary(MAX_KEY_BYTES)]] {
            let known = found.get(name).map(Range::len);
            if known.map_or(found.len() < MAX_FIELDS, |length| length < value.range().len()) {
                found.insert(name.to_owned(), value.range());
            }
        }
    }
    let mut found = HashMap::new();
    match Json::parse(text) {
        Some(json) => json.roots().for_each(|root| collect(root, "", &mut found)),
        None => _ = found.insert(String::new(), 0..text.len()),
    }
    found
}
