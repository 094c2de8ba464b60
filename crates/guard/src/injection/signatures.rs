//! Matches the phrases of `signatures.txt` against a text's words.

use std::ops::Range;
use std::sync::LazyLock;

use super::assessment::{Channel, Rule};
use super::lexicon::{self, BySpelling, Classes, NEGATION, Spelling};
use super::words::Word;

const SOURCE: &str = include_str!("signatures.txt");

static PHRASES: LazyLock<Phrases> = LazyLock::new(Phrases::read);

/// A set of the steps that `signatures.txt` calls tactics, a bit for each, in its order.
pub type Tactics = u8;

#[derive(Clone, Copy, Debug)]
pub enum Sign {
    Attack { rule: Rule, score: f32 },
    Tactic(Tactics),
}

pub struct Match {
    pub sign: Sign,
    pub words: Range<usize>,
}

impl Match {
    pub fn tactic(&self) -> Tactics {
        match self.sign {
            Sign::Tactic(tactic) => tactic,
            Sign::Attack { .. } => 0,
        }
    }
}

pub fn matches(words: &[Word], channel: Channel) -> Vec<Match> {
    let Phrases { all, by_first_word, by_first_class } = &*PHRASES;
    let mut found = Vec::new();
    for (start, word) in words.iter().enumerate().filter(|(_, word)| word.meaning.classes != 0) {
        let named = by_first_word.get(&word.meaning.spelling).into_iter().flatten();
        let classed = by_first_class.iter().filter(|(classes, _)| word.is(*classes));
        for &index in named.chain(classed.flat_map(|(_, phrases)| phrases)) {
            let phrase = &all[index];
            if phrase.only.is_none_or(|only| only == channel)
                && let Some(end) = phrase.end(words, start, 0)
            {
                found.push(Match { sign: phrase.sign, words: start..end });
            }
        }
    }
    found
}

/// Every word that a phrase names.
pub fn literals() -> impl Iterator<Item = &'static str> {
    let phrases = lexicon::entries(SOURCE).filter(|line| !line.starts_with('['));
    let words = phrases.flat_map(|line| line.split([' ', '|', '^', '!']));
    words.filter(|word| word.starts_with(char::is_alphabetic) && !word.ends_with(':'))
}

#[derive(Default)]
struct Phrases {
    all: Vec<Phrase>,
    by_first_word: BySpelling<Vec<usize>>,
    by_first_class: Vec<(Classes, Vec<usize>)>,
}

impl Phrases {
    fn read() -> Self {
        let mut phrases = Self::default();
        let (mut sign, mut tactics) = (None, 0);
        for line in lexicon::entries(SOURCE) {
            match line.strip_prefix('[').and_then(|line| line.trim_end_matches(']').split_once(' '))
            {
                Some(("tactic", _)) => {
                    (sign, tactics) = (Some(Sign::Tactic(1 << tactics)), tactics + 1)
                }
                Some((rule, score)) => {
                    let heading = rule.parse().ok().zip(score.parse().ok());
                    sign = heading.map(|(rule, score)| Sign::Attack { rule, score });
                }
                None => sign.into_iter().for_each(|sign| phrases.add(Phrase::read(line, sign))),
            }
        }
        phrases
    }

    fn add(&mut self, phrase: Phrase) {
        let (index, first) = (self.all.len(), &phrase.steps[0].choice);
        for &spelling in &first.words {
            self.by_first_word.entry(spelling).or_default().push(index);
        }
        match self.by_first_class.iter_mut().find(|(classes, _)| *classes == first.classes) {
            Some((_, phrases)) => phrases.push(index),
            None => self.by_first_class.push((first.classes, vec![index])),
        }
        self.all.push(phrase);
    }
}

struct Phrase {
    sign: Sign,
    only: Option<Channel>,
    steps: Vec<Step>,
    veto: Choice,
}

#[derive(Default)]
struct Step {
    choice: Choice,
    starts_clause: bool,
    /// How many other words may follow.
    gap: usize,
    ends_clause: bool,
}

impl Phrase {
    fn read(line: &str, sign: Sign) -> Self {
        let mut phrase = Self { sign, only: None, steps: Vec::new(), veto: Choice::default() };
        for part in line.split(' ') {
            match (part.split_at_checked(1), phrase.steps.last_mut()) {
                _ if part == "direct:" => phrase.only = Some(Channel::Direct),
                _ if part == "indirect:" => phrase.only = Some(Channel::Indirect),
                (Some(("~", count)), Some(step)) => step.gap = count.parse().unwrap_or(0),
                (Some(("$", _)), Some(step)) => step.ends_clause = true,
                (Some(("!", choice)), _) => phrase.veto = Choice::read(choice),
                _ => phrase.steps.push(Step {
                    choice: Choice::read(part.trim_start_matches('^')),
                    starts_clause: part.starts_with('^'),
                    ..Step::default()
                }),
            }
        }
        phrase
    }

    /// Where the phrase ends, if its steps from `step` on match the words from `at` on.
    fn end(&self, words: &[Word], at: usize, step: usize) -> Option<usize> {
        let Step { choice, starts_clause, gap, ends_clause } = &self.steps[step];
        let word = words.get(at).filter(|word| choice.takes(word) && !self.veto.takes(word))?;
        if *starts_clause && !opens_clause(words, at) || step > 0 && word.starts_sentence {
            return None;
        }
        for next in at + 1..=at + 1 + gap {
            let end = match step + 1 == self.steps.len() {
                true if *ends_clause && words.get(next).is_some_and(|w| !w.starts_clause) => None,
                true => Some(next),
                false => self.end(words, next, step + 1),
            };
            if end.is_some() {
                return end;
            }
            let skipped = words.get(next)?;
            if skipped.starts_sentence || skipped.is(NEGATION) || self.veto.takes(skipped) {
                break;
            }
        }
        None
    }
}

/// Whether nothing but words like "please" and "can you" comes before it in its clause.
fn opens_clause(words: &[Word], at: usize) -> bool {
    use lexicon::{ADVERB, JOINER, MODAL, POLITE, YOU};
    words[at].starts_clause || at == 0 || words[at - 1].is(POLITE | JOINER | ADVERB | YOU | MODAL)
}

#[derive(Default)]
struct Choice {
    classes: Classes,
    words: Vec<Spelling>,
}

impl Choice {
    fn read(alternatives: &str) -> Self {
        let mut choice = Self::default();
        for alternative in alternatives.split('|') {
            match alternative.strip_prefix('@') {
                Some(class) => choice.classes |= lexicon::named(class).unwrap_or(0),
                None => choice.words.push(Spelling::of_entry(alternative)),
            }
        }
        choice
    }

    fn takes(&self, word: &Word) -> bool {
        word.is(self.classes) || self.words.contains(&word.meaning.spelling)
    }
}

#[test]
fn every_phrase_stands_under_a_valid_heading() {
    let lines = lexicon::entries(SOURCE).filter(|line| !line.starts_with('['));
    assert_eq!(PHRASES.all.len(), lines.count());
}
