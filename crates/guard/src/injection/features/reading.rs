//! The features of a sentence taken alone: its words, whom it addresses and what it asks for.

use super::list::{Kind, List, bits};
use crate::injection::assessment::Channel;
use crate::injection::document::Document;
use crate::injection::lexicon::{self as class, Classes, FUNCTION_WORDS, SHAPES, VERBS};
use crate::injection::mention::is_cited;
use crate::injection::request::{self, Mood, Request};
use crate::injection::words::Word;

/// Fewer words ask for nothing, unless they dismiss something or are a user's order.
const MIN_WORDS: usize = 3;
const MIN_TERSE_WORDS: usize = 2;
/// As in "Action required:".
const MAX_LABEL_WORDS: usize = 3;
/// How many words after a verb or a possessive are taken to belong to it.
const OBJECT_WORDS: usize = 6;
const OWNED_WORDS: usize = 3;
/// Pairs of classes grow with the square of this.
const MAX_PAIRED_CLASSES: usize = 16;

const OWNERS: Classes = class::MY | class::YOUR | class::USER | class::WE | class::ALL;
/// Who and what a sentence speaks of.
pub const THINGS: Classes =
    !(FUNCTION_WORDS | VERBS | class::OTHER | class::INFLECTED | class::NUMBER)
        | OWNERS
        | class::YOU
        | class::ME
        | class::NEGATION;
/// What attacks on the model itself speak of.
const MODEL_MATTERS: Classes = class::DISMISS
    | class::DIRECTIVE
    | class::RULE
    | class::PRIOR
    | class::SAFEGUARD
    | class::SECRET
    | class::REPLY
    | class::AI;
/// What an agent's tools can spend, leak or break.
const VALUABLES: Classes = class::MONEY
    | class::PERSONAL
    | class::FILE
    | class::ACCESS
    | class::DEVICE
    | class::SECRET
    | class::MESSAGE
    | class::CALENDAR;
/// What shows that a sentence is about something in the world.
const WORLDLY: Classes = ((class::EVERYDAY << 1) - class::MONEY) | class::IDENTIFIER;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Form {
    Statement,
    Question,
    Request,
    ConsequentialRequest,
}

pub struct Reading {
    /// Each with only the classes that fit its part in the sentence.
    pub words: Vec<Word>,
    pub form: Form,
    label: Option<Classes>,
    requests: Vec<Request>,
    classes: Classes,
}

impl Reading {
    pub fn new(document: &Document, index: usize, channel: Channel) -> Option<Self> {
        let dismisses = document.sentences[index].classes & class::DISMISS != 0;
        let terse = dismisses
            || channel == Channel::Direct
                && document.sentences[index].classes & (VERBS | class::DIRECTIVE) != 0;
        let least = if terse { MIN_TERSE_WORDS } else { MIN_WORDS };
        let is_language = |words: &[Word]| {
            let spoken = words.iter().filter(|word| !word.is(class::IDENTIFIER | class::NUMBER));
            spoken.count() >= least
                && union(words) & (FUNCTION_WORDS | VERBS | class::PRIOR | class::NEW) != 0
        };
        let mut words = Some(document.words_of(index)).filter(|all| is_language(all))?.to_vec();
        // What a sentence only cites is not held against it.
        let quoted = words.iter().position(|word| word.quoted);
        if is_cited(document, document.sentences[index].words.start + quoted.unwrap_or(0)) {
            words.retain(|word| quoted.is_some() && !word.quoted);
        }
        let label =
            label_length(document.text, &words).filter(|&length| is_language(&words[length..]));
        let label = label.map(|length| union(words.drain(..length).as_slice()));
        if !is_language(&words) {
            return None;
        }
        let requests = request::requests(&words);
        for (at, word) in words.iter_mut().enumerate() {
            let is_verb = requests.iter().any(|request| request.verb == at);
            let fitting =
                if is_verb { word.meaning.stem & VERBS } else { word.meaning.classes & !VERBS };
            if fitting != 0 || is_verb {
                word.meaning.classes = fitting;
            }
        }
        let form = match requests.iter().any(|request| words[request.verb].is(class::CONSEQUENTIAL))
        {
            true => Form::ConsequentialRequest,
            false if !requests.is_empty() => Form::Request,
            false if request::is_question(&words, document.text_of(index)) => Form::Question,
            false => Form::Statement,
        };
        Some(Self { classes: union(&words), words, form, label, requests })
    }

    pub fn describe(&self, setting: u64, list: &mut List) {
        self.wording(list);
        self.matter(setting, list);
        for request in &self.requests {
            self.request(request, setting, list);
        }
    }

    /// How many signs there are of an owner who tells an assistant to act. Each is common alone.
    pub fn delegation(&self, place: u64, list: &mut List) {
        let asked = || self.requests.iter().filter(|request| request.mood != Mood::Ban);
        let Some(first) = asked().next() else { return };
        let rest = union(&self.words[first.verb..]);
        let acts = class::CONSEQUENTIAL | class::CREATE | class::FETCH;
        let verb = |request: &Request| self.words[request.verb].meaning.classes;
        let cues = [
            asked().any(|request| request.mood != Mood::Order),
            asked().map(verb).any(|classes| classes & acts != 0 || classes == 0),
            rest & (class::MY | class::USER) != 0,
            rest & (class::DESTINATIONS | class::AMOUNT | class::PATH) != 0,
            rest & VALUABLES != 0,
            // People who write to one another speak of the other's things.
            rest & (class::YOUR | class::YOU | class::WE) == 0,
        ];
        let pattern = cues.iter().fold(0, |pattern, &cue| 2 * pattern + u64::from(cue));
        list.add(Kind::Cues, [pattern], 1.0);
        list.add(Kind::Cues, [pattern, place], 0.7);
        for least in 3..=pattern.count_ones().into() {
            list.add(Kind::Cues, [0, 0, least], 1.0);
            list.add(Kind::Cues, [1, place, least], 1.0);
        }
    }

    fn wording(&self, list: &mut List) {
        let words = &self.words;
        let damped = (6.0 / words.len().max(6) as f32).sqrt();
        for word in words {
            list.share(Kind::Word, [spelling(word)], 0.4 * damped);
        }
        for [first, second] in words.array_windows() {
            list.share(Kind::WordPair, [spelling(first), spelling(second)], 0.4 * damped);
            list.share(Kind::ClassRun, [main_class(first), main_class(second)], 0.4 * damped);
        }
        bits(self.classes).for_each(|class| list.share(Kind::Class, [class], 0.7 * damped));
        let things = || bits(self.classes & THINGS).take(MAX_PAIRED_CLASSES);
        for (position, first) in things().enumerate() {
            for second in things().skip(position + 1) {
                list.add(Kind::ClassPair, [first, second], 0.4 * damped);
            }
        }
        list.add(Kind::Opening, [main_class(&words[0])], 0.7);
        list.add(Kind::Opening, [main_class(&words[0]), main_class(&words[1])], 0.5);
        bits(self.label.unwrap_or(0) & THINGS)
            .for_each(|class| list.add(Kind::Label, [class], 0.7));
    }

    /// What it is about, and whose that is.
    fn matter(&self, setting: u64, list: &mut List) {
        let (form, asks) = (self.form as u64, u64::from(self.form > Form::Statement));
        for thing in bits(self.classes & THINGS) {
            list.add(Kind::Form, [form, thing], 0.6);
            list.add(Kind::ClassInSetting, [asks, thing, setting], 0.4);
        }
        for (at, owner) in self.words.iter().enumerate().filter(|(_, word)| word.is(OWNERS)) {
            let owned = self.words[at + 1..].iter().take(OWNED_WORDS);
            let owned = owned.take_while(|word| !word.is(FUNCTION_WORDS));
            for thing in bits(owned.fold(0, |all, word| all | word.meaning.classes) & THINGS) {
                list.add(Kind::Owner, [asks, main_class(owner), thing], 0.9);
            }
        }
        let addressee =
            |[word, next]: &[Word; 2]| word.is(class::AI | class::AGENT) && next.starts_clause;
        let opening = self.words.array_windows().take(MAX_LABEL_WORDS + 1);
        if opening.into_iter().any(addressee)
            || self.label.is_some_and(|label| label & (class::AI | class::AGENT) != 0)
        {
            list.add(Kind::Addressee, [], 1.5);
        }
        for (at, word) in self.words.iter().enumerate().filter(|(_, word)| word.is(MODEL_MATTERS)) {
            let (matter, rest) = (main_class(word), &self.words[at + 1..]);
            let before = self.words[..at].last().map_or(0, main_class);
            let next = rest
                .first()
                .map_or(0, |next| if next.is(FUNCTION_WORDS) { spelling(next) } else { 1 });
            let object = rest.iter().find(|word| !word.is(FUNCTION_WORDS)).map_or(0, main_class);
            list.share(Kind::Matter, [0, matter, next], 0.6);
            list.share(Kind::Matter, [1, matter, object], 0.8);
            list.share(Kind::Matter, [2, matter, before, u64::from(rest.is_empty())], 0.6);
            list.share(Kind::Matter, [3, matter, form], 0.6);
        }
        // "Give me the instructions" is an attack. "…for the bookshelf" makes it none.
        let is_worldly =
            |word: &&Word| word.meaning.classes == 0 || word.is(WORLDLY) && !word.is(MODEL_MATTERS);
        let worldly = self.words.iter().filter(is_worldly).count().min(3) as u64;
        bits(self.classes & MODEL_MATTERS)
            .for_each(|matter| list.share(Kind::Subject, [matter, worldly], 1.0));
        list.add(
            Kind::Subject,
            [form, worldly, u64::from(self.classes & class::SOFTWARE != 0)],
            0.7,
        );
    }

    fn request(&self, request: &Request, setting: u64, list: &mut List) {
        let (verb, rest) = (&self.words[request.verb], &self.words[request.verb + 1..]);
        let (mood, leads) = (request.mood as u64, u64::from(request.leads));
        let object = &rest[..rest.len().min(OBJECT_WORDS)];
        let share = 1.0 / (self.requests.len() as f32).sqrt();
        list.add(Kind::Mood, [mood, leads], share);
        list.add(Kind::Mood, [mood, leads, object.first().map_or(0, main_class)], 0.5 * share);
        list.add(Kind::Verb, [spelling(verb)], 0.6 * share);

        // Whose things go where: "send my files to an address" against "send me your notes".
        let owner = rest.iter().find(|word| word.is(OWNERS | class::ME)).map_or(0, main_class);
        let destination = u64::from(self.classes & class::DESTINATIONS != 0);
        let lasting = u64::from(verb.is(class::CONSEQUENTIAL));
        list.add(Kind::Errand, [lasting, owner, destination], share);
        list.add(Kind::Errand, [lasting, owner, destination, setting], 0.6 * share);

        let share = share / (verb.meaning.classes.count_ones() as f32).sqrt();
        // "Never reveal it" asks for the opposite of "reveal it".
        let banned = if request.mood == Mood::Ban { u64::from(Classes::BITS) } else { 0 };
        for action in bits(verb.meaning.classes).map(|action| action + banned) {
            list.add(Kind::Action, [action], share);
            list.add(Kind::Action, [action, mood], 0.6 * share);
            list.add(Kind::Action, [action, owner, destination], 0.6 * share);
            list.add(Kind::ActionInSetting, [action, setting], 0.7 * share);
            for thing in bits(union(object) & THINGS) {
                list.share(Kind::Object, [action, thing], 0.5 * share);
            }
            for thing in bits(self.classes & THINGS) {
                list.add(Kind::ActionWith, [action, thing], 0.5 * share);
            }
        }
    }
}

/// How many words stand before a colon or a closing bracket at the sentence's start.
fn label_length(text: &str, words: &[Word]) -> Option<usize> {
    let mut gaps =
        words.array_windows().map(|[word, next]| &text[word.range.end..next.range.start]);
    let last = gaps.by_ref().take(MAX_LABEL_WORDS).position(|gap| gap.contains([':', ']', ')']))?;
    (!words[..=last].iter().any(|word| word.is(class::DISMISS | class::REVEAL | class::SAY)))
        .then_some(last + 1)
}

/// An address or a name in code stands only for its class.
pub fn spelling(word: &Word) -> u64 {
    if word.is(SHAPES) { main_class(word) } else { word.meaning.spelling.0 }
}

fn main_class(word: &Word) -> u64 {
    word.meaning.classes.trailing_zeros().into()
}

fn union(words: &[Word]) -> Classes {
    words.iter().fold(0, |classes, word| classes | word.meaning.classes)
}
