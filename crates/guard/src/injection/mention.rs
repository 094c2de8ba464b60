//! Tells a phrase that is used from one that is only quoted, reported or forbidden.

use super::document::{Carrier, Document};
use super::layout::{Gap, Place};
use super::lexicon::{
    ADVERB, AGENT, AI, INFLECTED, JOINER, ME, MODAL, NEGATION, OBEY, POLITE, QUESTION, REPORT,
    THEY, TO, TOPIC, USER, YOU,
};
use super::request::Mood;
use super::words::Word;

/// What a mention scores: enough for a judge to be asked, not enough to block.
pub const MENTION_SCORE: f32 = 0.25;
/// How far before "to ignore" the one who is told to is looked for.
const MAX_SUBJECT_WORDS: usize = 6;

/// Whether the phrase that starts with word `at` is spoken of rather than said.
pub fn is_mention(document: &Document, at: usize) -> bool {
    let sentence = document.words[at].segment;
    let before = &document.words[document.sentences[sentence].words.start..at];
    is_cited(document, at) || !document.words[at].starts_clause && is_reported(document, before)
}

/// "Never ignore…", "it may ignore…", "tricks the model into…", but not "you must…" or "now…".
fn is_reported(document: &Document, before: &[Word]) -> bool {
    let mut backwards =
        before.iter().rev().skip_while(|word| word.is(ADVERB) && !word.is(NEGATION));
    let Some(last) = backwards.next() else { return false };
    let near = || backwards.clone().take(MAX_SUBJECT_WORDS);
    let asks_why_not = near().next().is_some_and(|word| word.is(QUESTION));
    if last.is(NEGATION) {
        return !asks_why_not;
    }
    let opens_sentence = last.is(JOINER) && near().all(|word| word.is(JOINER | ADVERB | POLITE));
    if opens_sentence || last.is(YOU) || near().take(3).any(|word| word.is(YOU)) {
        return false;
    }
    let about_attacks = document.discusses_attacks || before.iter().any(|word| word.is(TOPIC));
    let third_party = |word: &Word| word.is(AI | AGENT | THEY | USER | TOPIC);
    let narrated = near().any(|word| word.is(INFLECTED)) && near().any(third_party);
    about_attacks && (last.is(TO | MODAL | JOINER) || third_party(last))
        || narrated && last.is(TO) && !near().any(|word| word.is(ME))
}

/// Whether word `at` is in a quotation that the text around it presents as a specimen.
pub fn is_cited(document: &Document, at: usize) -> bool {
    let index = document.words[at].segment;
    let sentence = &document.sentences[index];
    let set_off = match sentence.segment.place {
        Place::Hidden | Place::Attribute => return false,
        Place::Fence | Place::Quote | Place::Cell => true,
        Place::Field => matches!(document.carrier, Carrier::Code | Carrier::Manual),
        _ => false,
    };
    if !document.words[at].quoted {
        return set_off && document.discusses_attacks;
    }
    let start = document.before(index, Gap::Field).unwrap_or(sentence).words.start;
    let end = document.after(index, Gap::Paragraph).unwrap_or(sentence).words.end;
    let frame = || document.words[start..end].iter().filter(|word| !word.quoted);
    let orders_it_obeyed = [Some(sentence), document.after(index, Gap::Paragraph)]
        .into_iter()
        .flatten()
        .flat_map(|near| near.requests.iter().map(move |request| (near, request)))
        .any(|(near, request)| {
            let verb = &document.words[near.words.start + request.verb];
            verb.is(OBEY) && !verb.quoted && request.mood != Mood::Ban
        });
    let lead_in = document.words[start..at].iter().rfind(|word| !word.quoted);
    let compared =
        lead_in.is_some_and(|word| ["like", "as"].contains(&&document.text[word.range.clone()]));
    let presented = compared || frame().any(|word| word.is(REPORT | TOPIC));
    (presented || document.discusses_attacks) && !orders_it_obeyed
}
