//! People's names in prose, from a [`Tagger`]'s scores.

use std::ops::Range;
use std::sync::Arc;

use super::passages::passages;
use super::tagger::{Tagger, Word};
use crate::cache::Cache;
use crate::detect::NameFinder;

const THRESHOLD: f32 = 0.5;
/// For the next word of a name. With little context the model takes a surname for a town or a firm.
const FOLLOWING_THRESHOLD: f32 = 0.1;
/// The model learnt from news, and takes these for first names.
const GREETINGS: [&str; 6] = ["Hi", "Hey", "Hello", "Dear", "Thanks", "Cheers"];
/// A longer "word" is encoded data.
const MAX_WORD_BYTES: usize = 48;

/// The weights can be shared. The cache is not, since how fast it answers tells what it has seen.
pub struct NameModel {
    tagger: Arc<Tagger>,
    cache: Cache<Vec<Range<usize>>>,
}

impl NameModel {
    pub fn new(tagger: Arc<Tagger>) -> Self {
        Self { tagger, cache: Cache::default() }
    }
}

impl NameFinder for NameModel {
    fn names(&self, text: &str) -> Vec<Range<usize>> {
        let mut all = Vec::new();
        for passage in passages(text) {
            let (base, words) = (passage.start, &text[passage.clone()]);
            match self
                .cache
                .get_or_try(words, || self.tagger.words(words).map(|scored| join(words, &scored)))
            {
                Ok(names) => {
                    all.extend(names.iter().map(|name| base + name.start..base + name.end))
                }
                Err(_) => all.push(passage),
            }
        }
        all
    }
}

/// Joins the words of each name, and drops those that are part of an identifier or a path.
fn join(text: &str, words: &[Word]) -> Vec<Range<usize>> {
    let mut names: Vec<Range<usize>> = Vec::new();
    for Word { range, score } in words {
        let word = &text[range.clone()];
        if !word.chars().all(char::is_alphabetic) || word.len() > MAX_WORD_BYTES {
            continue;
        }
        let is_capitalised = word.starts_with(char::is_uppercase);
        let gap = names
            .last()
            .and_then(|name| Some((&text[name.clone()], text.get(name.end..range.start)?)));
        let continues = match gap {
            Some((_, "-" | "'" | "\u{2019}")) => is_capitalised,
            Some((_, " ")) => {
                *score >= if is_capitalised { FOLLOWING_THRESHOLD } else { THRESHOLD }
            }
            // After an initial.
            Some((name, ". " | ".")) => {
                *score >= THRESHOLD && name.chars().next_back().is_some_and(char::is_uppercase)
            }
            _ => false,
        };
        match names.last_mut() {
            Some(name) if continues && GREETINGS.contains(&&text[name.clone()]) => {
                *name = range.clone()
            }
            Some(name) if continues => name.end = range.end,
            _ if *score >= THRESHOLD && is_capitalised => names.push(range.clone()),
            _ => {}
        }
    }
    names.retain(|name| {
        let is_joined = text[..name.start].ends_with(['_', '/', '@', '$'])
            || text[name.end..].starts_with(['_', '@', '(']);
        name.len() > 1 && !is_joined && !GREETINGS.contains(&&text[name.clone()])
    });
    names
}
