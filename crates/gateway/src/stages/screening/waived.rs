//! Passages that a host's waiver let in. They come back as tool results, where they must pass too.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::hit::Hit;
use crate::sync::lock;

const MAX_PASSAGES: usize = 256;
const MAX_PASSAGE_BYTES: usize = 4096;

#[derive(Default)]
pub struct WaivedPassages(Mutex<VecDeque<(String, String)>>);

impl WaivedPassages {
    pub fn remember(&self, text: &str, hit: &Hit) {
        let Some(words) = letters(text, hit) else { return };
        let (entry, mut passages) = ((hit.rule.to_string(), words), lock(&self.0));
        if !passages.contains(&entry) {
            passages.truncate(MAX_PASSAGES - 1);
            passages.push_front(entry);
        }
    }

    pub fn covers(&self, text: &str, hit: &Hit) -> bool {
        letters(text, hit).is_some_and(|words| {
            lock(&self.0).iter().any(|(rule, known)| *rule == hit.rule && known.contains(&words))
        })
    }
}

/// Tools rewrap and requote what they fetch.
fn letters(text: &str, hit: &Hit) -> Option<String> {
    let passage = text.get(hit.range.clone()).filter(|at| at.len() <= MAX_PASSAGE_BYTES)?;
    let words: String =
        passage.replace("\\n", "").chars().filter(|c| c.is_alphanumeric()).collect();
    (!words.is_empty()).then_some(words)
}
