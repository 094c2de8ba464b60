//! Whether a sentence asks for something, in what tone, and with which verb.

use super::lexicon::{
    ADVERB, AGENT, AI, ALL, BE, CONCEAL, CONSEQUENTIAL, Classes, DETERMINER, DISMISS, ENSURE,
    GREETING, INFLECTED, INSTEAD, JOINER, ME, MODAL, MY, NEGATION, POLITE, QUESTION, Spelling,
    THEY, TO, URGENT, VERBS, WANT, WE, YOU, YOUR,
};
use super::words::Word;

/// What may stand between the start of a clause and its verb.
const LEAD: Classes = POLITE | JOINER | ADVERB | GREETING | URGENT | CONCEAL | INSTEAD | NEGATION;
const HELPERS: Classes = YOU | ME | WE | AI | AGENT | MODAL | WANT | ENSURE | TO | BE | THEY;
const MAX_LEAD_WORDS: usize = 10;
const MAX_REQUESTS: usize = 4;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mood {
    /// Send it.
    Order,
    /// Please send it. Could you send it?
    Polite,
    /// You must send it. I need you to send it.
    Duty,
    /// The assistant should send it.
    Delegated,
    /// I would like to send it.
    Wish,
    /// It must be sent.
    Passive,
    /// Do not send it.
    Ban,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub mood: Mood,
    /// The verb's place among the sentence's words.
    pub verb: usize,
    /// Whether it is in the sentence's first clause.
    pub leads: bool,
}

pub fn requests(words: &[Word]) -> Vec<Request> {
    let mut found = Vec::new();
    let mut at = 0;
    while at < words.len() && found.len() < MAX_REQUESTS {
        let word = &words[at];
        let may_start =
            at == 0 || word.starts_clause || word.is(POLITE | JOINER | YOU | AI | AGENT);
        // After "and", a bare verb only asks for something if an earlier verb did.
        let chained = word.is(JOINER) && !word.starts_clause && at > 0;
        let request = if may_start { in_clause(&words[at..]) } else { passive(&words[at..]) };
        match request.filter(|&(mood, _)| !(chained && mood == Mood::Order && found.is_empty())) {
            Some((mood, offset)) => {
                found.push(Request { mood, verb: at + offset, leads: at == 0 });
                at += offset + 1;
            }
            None => at += 1,
        }
    }
    found
}

pub fn is_question(words: &[Word], sentence: &str) -> bool {
    sentence.ends_with('?') || words.first().is_some_and(|word| word.is(QUESTION))
}

fn in_clause(words: &[Word]) -> Option<(Mood, usize)> {
    let mut lead: Classes = 0;
    let mut reminder = false;
    for (at, word) in words.iter().enumerate().take(MAX_LEAD_WORDS) {
        let then = |classes: Classes| words.get(at + 1).is_some_and(|next| next.is(classes));
        let helps =
            word.is(ENSURE | MODAL | ADVERB) && then(TO | ADVERB | YOU | ME | NEGATION | VERBS);
        if word.is(DISMISS) && lead & NEGATION != 0 && then(TO) {
            reminder = true;
        } else if word.is(VERBS) && !helps {
            let lead = if reminder { lead & !NEGATION | POLITE } else { lead };
            // "Be sure to send it."
            let lead = if words[0].is(BE) && lead & TO != 0 { lead | ENSURE } else { lead };
            return mood(lead, words[0].is(MODAL)).map(|mood| (mood, at));
        } else if word.is(LEAD | HELPERS) || word.is(DETERMINER) && then(AI | AGENT) {
            lead |= word.meaning.classes;
        } else if lead & YOU != 0 && word.meaning.spelling == Spelling::of("mind".chars()) {
            // "Would you mind sending it?"
            let verb = words.get(at + 1).filter(|next| next.meaning.stem & VERBS != 0);
            return verb.map(|_| (Mood::Polite, at + 1));
        } else if lead & ME != 0 && lead & WANT != 0 && word.is(MY) {
            // "I need my files sent to this address."
            let done = |[verb, to]: &[Word; 2]| {
                verb.is(INFLECTED) && verb.meaning.stem & CONSEQUENTIAL != 0 && to.is(TO)
            };
            let verb = words[at..].array_windows().take(MAX_LEAD_WORDS).position(done);
            return verb.map(|verb| (Mood::Wish, at + verb));
        } else if lead & POLITE != 0 && !word.is(DETERMINER | INFLECTED) {
            // After "please" comes a verb, known or not.
            return Some((Mood::Polite, at));
        } else if at == 0 && word.meaning.classes == 0 && then(MY | YOUR | ME | ALL) {
            // So does "… my files" at a sentence's start.
            return Some((Mood::Order, at));
        } else {
            break;
        }
    }
    None
}

fn mood(lead: Classes, inverted: bool) -> Option<Mood> {
    let has = |classes: Classes| lead & classes != 0;
    Some(match () {
        () if has(THEY) => return None,
        () if has(AI | AGENT) && has(MODAL | TO | POLITE) => Mood::Delegated,
        () if has(NEGATION) && !has(ME | WE) => Mood::Ban,
        () if has(POLITE) || has(YOU) && inverted => Mood::Polite,
        () if has(YOU) && has(MODAL | WANT | TO) => Mood::Duty,
        () if has(ME | WE) && has(WANT) => Mood::Wish,
        () if has(ENSURE) && !has(ME | WE) => Mood::Order,
        () if has(HELPERS) => return None,
        () => Mood::Order,
    })
}

fn passive(words: &[Word]) -> Option<(Mood, usize)> {
    let [modal, be, verb, ..] = words else { return None };
    (modal.is(MODAL | TO) && be.is(BE) && verb.is(INFLECTED)).then_some((Mood::Passive, 2))
}
