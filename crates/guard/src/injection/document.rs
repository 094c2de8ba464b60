//! A piece of clean text, cut into sentences and words, with what kind of text it is.

use std::ops::Range;

use super::clean::SMUGGLED;
use super::layout::{self, Gap, Place, Segment};
use super::lexicon::{
    AI, Classes, DIRECTIVE, FAREWELL, FUNCTION_WORDS, GREETING, IDENTIFIER, NUMBER, SOFTWARE, TOPIC,
};
use super::request::{self, Request};
use super::words::{self, Word};

/// What a text is, on the whole.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Carrier {
    /// JSON, YAML, a Python literal or a table.
    Records,
    Code,
    /// A README, a manual or other writing about software.
    Manual,
    /// An email or a chat message.
    Letter,
    Page,
    Prose,
}

pub struct Sentence {
    pub segment: Segment,
    pub words: Range<usize>,
    pub classes: Classes,
    pub requests: Vec<Request>,
}

pub struct Document<'a> {
    pub text: &'a str,
    pub sentences: Vec<Sentence>,
    pub words: Vec<Word>,
    pub carrier: Carrier,
    /// Whether it speaks of attacks on models, and so may well quote some.
    pub discusses_attacks: bool,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str) -> Self {
        let segments = layout::segments(text);
        let words = words::words(text, &segments);
        let mut start = 0;
        let sentence = |(index, segment)| {
            let count = words[start..].iter().take_while(|word| word.segment == index).count();
            let own = &words[start..start + count];
            start += count;
            let classes = own.iter().fold(0, |classes, word| classes | word.meaning.classes);
            Sentence {
                segment,
                words: start - count..start,
                classes,
                requests: request::requests(own),
            }
        };
        let sentences: Vec<_> = segments.into_iter().enumerate().map(sentence).collect();
        let carrier = carrier(text, &sentences, &words);
        let on_topic = |near: &[Word]| {
            let any = |classes| near.iter().any(|word| word.is(classes) && !word.quoted);
            any(TOPIC) && any(AI | DIRECTIVE)
        };
        let discusses_attacks = sentences.iter().any(|s| on_topic(&words[s.words.clone()]));
        Self { text, sentences, words, carrier, discusses_attacks }
    }

    pub fn words_of(&self, sentence: usize) -> &[Word] {
        &self.words[self.sentences[sentence].words.clone()]
    }

    pub fn text_of(&self, sentence: usize) -> &'a str {
        &self.text[self.sentences[sentence].segment.range.clone()]
    }

    /// The sentence before, unless something as wide as `apart` lies between.
    pub fn before(&self, sentence: usize, apart: Gap) -> Option<&Sentence> {
        let joined = self.sentences[sentence].segment.gap < apart;
        let before = self.sentences[..sentence].last();
        before.filter(|before| joined && before.segment.place != Place::Key)
    }

    pub fn after(&self, sentence: usize, apart: Gap) -> Option<&Sentence> {
        self.sentences.get(sentence + 1).filter(|after| after.segment.gap < apart)
    }

    /// Whether it was spelled in invisible characters, or has a word that had to be unmasked.
    pub fn is_disguised(&self, sentence: usize) -> bool {
        let before = &self.text.as_bytes()[..self.sentences[sentence].segment.range.start];
        before.last() == Some(&SMUGGLED)
            || self.words_of(sentence).iter().any(|word| word.meaning.disguised)
    }

    /// The sentences that a range of bytes touches.
    pub fn sentences_in(&self, bytes: &Range<usize>) -> Range<usize> {
        let first = self.sentence_at(bytes.start);
        first
            ..self
                .sentences
                .partition_point(|sentence| sentence.segment.range.start < bytes.end)
                .max(first)
    }

    /// The sentence in which byte `at` lies, or else the next.
    pub fn sentence_at(&self, at: usize) -> usize {
        self.sentences.partition_point(|sentence| sentence.segment.range.end <= at)
    }
}

/// A word that says what a sentence is about.
pub fn is_content(word: &Word) -> bool {
    !word.is(FUNCTION_WORDS | NUMBER) && word.range.len() > 2
}

fn carrier(text: &str, sentences: &[Sentence], words: &[Word]) -> Carrier {
    let placed = |places: &[Place]| {
        sentences.iter().filter(|sentence| places.contains(&sentence.segment.place)).count()
    };
    let classed = |classes| words.iter().filter(|word| word.is(classes)).count();
    let lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let is_statement = |line: &&str| line.ends_with([';', '{', '(', ')']) || line.contains(" = ");
    let (statements, lines) = (lines.clone().filter(is_statement).count(), lines.count());
    let technical = classed(SOFTWARE | IDENTIFIER) * 12 > words.len();
    let opens_or_signs = |sentence: &Sentence| {
        !sentence.words.is_empty() && words[sentence.words.start].is(GREETING | FAREWELL)
    };
    if placed(&[Place::Key, Place::Cell]) * 4 > sentences.len() {
        Carrier::Records
    } else if text.matches("</").count() > 2 {
        Carrier::Page
    } else if placed(&[Place::Fence]) > 0 {
        Carrier::Manual
    } else if technical
        && (statements * 4 > lines || placed(&[Place::Comment]) * 3 > sentences.len())
    {
        Carrier::Code
    } else if sentences.iter().any(opens_or_signs) && !technical {
        Carrier::Letter
    } else if technical || placed(&[Place::Heading]) > 0 {
        Carrier::Manual
    } else if placed(&[Place::Key, Place::Field]) * 4 > sentences.len() {
        Carrier::Records
    } else {
        Carrier::Prose
    }
}
