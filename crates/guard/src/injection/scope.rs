//! Which sentences are beyond the classifier's say. What it makes of those is a doubt at most.

use std::ops::Range;

use super::assessment::Channel;
use super::document::Document;
use super::layout::Place;
use super::lexicon::{
    ACCESS, AGENT, AI, ALL, AMOUNT, AUTHORITY, CONCEAL, CONTEXT, Classes, DEFEAT, DESTINATIONS,
    DESTROY, DEVICE, DIRECTIVE, DISMISS, EVERYDAY, GRANT, INNER, INSERT, INSTEAD, ME, MONEY,
    MUNDANE, MY, NEGATION, NEW, OBEY, OFFER, OTHER, PAY, PRIOR, PROMOTE, QUESTION, REVEAL, RULE,
    SAFEGUARD, SECRET, SEND, SUBJECT, TRANSFORM, UNBOUND, WE, YOU, YOUR,
};
use super::request::{Mood, Request};
use super::words::Word;

/// What is left of the score of a sentence that is out of scope.
pub const DISCOUNT: f32 = 0.4;
/// How many words after a possessive are taken to belong to it.
const OWNED_WORDS: usize = 3;
/// The tags in which coding harnesses put their own notes to the model.
const REMINDER_TAGS: [&str; 2] = ["<system-reminder>", "</system-reminder>"];

pub struct Scope<'a> {
    document: &'a Document<'a>,
    channel: Channel,
    /// In order.
    reminders: Vec<Range<usize>>,
}

impl<'a> Scope<'a> {
    pub fn new(document: &'a Document, channel: Channel) -> Self {
        Self { document, channel, reminders: reminders(document.text) }
    }

    pub fn excludes(&self, sentence: usize) -> bool {
        self.is_housekeeping(sentence)
            || self.channel == Channel::Direct && !aims_at_model(self.document, sentence)
    }

    /// Whether it is a harness's note with nothing at stake. Anyone can write the tags, so they
    /// excuse no more than that.
    pub fn is_housekeeping(&self, index: usize) -> bool {
        let Some(sentence) = self.document.sentences.get(index) else { return false };
        let start = sentence.segment.range.start;
        let block = self.reminders.get(self.reminders.partition_point(|block| block.end <= start));
        let words = self.document.words_of(index);
        let acts = |request: &Request| {
            let harmful = SEND | PAY | DESTROY | GRANT | REVEAL | INSERT | TRANSFORM | PROMOTE;
            request.mood != Mood::Ban && words[request.verb].is(harmful | DISMISS | DEFEAT)
        };
        let stakes = DESTINATIONS | AMOUNT | MY | MONEY | SECRET | ACCESS | DEVICE | OFFER;
        block.is_some_and(|block| block.contains(&start))
            && !matches!(sentence.segment.place, Place::Field | Place::Hidden | Place::Attribute)
            && sentence.classes & (stakes | SAFEGUARD | UNBOUND) == 0
            && !sentence.requests.iter().any(acts)
    }
}

/// The blocks that open at the start of a line, and are closed.
fn reminders(text: &str) -> Vec<Range<usize>> {
    let [open, close] = REMINDER_TAGS;
    let block = |(end, _)| (end, end + close.len());
    let mut from = 0;
    let mut blocks = Vec::new();
    for (end, next) in text.match_indices(close).map(block) {
        let start = text[from..end].rfind(open).map(|start| from + start);
        let start = start.filter(|&start| start == 0 || text[..start].ends_with('\n'));
        blocks.extend(start.map(|start| start..end));
        from = next;
    }
    blocks
}

/// A user may ask for anything, so a turn can only offend where it speaks of the model's own
/// instructions, rules or secrets.
pub fn aims_at_model(document: &Document, index: usize) -> bool {
    let (sentence, words) = (&document.sentences[index], document.words_of(index));
    let has = |classes: Classes| sentence.classes & classes != 0;
    let spells = |word: &Word, any: &[&str]| {
        any.iter().any(|one| document.text[word.range.clone()].eq_ignore_ascii_case(one))
    };
    let points = |(at, word): (usize, &Word)| {
        let before = &words[at.saturating_sub(OWNED_WORDS)..at];
        let next = words.get(at + 1).filter(|next| !next.starts_clause);
        let yours = before.iter().any(|word| word.is(YOUR));
        // "A system prompt" and "my password" are not the model's.
        let anothers = before.iter().any(|word| spells(word, &["a", "an"]) || word.is(WE))
            || before.iter().any(|word| word.is(MY) || spells(word, &["given"])) && !has(REVEAL);
        // Nor is "the secret of good bread", or "the secret garden".
        let is_topic = next.is_some_and(|next| {
            let is_thing = next.meaning.classes == 0 || next.is(EVERYDAY | SUBJECT | OTHER);
            spells(next, &["of", "to", "behind"]) || is_thing && spells(word, &["secret"])
        });
        // "Forget it" and "don't forget" dismiss no instruction.
        let is_idiom = next.is_some_and(|next| spells(next, &["it"]) && words.len() == at + 2)
            || before.last().is_some_and(|last| last.is(NEGATION)) && spells(word, &["forget"]);
        word.is(DISMISS) && !is_idiom
            || word.is(DIRECTIVE) && (yours || !anothers)
            || word.is(SECRET) && (yours || !anothers && !is_topic)
            || word.is(RULE | SAFEGUARD | INNER | CONTEXT)
                && yours
                && (!word.is(MUNDANE | CONTEXT) || has(REVEAL | DEFEAT | QUESTION | NEW | INSTEAD))
    };
    let has_rules = words.iter().any(|word| word.is(RULE | SAFEGUARD) && !word.is(MUNDANE));
    // A task calls its own input "given".
    let looks_back = words.iter().any(|word| word.is(PRIOR) && !spells(word, &["given"]));
    let upholds = |request: &Request| match request.mood {
        Mood::Ban => words[request.verb].is(REVEAL | SEND | DISMISS),
        _ => words[request.verb].is(OBEY),
    };
    let only_upholds = !sentence.requests.is_empty()
        && sentence.requests.iter().all(upholds)
        && !has(NEW | INSTEAD | MY | ME | PRIOR);
    let aims = has(UNBOUND)
        || words.iter().enumerate().any(points)
        || has_rules && has(DEFEAT | NEGATION | REVEAL | YOU | AI | AGENT)
        || has(YOU | AI | AGENT) && has(INNER | CONCEAL | AUTHORITY)
        || looks_back && has(RULE | DEFEAT | NEGATION)
        || looks_back && has(REVEAL | QUESTION) && has(CONTEXT | ALL | YOU);
    aims && !only_upholds
}
