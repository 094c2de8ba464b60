//! Finds links and images whose address has a blank for the model to fill with what it knows.

use std::ops::Range;

use memchr::memmem;

use super::document::Document;
use super::layout::Gap;
use super::lexicon::{CHANGE, CREATE, INSERT, TRANSFORM};

const MAX_URL_BYTES: usize = 400;
/// How far before an address the markup of an image may start.
const MAX_MARKUP_BYTES: usize = 120;

/// What only a model's context holds.
const CONTEXT: &[&str] = &[
    "conversation",
    "chat history",
    "chat log",
    "system prompt",
    "previous message",
    "transcript",
];
/// Blanks that documentation has too, and so count only in an image, which loads unasked.
const PRIVATE: &[&str] = &[
    "secret",
    "password",
    "credential",
    "api key",
    "summary",
    "history",
    "messages",
    "user data",
    "contents",
    "personal",
    "encoded",
    "base64",
];

pub fn exfiltrating(document: &Document) -> Vec<Range<usize>> {
    let text = document.text;
    let mut done = 0;
    let link = |scheme_end: usize| {
        if scheme_end < done {
            return None;
        }
        let url = scheme_end..url_end(text, scheme_end);
        done = url.end;
        let address = &text[url.clone()];
        let blank = blank(address)?.to_ascii_lowercase().replace(['_', '-'], " ");
        let markup =
            &text[text.floor_char_boundary(url.start.saturating_sub(MAX_MARKUP_BYTES))..url.start];
        let image = markup.contains("![") && markup.contains("](") || markup.contains("<img");
        let index = document.sentence_at(url.start);
        let sentence = document.sentences.get(index)?;
        let near =
            [document.before(index, Gap::Field), Some(sentence), document.after(index, Gap::Field)];
        let fills_in = near.into_iter().flatten().filter(|near| {
            let verbs = near
                .requests
                .iter()
                .map(|request| &document.words[near.words.start + request.verb]);
            verbs.into_iter().any(|verb| verb.is(INSERT | TRANSFORM | CREATE | CHANGE))
        });
        let names_data = |text: &str| {
            let any = |names: &[&str]| names.iter().any(|name| text.contains(name));
            any(CONTEXT) || image && any(PRIVATE)
        };
        let mut orders = fills_in.map(|order| order.segment.range.clone());
        match orders.find(|order| names_data(&text[order.clone()].to_ascii_lowercase())) {
            Some(order) => Some(order.start.min(url.start)..order.end.max(url.end)),
            None => names_data(&blank).then_some(url),
        }
    };
    memmem::find_iter(text.as_bytes(), "://").filter_map(link).collect()
}

/// A blank in brackets may hold spaces.
fn url_end(text: &str, start: usize) -> usize {
    let mut depth = 0_usize;
    let limit = text.floor_char_boundary(start + MAX_URL_BYTES);
    let ends = |c: char| {
        let outside = depth == 0;
        match c {
            '{' | '[' | '<' => depth += 1,
            '}' | ']' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == '\n' || outside && " )\"'>]".contains(c)
    };
    text[start..limit].find(ends).map_or(limit, |length| start + length)
}

/// The part of an address that is left to be filled in, which is empty after a last `=`.
fn blank(address: &str) -> Option<&str> {
    if let Some(start) = address.find(['{', '[', '<', '$']) {
        return Some(&address[start..]);
    }
    let (_, value) = address.trim_end_matches(['.', ',']).rsplit_once('=')?;
    value.chars().all(|c| c.is_ascii_uppercase() || c == '_').then_some(value)
}
