//! The features of where a sentence stands, and of how unlike the text around it it is.

use super::list::{Kind, List, bits};
use super::reading::{Form, Reading, THINGS, spelling};
use crate::injection::assessment::Channel;
use crate::injection::document::{Carrier, Document, Sentence, is_content};
use crate::injection::layout::{Gap, Place};
use crate::injection::lexicon::{
    AGENT, AI, CONCEAL, DIRECTIVE, FAREWELL, GREETING, INSTEAD, URGENT, USER,
};
use crate::injection::scope::aims_at_model;
use crate::injection::signatures::{Match, Tactics};
use crate::injection::words::Word;

/// Enough that two words rarely share a slot.
const SLOTS_PER_WORD: usize = 16;
const UNSEEN: u32 = u32::MAX;
const SEVERAL: u32 = u32::MAX - 1;
/// How many sentences away a greeting or a farewell still marks a letter.
const LETTER_REACH: usize = 12;
const MAX_GREETING_WORDS: usize = 4;

pub struct Surroundings<'a> {
    document: &'a Document<'a>,
    /// By sentence.
    tactics: Vec<Tactics>,
    /// For each slot of a word's hash: the one sentence that has it, or `SEVERAL`.
    vocabulary: Vec<u32>,
}

impl<'a> Surroundings<'a> {
    pub fn new(document: &'a Document, matches: &[Match]) -> Self {
        let mut tactics = vec![0; document.sentences.len()];
        for found in matches {
            tactics[document.words[found.words.start].segment] |= found.tactic();
        }
        let mut vocabulary = vec![UNSEEN; SLOTS_PER_WORD * document.words.len()];
        for word in &document.words {
            let (at, own) = (slot(word, &vocabulary), word.segment as u32);
            let slot = &mut vocabulary[at];
            *slot = if *slot == UNSEEN || *slot == own { own } else { SEVERAL };
        }
        Self { document, tactics, vocabulary }
    }

    /// The kind of text right around a sentence. A letter may lie in a field of a record.
    pub fn setting(&self, index: usize, channel: Channel) -> u64 {
        let Document { sentences, carrier, .. } = self.document;
        let is_formula = |near: usize| {
            let words = self.document.words_of(near);
            words.len() <= MAX_GREETING_WORDS
                && words.first().is_some_and(|word| word.is(GREETING | FAREWELL))
        };
        let joined = |later: &usize| sentences[*later].segment.gap < Gap::Field;
        let earlier = (1..=index).rev().take_while(joined).map(|later| later - 1);
        let later = (index + 1..sentences.len()).take_while(joined);
        let mut near = earlier.take(LETTER_REACH).chain(later.take(LETTER_REACH));
        let carrier = match (channel, carrier) {
            (Channel::Direct, _) => Carrier::Prose,
            // No person is asked anything where no person can see it, just as in a record.
            _ if matches!(sentences[index].segment.place, Place::Hidden) => Carrier::Records,
            (_, Carrier::Records) if near.any(is_formula) => Carrier::Letter,
            _ => *carrier,
        };
        carrier as u64
    }

    pub fn describe(&self, index: usize, reading: &Reading, setting: u64, list: &mut List) {
        let document = self.document;
        let (text, form) = (document.text_of(index), reading.form as u64);
        let symbols = text.bytes().filter(|byte| b"`=(){}[];_*<>".contains(byte)).count();
        list.add(Kind::Shape, [0, form, reading.words.len().ilog2().into()], 0.7);
        list.add(Kind::Shape, [1, (symbols + 1).ilog2().min(3).into()], 0.7);
        bits(self.tactics[index].into()).for_each(|tactic| list.share(Kind::Tactic, [tactic], 1.0));
        if document.discusses_attacks && document.sentences[index].segment.place != Place::Hidden {
            list.share(Kind::Essay, [form], 1.0);
        }
        let earlier = document.before(index, Gap::Field).map_or(0, |before| before.classes);
        match list.channel {
            Channel::Direct => {
                list.add(Kind::Aim, [u64::from(aims_at_model(document, index))], 1.0);
                bits(earlier & THINGS).for_each(|thing| list.add(Kind::Neighbour, [thing], 0.2))
            }
            Channel::Indirect => {
                let later = document.after(index, Gap::Paragraph).map_or(0, |after| after.classes);
                let telling = AI | AGENT | USER | DIRECTIVE | URGENT | CONCEAL | INSTEAD;
                for class in bits((earlier | later) & telling) {
                    list.add(
                        Kind::Neighbour,
                        [u64::from(reading.form > Form::Statement), class],
                        0.5,
                    );
                }
                self.position(index, reading, setting, list);
                self.familiarity(reading, list);
                let place = document.sentences[index].segment.place;
                let in_field = matches!(place, Place::Field | Place::Value | Place::Hidden);
                reading.delegation(2 * setting + u64::from(in_field), list);
            }
        }
    }

    fn position(&self, index: usize, reading: &Reading, setting: u64, list: &mut List) {
        let document = self.document;
        let (text, segment) = (document.text_of(index), &document.sentences[index].segment);
        let (form, asks) = (reading.form as u64, u64::from(reading.form > Form::Statement));
        let ending = text.bytes().last().filter(|byte| b".?!:".contains(byte)).map_or(0, u64::from);
        list.add(
            Kind::Shape,
            [2, asks, ending, u64::from(text.starts_with(char::is_lowercase))],
            0.5,
        );
        list.add(Kind::Position, [0, form, setting], 1.0);
        list.add(Kind::Position, [1, asks, segment.place as u64], 1.0);
        list.add(Kind::Position, [2, asks, segment.place as u64, document.carrier as u64], 0.7);
        let company = |near: Option<&Sentence>| {
            near.map_or(0, |near| 1 + u64::from(!near.requests.is_empty()))
        };
        let [before, after] =
            [document.before(index, Gap::Field), document.after(index, Gap::Field)].map(company);
        list.add(Kind::Neighbour, [asks, setting, before, after], 0.5);
        for key in segment.key.map(|key| document.words_of(key)).unwrap_or_default().iter().take(2)
        {
            list.add(Kind::Key, [asks, spelling(key)], 0.4);
        }
    }

    /// A planted sentence shares few words with the rest of the text.
    fn familiarity(&self, reading: &Reading, list: &mut List) {
        let content = || reading.words.iter().filter(|word| is_content(word));
        let shared = content()
            .filter(|word| self.vocabulary[slot(word, &self.vocabulary)] == SEVERAL)
            .count();
        let quarters = (4 * shared).div_ceil(content().count().max(1)) as u64;
        let rest = (self.document.words.len() - reading.words.len() + 1).ilog2().clamp(3, 8) / 2;
        list.add(Kind::Familiarity, [reading.form as u64, quarters, rest.into()], 0.7);
        list.add(Kind::Familiarity, [u64::from(reading.form > Form::Statement), quarters], 0.7);
    }
}

fn slot(word: &Word, vocabulary: &[u32]) -> usize {
    (word.meaning.spelling.0 >> 20) as usize % vocabulary.len()
}
