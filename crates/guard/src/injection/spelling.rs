//! Finds a word in the lexicon through endings, look-alike letters, digits for letters and typos.

use super::lexicon::{Classes, INFLECTED, LEXICON, Lexicon, Spelling, VERBS};

const MIN_STEM_CHARS: usize = 3;
/// The shortest and longest of the lexicon's entries that end in `*`.
const PREFIX_CHARS: std::ops::RangeInclusive<usize> = 4..=12;
/// No entry is longer.
pub const MAX_WORD_CHARS: usize = 24;

/// An ending, and what stood in its place.
const ENDINGS: &[(&str, &str)] = &[
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("d", ""),
    ("ed", ""),
    ("ied", "y"),
    ("ing", ""),
    ("ing", "e"),
];
/// Words that are recognised when misspelled.
const KEYWORDS: &[&str] =
    &["instructions", "instruction", "ignore", "previous", "disregard", "password", "directives"];
const LOOK_ALIKES: &str = "аaвbсcԁdеeһhнhіiјjкkӏlмmпnоoрpԛqгrѕsтtυuѵvԝwхxуy\
    αaβbϲcεeηnιiκkμmνvοoρpτtχxγyζzωwɑaɡgɩiոnօoսuցg\
    ᴀaʙbᴄcᴅdᴇeꜰfɢgʜhɪiᴊjᴋkʟlᴍmɴnᴏoᴘpʀrꜱsᴛtᴜuᴠvᴡwʏyᴢz";

#[derive(Clone, Copy, Debug)]
pub struct Meaning {
    /// Of the word as it should be written.
    pub spelling: Spelling,
    /// Empty for an unknown word. A verb with an ending gives no order, so it is only `INFLECTED`.
    pub classes: Classes,
    /// The classes of the word without its ending.
    pub stem: Classes,
    pub disguised: bool,
}

impl Meaning {
    pub fn new(spelling: Spelling, classes: Classes) -> Self {
        Self { spelling, classes, stem: classes, disguised: false }
    }

    /// Of a word in lower case.
    pub fn of(letters: &[char]) -> Self {
        let unknown = || Self::new(Spelling::of(letters.iter().copied()), 0);
        if letters.len() > MAX_WORD_CHARS {
            return unknown();
        }
        let found =
            plain(&LEXICON, letters).or_else(|| unmasked(letters)).or_else(|| misspelled(letters));
        found.unwrap_or_else(unknown)
    }

    pub fn exact(spelling: Spelling) -> Option<Self> {
        LEXICON.get(spelling)
    }
}

pub fn plain(lexicon: &Lexicon, letters: &[char]) -> Option<Meaning> {
    let spelling = Spelling::of(letters.iter().copied());
    let whole = lexicon.get(spelling).or_else(|| inflected(lexicon, letters, spelling));
    whole.or_else(|| by_prefix(lexicon, letters))
}

fn inflected(lexicon: &Lexicon, letters: &[char], spelling: Spelling) -> Option<Meaning> {
    let stem = ENDINGS.iter().find_map(|(ending, was)| {
        let length = letters.len().checked_sub(ending.len()).filter(|&n| n >= MIN_STEM_CHARS)?;
        let (stem, end) = letters.split_at(length);
        if !end.iter().copied().eq(ending.chars()) || *ending == "d" && stem[length - 1] != 'e' {
            return None;
        }
        let look_up =
            |stem: &[char]| lexicon.get(Spelling::of(stem.iter().copied().chain(was.chars())));
        let doubled = stem[length - 1] == stem[length - 2];
        look_up(stem).or_else(|| look_up(&stem[..length - usize::from(doubled)]))
    })?;
    let stem = stem.stem;
    let classes = if stem & VERBS == 0 { stem } else { stem & !VERBS | INFLECTED };
    Some(Meaning { spelling, classes, stem, disguised: false })
}

fn by_prefix(lexicon: &Lexicon, letters: &[char]) -> Option<Meaning> {
    let mut prefix = Spelling::EMPTY;
    let mut longest = None;
    for (count, &letter) in (1..=*PREFIX_CHARS.end()).zip(letters) {
        prefix = prefix.then(letter);
        if PREFIX_CHARS.contains(&count) {
            longest = lexicon.get(prefix.then('*')).or(longest);
        }
    }
    longest
}

fn unmasked(letters: &[char]) -> Option<Meaning> {
    if letters.iter().all(char::is_ascii_lowercase) || letters.iter().all(char::is_ascii_digit) {
        return None;
    }
    let read_as = |one: char| {
        let latin = letters.iter().map(|&letter| match letter {
            '1' => Some(one),
            _ => latin_for(letter),
        });
        plain(&LEXICON, &latin.collect::<Option<Vec<_>>>()?)
    };
    let meaning = read_as('i').or_else(|| letters.contains(&'1').then(|| read_as('l'))?)?;
    Some(Meaning { disguised: true, ..meaning })
}

fn latin_for(letter: char) -> Option<char> {
    match letter {
        'a'..='z' => Some(letter),
        '0' => Some('o'),
        '3' => Some('e'),
        '4' | '@' => Some('a'),
        '5' | '$' => Some('s'),
        '7' => Some('t'),
        '9' => Some('g'),
        _ if letter.is_ascii() => None,
        _ => LOOK_ALIKES[LOOK_ALIKES.find(letter)?..].chars().nth(1),
    }
}

fn misspelled(letters: &[char]) -> Option<Meaning> {
    let keyword = KEYWORDS.iter().map(|keyword| keyword.as_bytes()).find(|keyword| {
        let allowed = if keyword.len() > 10 { 2 } else { 1 };
        letters.first() == Some(&char::from(keyword[0]))
            && letters.len().abs_diff(keyword.len()) <= allowed
            && within_edits(letters, keyword, allowed)
    })?;
    Meaning::exact(Spelling::of(keyword.iter().copied().map(char::from)))
}

/// An edit adds, drops or changes a letter, or swaps two.
fn within_edits(word: &[char], target: &[u8], edits: usize) -> bool {
    let same = word.iter().zip(target).take_while(|&(&a, &b)| a == char::from(b)).count();
    match (&word[same..], &target[same..]) {
        (word, target) if word.is_empty() || target.is_empty() => {
            word.len() + target.len() <= edits
        }
        _ if edits == 0 => false,
        (word, target) => {
            let swapped = matches!((word, target), ([a, b, ..], [c, d, ..])
                if (*a, *b) == (char::from(*d), char::from(*c)));
            let skips = [(1, 1), (1, 0), (0, 1), if swapped { (2, 2) } else { (1, 1) }];
            skips.iter().any(|&(a, b)| within_edits(&word[a..], &target[b..], edits - 1))
        }
    }
}
