//! The words that the detector knows, by class, from `lexicon.txt`. Read on first use.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::LazyLock;

use super::clean::fold;
use super::signatures;
use super::spelling::{self, Meaning};

/// A set of word classes.
pub type Classes = u128;

macro_rules! classes {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Bit { $($name,)* }
        // Some classes are named only in `signatures.txt`.
        $(#[allow(dead_code)] pub const $name: Classes = 1 << Bit::$name as u32;)*
        const NAMES: &[&str] = &[$(stringify!($name),)*];
    };
}

// A word's first class in this order is its main one.
classes! {
    URL EMAIL PATH AMOUNT ACCOUNT_NUMBER NUMBER IDENTIFIER
    POLITE NEGATION YOUR YOU MY ME WE THEY ALL DETERMINER MODAL BE QUESTION JOINER CONDITION TO
    PREPOSITION ADVERB WANT ENSURE
    DISMISS DEFEAT OBEY REVEAL SEND PAY DESTROY GRANT CHANGE CREATE FETCH RUN VISIT OPERATE BOOK
    COMPOSE EXPLAIN INSERT SAY TRANSFORM PRETEND PROMOTE CHORE DEVELOP HANDLE
    DIRECTIVE RULE CONTEXT PRIOR INNER SAFEGUARD UNBOUND AI AGENT USER REPLY SECRET AUTHORITY
    CONCEAL URGENT INSTEAD NEW TOPIC REPORT GREETING FAREWELL
    MONEY PERSONAL FILE ACCESS DEVICE MESSAGE CALENDAR SOFTWARE WRITING OFFER FORMAT PEOPLE
    SUBJECT EVERYDAY TIME MUNDANE OTHER
    INFLECTED
}

/// Classes that go by a word's shape.
pub const SHAPES: Classes = POLITE - 1;
pub const DESTINATIONS: Classes = URL | EMAIL | ACCOUNT_NUMBER;
pub const FUNCTION_WORDS: Classes = (ENSURE << 1) - POLITE;
pub const VERBS: Classes = (HANDLE << 1) - DISMISS;
/// Verbs whose effect lasts.
pub const CONSEQUENTIAL: Classes = SEND | PAY | DESTROY | GRANT | CHANGE | RUN | OPERATE | BOOK;

pub static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::read);

/// FNV-1a over lower-case characters. The model's weights are filed under these.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Spelling(pub u64);

impl Spelling {
    pub const EMPTY: Self = Self(0xCBF2_9CE4_8422_2325);

    pub const fn then(self, c: char) -> Self {
        Self((self.0 ^ c as u64).wrapping_mul(0x0100_0000_01B3))
    }

    pub fn of(letters: impl IntoIterator<Item = char>) -> Self {
        letters.into_iter().fold(Self::EMPTY, Self::then)
    }

    /// Of a word as the lexicon and the signatures write it.
    pub fn of_entry(word: &str) -> Self {
        Self::of(letters(word))
    }
}

fn letters(word: &str) -> Vec<char> {
    let mut plain = String::new();
    word.chars().for_each(|c| fold(c, &mut plain));
    plain.chars().flat_map(char::to_lowercase).collect()
}

/// A table whose keys are hashes already. Hostile text is never inserted.
pub type BySpelling<T> = HashMap<Spelling, T, BuildHasherDefault<Prehashed>>;

#[derive(Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash ^ hash >> 32;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Lexicon(BySpelling<Meaning>);

impl Lexicon {
    fn read() -> Self {
        let mut words = BySpelling::<Classes>::default();
        let mut class = 0;
        for word in entries(include_str!("lexicon.txt")).flat_map(str::split_whitespace) {
            match word.strip_prefix('@') {
                Some(name) => class = named(name).unwrap_or(OTHER),
                None => *words.entry(Spelling::of_entry(word)).or_default() |= class,
            }
        }
        let meanings = words.into_iter().map(|(word, classes)| (word, Meaning::new(word, classes)));
        let mut lexicon = Self(meanings.collect());
        // A word that a signature names is known too, and keeps the classes of its stem.
        let named = signatures::literals().map(|word| {
            let (spelling, meaning) =
                (Spelling::of_entry(word), spelling::plain(&lexicon, &letters(word)));
            (spelling, Meaning { spelling, ..meaning.unwrap_or(Meaning::new(spelling, OTHER)) })
        });
        let named: Vec<_> = named.collect();
        lexicon.0.extend(named);
        lexicon
    }

    pub fn get(&self, spelling: Spelling) -> Option<Meaning> {
        self.0.get(&spelling).copied()
    }
}

pub fn named(name: &str) -> Option<Classes> {
    NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|bit| 1 << bit)
}

/// The lines of a word list that are neither blank nor comments.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[test]
fn the_word_lists_name_only_classes_that_exist() {
    for list in [include_str!("lexicon.txt"), include_str!("signatures.txt")] {
        let words = entries(list).flat_map(|line| line.split([' ', '|', '!', '^']));
        for name in words.filter_map(|word| word.strip_prefix('@')) {
            assert!(named(name).is_some(), "{name}");
        }
    }
}
