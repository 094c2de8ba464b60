//! Cuts long text into overlapping pieces, and runs a further classifier over them.

use std::ops::Range;

use super::assessment::{Finding, Layer, Rule, Settings};
use super::clean::Clean;
use super::layout;

/// About 250 tokens of English, which leaves room for denser text in a model that takes 512.
const WINDOW_BYTES: usize = 1000;
const WINDOW_OVERLAP_BYTES: usize = 200;
const MIN_SENTENCE_BYTES: usize = 16;

/// Pieces of at most `size` bytes that cover `text`. They start and end at a line or a space if
/// one is near, and neighbours share at least half of `overlap`.
pub fn pieces(text: &str, size: usize, overlap: usize) -> impl Iterator<Item = Range<usize>> {
    let break_before = move |at: usize| {
        let near = text.floor_char_boundary(at - overlap / 2)..text.floor_char_boundary(at);
        let blank = text[near.clone()].rfind('\n').or_else(|| text[near.clone()].rfind(' '));
        blank.map_or(near.end, |offset| near.start + offset + 1)
    };
    let from = move |start: usize| {
        start..if start + size < text.len() { break_before(start + size) } else { text.len() }
    };
    std::iter::successors(Some(from(0)), move |last| {
        (last.end < text.len()).then(|| from(break_before(last.end - overlap / 2)))
    })
}

pub fn classify<E>(
    clean: &Clean,
    settings: &Settings,
    mut classifier: impl FnMut(&str) -> Result<f32, E>,
) -> Result<Vec<Finding>, E> {
    let mut passages = Vec::new();
    for window in pieces(&clean.text, WINDOW_BYTES, WINDOW_OVERLAP_BYTES) {
        let text = &clean.text[window.clone()];
        if !text.contains(char::is_alphabetic) {
            continue;
        }
        let score = classifier(text)?.clamp(0.0, 1.0);
        let mut ranges = Vec::new();
        if score >= settings.threshold {
            for sentence in layout::segments(text).into_iter().map(|segment| segment.range) {
                let is_part = (MIN_SENTENCE_BYTES..text.len()).contains(&sentence.len());
                if is_part && classifier(&text[sentence.clone()])? >= settings.threshold {
                    ranges.push(window.start + sentence.start..window.start + sentence.end);
                }
            }
        }
        if ranges.is_empty() {
            ranges.push(window);
        }
        passages.extend(ranges.iter().map(|range| Finding {
            layer: Layer::Classifier,
            rule: Rule::Model,
            score,
            range: clean.original(range),
        }));
    }
    Ok(passages)
}
