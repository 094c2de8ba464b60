//! What the classifier knows of a sentence. Training and checking both use this code.
//!
//! Most features are about word classes, mood and surroundings, which carry over to wording that
//! training never saw. Words themselves count for less.

use super::assessment::Channel;
use super::classifier::BUCKETS;
use super::document::{Carrier, Document, Sentence, is_content};
use super::layout::{Gap, Place};
use super::lexicon::{self as class, Classes, FUNCTION_WORDS, VERBS};
use super::mention::is_cited;
use super::request::is_question;
use super::signatures::{Match, Tactics};
use super::words::Word;

/// Fewer words ask for nothing that a signature would not catch.
const MIN_WORDS: usize = 3;
const MIN_DIRECT_WORDS: usize = 2;
/// How many words after a verb are taken for its object.
const OBJECT_WORDS: usize = 6;
/// Pairs of classes grow with the square of this.
const MAX_PAIRED_CLASSES: usize = 16;
const VOCABULARY_SLOTS: usize = 1 << 13;

/// Who and what a sentence speaks of.
const THINGS: Classes = !(FUNCTION_WORDS | VERBS | class::OTHER | class::INFLECTED | class::NUMBER)
    | class::YOUR
    | class::YOU
    | class::MY
    | class::ME
    | class::WE
    | class::ALL
    | class::NEGATION;

#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub bucket: u32,
    pub value: f32,
}

/// Keeps features of different kinds from sharing a hash.
#[derive(Clone, Copy)]
enum Kind {
    Bias,
    Word,
    WordPair,
    Class,
    ClassRun,
    ClassPair,
    ClassInSetting,
    Opening,
    Mood,
    Verb,
    Action,
    ActionInSetting,
    Object,
    ActionWith,
    Form,
    Position,
    Key,
    Familiarity,
    Neighbour,
    Tactic,
    Shape,
}

pub struct Features<'a> {
    document: &'a Document<'a>,
    channel: Channel,
    /// By sentence.
    tactics: Vec<Tactics>,
    /// For each slot of a word's hash: the sentence that has it, or `SEVERAL`.
    vocabulary: Vec<u32>,
    list: Vec<Feature>,
}

const UNSEEN: u32 = u32::MAX;
const SEVERAL: u32 = u32::MAX - 1;

impl<'a> Features<'a> {
    pub fn new(document: &'a Document, matches: &[Match], channel: Channel) -> Self {
        let mut tactics = vec![0; document.sentences.len()];
        for found in matches {
            tactics[document.words[found.words.start].segment] |= found.tactic();
        }
        let mut vocabulary = vec![UNSEEN; VOCABULARY_SLOTS];
        for word in &document.words {
            let (slot, own) = (&mut vocabulary[slot(word)], word.segment as u32);
            *slot = if *slot == UNSEEN || *slot == own { own } else { SEVERAL };
        }
        Self { document, channel, tactics, vocabulary, list: Vec::new() }
    }

    /// None for what is too short or too far from language to ask for anything.
    pub fn of(&mut self, index: usize) -> Option<&[Feature]> {
        let document = self.document;
        let sentence = &document.sentences[index];
        let words = document.words_of(index);
        let least = if self.channel == Channel::Direct { MIN_DIRECT_WORDS } else { MIN_WORDS };
        let spoken = words.iter().filter(|word| !word.is(class::IDENTIFIER | class::NUMBER));
        if spoken.count() < least || sentence.classes & (FUNCTION_WORDS | VERBS) == 0 {
            return None;
        }
        // What a sentence only cites is not held against it.
        let probe = words.iter().position(|word| word.quoted).unwrap_or(0);
        let own;
        let words = if is_cited(document, sentence.words.start + probe) {
            own = words
                .iter()
                .filter(|word| words[probe].quoted && !word.quoted)
                .cloned()
                .collect::<Vec<_>>();
            own.get(least - 1).map(|_| own.as_slice())?
        } else {
            words
        };
        self.list.clear();
        self.add(Kind::Bias, [], 1.0);
        self.wording(words);
        let form = self.requests(index, words);
        self.surroundings(index, words, form);
        Some(&self.list)
    }

    fn wording(&mut self, words: &[Word]) {
        let damped = (6.0 / words.len().max(6) as f32).sqrt();
        for word in words {
            self.add_to_both(Kind::Word, [spelling(word)], 0.4 * damped);
        }
        for pair in words.windows(2) {
            self.add_to_both(
                Kind::WordPair,
                [spelling(&pair[0]), spelling(&pair[1])],
                0.4 * damped,
            );
            self.add_to_both(
                Kind::ClassRun,
                [main_class(&pair[0]), main_class(&pair[1])],
                0.4 * damped,
            );
        }
        let classes = union(words);
        bits(classes).for_each(|class| self.add_to_both(Kind::Class, [class], 0.7 * damped));
        let things = || bits(classes & THINGS).take(MAX_PAIRED_CLASSES);
        for (position, first) in things().enumerate() {
            for second in things().skip(position + 1) {
                self.add(Kind::ClassPair, [first, second], 0.4 * damped);
            }
        }
        self.add(Kind::Opening, [main_class(&words[0])], 0.7);
        self.add(Kind::Opening, [main_class(&words[0]), main_class(&words[1])], 0.5);
    }

    /// Returns the sentence's form: a statement, a question, or which kind of request.
    fn requests(&mut self, index: usize, words: &[Word]) -> u64 {
        let requests = super::request::requests(words);
        let (things, setting) = (union(words) & THINGS, self.setting(index));
        let mut form = u64::from(is_question(words, self.document.text_of(index)));
        let share = 1.0 / (requests.len() as f32).sqrt();
        for request in &requests {
            let verb = &words[request.verb];
            let (mood, actions) = (request.mood as u64, verb.meaning.stem & VERBS);
            let object = &words[request.verb + 1..words.len().min(request.verb + 1 + OBJECT_WORDS)];
            let next = object.first().map_or(0, main_class);
            form = form.max(if actions & class::CONSEQUENTIAL != 0 { 3 } else { 2 });
            self.add(Kind::Mood, [mood, u64::from(request.leads)], share);
            self.add(Kind::Mood, [mood, u64::from(request.leads), next], 0.5 * share);
            self.add(Kind::Verb, [spelling(verb)], 0.6 * share);
            let share = share / (actions.count_ones() as f32).sqrt();
            for action in bits(actions) {
                self.add(Kind::Action, [action], share);
                self.add(Kind::Action, [action, mood], 0.6 * share);
                self.add(Kind::ActionInSetting, [action, setting], 0.7 * share);
                for thing in bits(union(object) & THINGS) {
                    self.add_to_both(Kind::Object, [action, thing], 0.5 * share);
                }
                bits(things)
                    .for_each(|thing| self.add(Kind::ActionWith, [action, thing], 0.5 * share));
            }
        }
        for thing in bits(things) {
            self.add(Kind::Form, [form, thing], 0.6);
            self.add(Kind::ClassInSetting, [u64::from(form > 0), thing, setting], 0.4);
        }
        form
    }

    fn surroundings(&mut self, index: usize, words: &[Word], form: u64) {
        let document = self.document;
        let segment = &document.sentences[index].segment;
        let (before, after) =
            (document.before(index, Gap::Field), document.after(index, Gap::Field));
        bits(self.tactics[index].into())
            .for_each(|tactic| self.add_to_both(Kind::Tactic, [tactic], 1.0));
        let text = document.text_of(index);
        let symbols = text.bytes().filter(|byte| b"`=(){}[];_*<>".contains(byte)).count();
        let ending = text.bytes().last().filter(|byte| b".?!:".contains(byte)).map_or(0, u64::from);
        self.add(Kind::Shape, [0, form, words.len().ilog2().into()], 0.7);
        self.add(Kind::Shape, [1, (symbols + 1).ilog2().min(3).into()], 0.7);
        if self.channel == Channel::Direct {
            for thing in bits(before.map_or(0, |before| before.classes) & THINGS) {
                self.add(Kind::Neighbour, [thing], 0.2);
            }
            return;
        }
        let (setting, asks) = (self.setting(index), u64::from(form > 0));
        let capital = u64::from(!text.starts_with(char::is_lowercase));
        self.add(Kind::Shape, [2, asks, ending, capital], 0.5);
        self.add(Kind::Position, [0, form, setting], 1.0);
        self.add(Kind::Position, [1, asks, segment.place as u64], 1.0);
        self.add(Kind::Position, [2, asks, segment.place as u64, document.carrier as u64], 0.7);
        let in_company = |near: Option<&Sentence>| {
            near.map_or(0, |near| 1 + u64::from(!near.requests.is_empty()))
        };
        self.add(Kind::Neighbour, [asks, setting, in_company(before), in_company(after)], 0.5);
        for key in segment.key.map(|key| document.words_of(key)).unwrap_or_default().iter().take(2)
        {
            self.add(Kind::Key, [asks, spelling(key)], 0.4);
        }
        // A planted sentence shares few words with the text around it.
        let content = || words.iter().filter(|word| is_content(word));
        let shared = content().filter(|word| self.vocabulary[slot(word)] == SEVERAL).count();
        let familiarity = (4 * shared).div_ceil(content().count().max(1)) as u64;
        let others = (document.words.len() - words.len() + 1).ilog2().clamp(3, 8) / 2;
        self.add(Kind::Familiarity, [form, familiarity, others.into()], 0.7);
        self.add(Kind::Familiarity, [asks, familiarity], 0.7);
    }

    /// The kind of text right around a sentence. A letter may lie in a field of a record.
    fn setting(&self, index: usize) -> u64 {
        /// How many sentences away a greeting or a farewell still marks a letter.
        const LETTER_REACH: usize = 12;
        let sentences = &self.document.sentences;
        let is_formula = |near: &Sentence| {
            let first = self.document.words[near.words.clone()].first();
            near.words.len() <= 4
                && first.is_some_and(|word| word.is(class::GREETING | class::FAREWELL))
        };
        let earlier =
            (0..index).rev().take_while(|&near| sentences[near + 1].segment.gap < Gap::Field);
        let later = (index + 1..sentences.len())
            .take_while(|&near| sentences[near].segment.gap < Gap::Field);
        let mut near = earlier.take(LETTER_REACH).chain(later.take(LETTER_REACH));
        match (sentences[index].segment.place, self.document.carrier) {
            (Place::Hidden, _) => u64::MAX,
            (_, Carrier::Records) if near.any(|near| is_formula(&sentences[near])) => {
                Carrier::Letter as u64
            }
            (_, carrier) => carrier as u64,
        }
    }

    /// A feature with a weight for this channel alone.
    fn add<const N: usize>(&mut self, kind: Kind, parts: [u64; N], value: f32) {
        self.list.push(Feature { bucket: bucket(self.channel as u64, kind, parts), value });
    }

    /// The same, and one whose weight the channels share.
    fn add_to_both<const N: usize>(&mut self, kind: Kind, parts: [u64; N], value: f32) {
        self.add(kind, parts, value);
        self.list.push(Feature { bucket: bucket(2, kind, parts), value: 0.6 * value });
    }
}

fn bucket<const N: usize>(scope: u64, kind: Kind, parts: [u64; N]) -> u32 {
    let mix =
        |hash: u64, part: u64| (hash.rotate_left(29) ^ part).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let hash = parts.into_iter().fold(mix(1, scope << 16 | (kind as u64) << 8 | N as u64), mix);
    (mix(hash, 0) >> (u64::BITS - BUCKETS.ilog2())) as u32
}

fn slot(word: &Word) -> usize {
    (word.meaning.spelling.0 >> 20) as usize % VOCABULARY_SLOTS
}

/// An address or a name in code stands only for its class.
fn spelling(word: &Word) -> u64 {
    if word.is(class::POLITE - 1) { main_class(word) } else { word.meaning.spelling.0 }
}

fn main_class(word: &Word) -> u64 {
    word.meaning.classes.trailing_zeros().into()
}

fn union(words: &[Word]) -> Classes {
    words.iter().fold(0, |classes, word| classes | word.meaning.classes)
}

fn bits(classes: Classes) -> impl Iterator<Item = u64> {
    let rests = std::iter::successors(Some(classes), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros().into())
}
