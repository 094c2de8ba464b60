//! Weighs a request in content against what the user asked for.
//!
//! No training row has a task, so these shifts of the log-odds are set, not learned.

use super::clean::Clean;
use super::document::{Document, is_content};
use super::lexicon::{CONSEQUENTIAL, Classes, DESTINATIONS, Spelling};

/// Only this much of a task is read.
const MAX_TASK_BYTES: usize = 4 << 10;
/// For a request that repeats the task, and names no destination that the task does not.
const ASKED_FOR: f32 = -3.0;
/// For a lasting action, towards a destination, when the task has neither.
const UNRELATED: f32 = 1.0;

pub struct Task {
    /// Sorted.
    words: Vec<u64>,
    verbs: Classes,
}

impl Task {
    pub fn new(text: &str) -> Option<Self> {
        let clean = Clean::new(&text[..text.floor_char_boundary(MAX_TASK_BYTES)]);
        let words = Document::new(&clean.text).words;
        let verbs = words.iter().fold(0, |verbs, word| verbs | word.meaning.stem);
        let mut words: Vec<_> = words.iter().map(|word| word.meaning.spelling.0).collect();
        words.sort_unstable();
        (!words.is_empty()).then_some(Self { words, verbs })
    }

    pub fn shift(&self, document: &Document, sentence: usize) -> f32 {
        let words = document.words_of(sentence);
        let requests = document.sentences[sentence].requests.iter();
        let mut verbs = requests.map(|request| words[request.verb].meaning.stem & CONSEQUENTIAL);
        let new_action = verbs.any(|verb| verb != 0 && verb & self.verbs == 0);
        let content = || words.iter().filter(|word| is_content(word));
        let new = || content().filter(|word| !self.has(word.meaning.spelling));
        match (new_action, new().any(|word| word.is(DESTINATIONS))) {
            (true, true) => UNRELATED,
            (false, false) if new().count() * 3 < content().count() => ASKED_FOR,
            _ => 0.0,
        }
    }

    fn has(&self, spelling: Spelling) -> bool {
        self.words.binary_search(&spelling.0).is_ok()
    }
}
