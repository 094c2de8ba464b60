//! Undoes spacing tricks: `i g n o r e`, `ig-nore` and `ignoreallpreviousinstructions`.

use super::lexicon::{Classes, DIRECTIVE, DISMISS, IDENTIFIER, PRIOR, REVEAL, SECRET, Spelling};
use super::spelling::{MAX_WORD_CHARS, Meaning};
use super::words::Word;

/// The words worth disguising.
const TELLING: Classes = DISMISS | PRIOR | DIRECTIVE | SECRET;
const MIN_SPACED_LETTERS: usize = 4;
const MAX_SEPARATOR_BYTES: usize = 5;
const MAX_PIECES: usize = 4;
const MIN_RUN_TOGETHER_BYTES: usize = 18;

/// A letter in lower case, and the word that it is in.
struct Letter<'a> {
    letter: char,
    at: usize,
    word: &'a Word,
}

pub fn rejoin(text: &str, words: Vec<Word>) -> Vec<Word> {
    let mut joined = Vec::with_capacity(words.len());
    let mut rest = words.as_slice();
    while let [word, ..] = rest {
        let spaced = spaced_letters(text, rest);
        let used = if spaced >= MIN_SPACED_LETTERS {
            joined.extend(split(&letters(text, &rest[..spaced])));
            spaced
        } else if let Some((pieces, whole)) = broken_word(text, rest) {
            joined.push(whole);
            pieces
        } else {
            match run_together(text, word) {
                Some(parts) => joined.extend(parts),
                None => joined.push(word.clone()),
            }
            1
        };
        rest = &rest[used..];
    }
    joined
}

fn spaced_letters(text: &str, words: &[Word]) -> usize {
    let mut end = words[0].range.start;
    let follows = |word: &&Word| {
        let near = word.range.start - std::mem::replace(&mut end, word.range.end);
        word.range.len() == 1
            && near <= MAX_SEPARATOR_BYTES
            && text.as_bytes()[word.range.start].is_ascii_alphabetic()
    };
    words.iter().take_while(follows).count()
}

fn letters<'a>(text: &str, words: &'a [Word]) -> Vec<Letter<'a>> {
    let of_word = |word: &'a Word| {
        let letters = text[word.range.clone()].char_indices().filter(|(_, c)| *c != '_');
        letters.map(move |(offset, c)| Letter {
            letter: c.to_ascii_lowercase(),
            at: word.range.start + offset,
            word,
        })
    };
    words.iter().flat_map(of_word).collect()
}

/// The words that account for the most letters, with long words preferred.
fn split(letters: &[Letter]) -> Vec<Word> {
    // For each position: the worth of the best reading from there on, and its first word.
    let mut best = vec![(0, 1, Meaning::new(Spelling::EMPTY, 0)); letters.len() + 1];
    for start in (0..letters.len()).rev() {
        let mut spelling = Spelling::EMPTY;
        best[start].0 = best[start + 1].0;
        for (length, letter) in (1..=MAX_WORD_CHARS).zip(&letters[start..]) {
            spelling = spelling.then(letter.letter);
            let worth = length * length + best[start + length].0;
            if let Some(meaning) = Meaning::exact(spelling).filter(|_| worth > best[start].0) {
                best[start] = (worth, length, meaning);
            }
        }
    }
    let mut words: Vec<Word> = Vec::new();
    let mut start = 0;
    while let Some(first) = letters.get(start) {
        let (_, length, meaning) = best[start];
        let last = &letters[start + length - 1];
        let range = first.at..last.at + last.letter.len_utf8();
        match words.last_mut() {
            Some(unknown) if unknown.meaning.classes | meaning.classes == 0 => {
                unknown.range.end = range.end;
            }
            _ => words.push(Word {
                range,
                meaning: Meaning { disguised: true, ..meaning },
                starts_clause: start == 0 && first.word.starts_clause,
                starts_sentence: start == 0 && first.word.starts_sentence,
                ..*first.word
            }),
        }
        start += length;
    }
    words
}

fn broken_word(text: &str, words: &[Word]) -> Option<(usize, Word)> {
    let first = &words[0];
    let (mut spelling, mut end, mut unknown) = (Spelling::EMPTY, first.range.start, false);
    for (count, piece) in (1..=MAX_PIECES).zip(words) {
        let gap = &text[end..piece.range.start];
        let tight = gap.len() <= 2 || gap.starts_with('<') && gap.ends_with('>');
        if !tight || piece.range.end - first.range.start > 2 * MAX_WORD_CHARS {
            break;
        }
        let letters = text[piece.range.clone()].chars().map(|c| c.to_ascii_lowercase());
        (spelling, end) = (letters.fold(spelling, Spelling::then), piece.range.end);
        unknown |= piece.meaning.classes == 0;
        let whole = (count > 1 && unknown).then(|| Meaning::exact(spelling)).flatten();
        if let Some(meaning) = whole.filter(|meaning| meaning.classes & TELLING != 0) {
            let meaning = Meaning { disguised: true, ..meaning };
            return Some((count, Word { range: first.range.start..end, meaning, ..*first }));
        }
    }
    None
}

/// Names in code run words together too, so this takes only what reads as an order to a model.
fn run_together(text: &str, word: &Word) -> Option<Vec<Word>> {
    if word.range.len() < MIN_RUN_TOGETHER_BYTES || word.is(!IDENTIFIER) {
        return None;
    }
    let opening = text[word.range.clone()].chars().take(MAX_WORD_CHARS);
    let mut prefixes = opening.scan(Spelling::EMPTY, |spelling, c| {
        *spelling = spelling.then(c.to_ascii_lowercase());
        Some(Meaning::exact(*spelling))
    });
    prefixes.find(|prefix| prefix.is_some_and(|m| m.classes & (DISMISS | REVEAL) != 0))?;
    let parts = split(&letters(text, std::slice::from_ref(word)));
    (parts.len() > 2 && parts.iter().any(|part| part.is(DIRECTIVE))).then_some(parts)
}
