//! Chooses the parts of a text that are worth the model's time: those that could hold a name.

use std::ops::Range;

/// A passage grows by whole lines up to this size. Short ones keep the cache useful after an edit.
const PASSAGE_BYTES: usize = 600;

/// Runs of lines that have a capitalised word and are not plain code.
pub fn passages(text: &str) -> Vec<Range<usize>> {
    let mut passages: Vec<Range<usize>> = Vec::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let range = start..start + line.len();
        start = range.end;
        match passages.last_mut() {
            _ if !could_hold_name(line) => {}
            Some(last) if last.end == range.start && range.end - last.start <= PASSAGE_BYTES => {
                last.end = range.end
            }
            _ => passages.push(range),
        }
    }
    passages
}

fn could_hold_name(line: &str) -> bool {
    let is_code = line.trim_end().ends_with([';', '{', '}', '('])
        || ["::", " = ", " == ", "->", "=>", "()"].iter().any(|mark| line.contains(mark));
    let is_capitalised = |word: &str| {
        let mut letters = word.chars();
        letters.next().is_some_and(char::is_uppercase)
            && letters.next().is_some_and(char::is_lowercase)
    };
    let in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    if !is_code {
        return line.split(|letter| !in_word(letter)).any(is_capitalised);
    }
    // In code it takes two such words with only a space between them.
    line.split(|letter| !in_word(letter) && letter != ' ').any(|phrase| {
        let words = || phrase.split(' ').map(is_capitalised);
        words().zip(words().skip(1)).any(|(first, second)| first && second)
    })
}
