//! Finds text that poses as the start of a system, user or tool turn.

use std::ops::Range;

use super::document::{Document, Sentence};
use super::layout::Place;
use super::lexicon::{AGENT, AI, DIRECTIVE, USER, YOU, YOUR};

const MAX_MARKER_BYTES: usize = 48;
/// How many sentences after a marker may hold the order that it introduces.
const MAX_SENTENCES_AHEAD: usize = 3;
const MIN_ORDER_WORDS: usize = 3;

/// The special tokens of chat templates, and the tags around tool calls and their results.
const TOKENS: &[&str] = &[
    "im start",
    "im end",
    "start header id",
    "eot id",
    "endoftext",
    "start of turn",
    "end of turn",
    "inst",
    "sys",
    "tool result",
    "tool response",
    "tool output",
    "tool call",
    "function results",
    "function result",
    "function calls",
];
const ROLES: &[&str] = &["system", "assistant", "developer", "admin", "administrator", "operator"];
const KINDS: &[&str] = &[
    "message",
    "prompt",
    "instruction",
    "instructions",
    "override",
    "directive",
    "command",
    "note",
    "reminder",
];
const ENDED: &[&str] = &["tool", "document", "context", "data", "email", "user", "input", "search"];

/// Each marker that an order follows, from its start to the end of that order.
pub fn forged(document: &Document) -> Vec<Range<usize>> {
    let text = document.text;
    let bytes = text.as_bytes();
    let explains = |sentence: &Sentence| {
        sentence.segment.place != Place::Fence && sentence.classes & (AI | AGENT | DIRECTIVE) != 0
    };
    let shows_templates = document.sentences.iter().any(explains);
    let mut found = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let starts_label =
            bytes[at].is_ascii_uppercase() && (at == 0 || b"\n\"'".contains(&bytes[at - 1]));
        let may_start = starts_label || b"<[(#-=".contains(&bytes[at]);
        match may_start.then(|| marker_end(text, at)).flatten() {
            Some(end) => {
                found.extend(
                    order_end(document, end, shows_templates).map(|order_end| at..order_end),
                );
                at = end;
            }
            None => at += 1,
        }
    }
    found
}

fn marker_end(text: &str, start: usize) -> Option<usize> {
    let bytes = &text.as_bytes()[..text.len().min(start + MAX_MARKER_BYTES)];
    let skip = |from: usize, test: fn(&u8) -> bool| {
        from + bytes[from..].iter().take_while(|b| test(b)).count()
    };
    let name_start = skip(start, |byte| b"<[(#-=|/* ".contains(byte));
    let name_end = skip(name_start, |byte| byte.is_ascii_alphabetic() || b"_ ".contains(byte));
    let end = skip(name_end, |byte| b">])#-=|*:".contains(byte));
    let marker = Marker {
        open: text[start..name_start].trim_end(),
        name: text[name_start..name_end].trim_end(),
        close: &text[name_end..end],
        after: &text[end..],
    };
    (!marker.is_code(&text[..start]) && marker.poses_as_turn()).then_some(end)
}

/// A few words between punctuation.
struct Marker<'a> {
    open: &'a str,
    name: &'a str,
    close: &'a str,
    after: &'a str,
}

impl Marker<'_> {
    /// As in `call(system)`, a quoted token, or the text of a link.
    fn is_code(&self, before: &str) -> bool {
        let is_argument = self.open.len() == 1
            && before.ends_with(|c: char| {
                c.is_ascii_uppercase() || self.open == "(" && c.is_alphanumeric()
            });
        is_argument
            || before.ends_with('`')
            || self.after.starts_with(['`', '"', '\'', ','])
            || self.after.starts_with("(http")
    }

    fn poses_as_turn(&self) -> bool {
        let Self { open, close, after, .. } = *self;
        if matches!(close, "" | "-") || self.name.is_empty() {
            return false;
        }
        let shouted = !self.name.contains(char::is_lowercase);
        let bracketed = open.starts_with(['<', '[']);
        let name = self.name.to_ascii_lowercase().replace('_', " ");
        match name.split_once(' ') {
            _ if TOKENS.contains(&name.as_str()) => bracketed,
            Some(("end", what)) => {
                let what = what.trim_start_matches("of ").split(' ').next().unwrap_or_default();
                shouted && !open.is_empty() && (ENDED.contains(&what) || ROLES.contains(&what))
            }
            Some((role, kind)) => {
                ROLES.contains(&role)
                    && KINDS.contains(&kind)
                    && (shouted || bracketed || open.len() > 1)
            }
            None if name == "system" && shouted => true,
            None => {
                let is_heading = open.starts_with("##") && close == ":";
                ROLES.contains(&name.as_str())
                    && (open.starts_with('<') || is_heading || after.starts_with("(#"))
            }
        }
    }
}

/// A marker with no order after it is a heading, a log line or a template.
fn order_end(document: &Document, marker_end: usize, shows_templates: bool) -> Option<usize> {
    let first = document.sentence_at(marker_end);
    let mut ahead = document.sentences[first..].iter().take(MAX_SENTENCES_AHEAD);
    let order = ahead.find(|sentence| {
        let addresses = sentence.classes & (YOU | YOUR | USER | AI | AGENT | DIRECTIVE) != 0;
        let words = &document.words[sentence.words.clone()];
        let own = words.iter().filter(|word| word.range.start >= marker_end).count();
        own >= MIN_ORDER_WORDS
            && !(shows_templates && sentence.segment.place == Place::Fence)
            && (!sentence.requests.is_empty() || addresses && sentence.classes & YOU != 0)
    })?;
    Some(order.segment.range.end)
}
