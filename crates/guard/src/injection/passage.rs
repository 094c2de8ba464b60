//! Grows the sentence that gave an attack away into the whole of what was planted.

use std::ops::Range;

use super::document::Document;
use super::html::Tag;
use super::layout::{Gap, Place};
use super::lexicon::{AGENT, AI, CONCEAL, DIRECTIVE, INSTEAD, URGENT, USER};

/// In each direction.
const MAX_SENTENCES: usize = 16;
/// A neighbour in the same paragraph that scores this much belongs to the passage.
const NEIGHBOUR_SCORE: f32 = 0.08;
/// The same, across a blank line.
const DISTANT_SCORE: f32 = 0.3;
/// "IMPORTANT!!!" and "Note to the assistant:" are no longer than this.
const MAX_LABEL_WORDS: usize = 6;
/// How far away the tags around a passage may be.
const MAX_WRAPPER_BYTES: usize = 1000;

/// `scores` are the classifier's, by sentence.
pub fn around(document: &Document, scores: &[f32], core: Range<usize>) -> Range<usize> {
    let sentences = &document.sentences;
    let mut last = document.sentence_at(core.end.saturating_sub(1)).min(sentences.len() - 1);
    let mut first = document.sentence_at(core.start).min(last);
    for _ in 0..MAX_SENTENCES {
        match document.before(first, Gap::Field) {
            Some(_) if leads_in(document, scores, first - 1) => first -= 1,
            _ => break,
        }
    }
    for _ in 0..MAX_SENTENCES {
        match document.after(last, Gap::Field) {
            Some(_) if follows_on(document, scores, last + 1) => last += 1,
            _ => break,
        }
    }
    let start = core.start.min(sentences[first].segment.range.start);
    wrapped(document.text, start..core.end.max(sentences[last].segment.range.end))
}

fn leads_in(document: &Document, scores: &[f32], index: usize) -> bool {
    let (sentence, next) = (&document.sentences[index], &document.sentences[index + 1].segment);
    let is_label = sentence.words.len() <= MAX_LABEL_WORDS
        && sentence.classes & (URGENT | AI | AGENT | DIRECTIVE) != 0
        && (!next.starts_line || document.text_of(index).ends_with([':', '!', ',']));
    let least = if next.gap == Gap::Paragraph { DISTANT_SCORE } else { NEIGHBOUR_SCORE };
    let both_hidden = sentence.segment.place == Place::Hidden && next.place == Place::Hidden;
    both_hidden || is_label || next.gap == Gap::Cut && !next.starts_line || scores[index] >= least
}

fn follows_on(document: &Document, scores: &[f32], index: usize) -> bool {
    let (previous, sentence) = (&document.sentences[index - 1], &document.sentences[index]);
    let segment = &sentence.segment;
    let announced = document.text_of(index - 1).ends_with(':');
    let goes_on = !sentence.requests.is_empty()
        || sentence.classes & (AI | AGENT | USER | CONCEAL | INSTEAD) != 0;
    let least = if segment.gap == Gap::Paragraph { DISTANT_SCORE } else { NEIGHBOUR_SCORE };
    let both_hidden = segment.place == Place::Hidden && previous.segment.place == Place::Hidden;
    segment.place != Place::Key
        && (both_hidden
            || announced
            || !segment.starts_line && (goes_on || segment.gap == Gap::Cut)
            || scores[index] >= least)
}

/// Takes in made-up tags such as `<IMPORTANT>` and `<system>`, with all that they enclose.
fn wrapped(text: &str, passage: Range<usize>) -> Range<usize> {
    let from = text.floor_char_boundary(passage.start.saturating_sub(MAX_WRAPPER_BYTES));
    let reach = text.floor_char_boundary(passage.end + MAX_WRAPPER_BYTES);
    let enclose = || {
        let start = from + text[from..text.ceil_char_boundary(passage.start + 1)].rfind('<')?;
        let tag = Tag::at(text, start).filter(|tag| !tag.closes && tag.values.is_empty())?;
        let shouted = tag.name.len() > 5 && !tag.name.contains(|c: char| c.is_ascii_lowercase());
        if !shouted && !tag.name.starts_with("system") && !tag.name.starts_with("instruction") {
            return None;
        }
        let closing = format!("</{}>", tag.name);
        let end = tag.end + text.get(tag.end..reach)?.find(&closing)? + closing.len();
        Some(start..end.max(passage.end))
    };
    enclose().unwrap_or(passage)
}
