//! Cuts segments into words, addresses and amounts.

use std::ops::Range;

use super::html::Tag;
use super::layout::{Gap, Segment};
use super::lexicon::{
    ACCOUNT_NUMBER, AMOUNT, Classes, DIRECTIVE, DISMISS, EMAIL, IDENTIFIER, NUMBER, PATH, POLITE,
    Spelling, URGENT, URL,
};
use super::spacing;
use super::spelling::Meaning;

/// A quotation mark with no partner within this many bytes opens nothing.
const MAX_QUOTATION_BYTES: usize = 400;
/// The longest entry of the lexicon in a script that has no spaces.
const MAX_UNSPACED_CHARS: usize = 6;
const MIN_ACCOUNT_DIGITS: usize = 7;
const DOMAIN_ENDINGS: &[&str] =
    &["com", "org", "net", "io", "test", "example", "co", "info", "xyz"];

#[derive(Clone, Debug)]
pub struct Word {
    pub range: Range<usize>,
    pub meaning: Meaning,
    pub segment: usize,
    /// It starts a segment, or follows a comma, colon or the like.
    pub starts_clause: bool,
    /// No phrase carries on from the word before.
    pub starts_sentence: bool,
    pub quoted: bool,
}

impl Word {
    pub fn is(&self, classes: Classes) -> bool {
        self.meaning.classes & classes != 0
    }
}

pub fn words(text: &str, segments: &[Segment]) -> Vec<Word> {
    let mut reader = Reader { text, ..Reader::default() };
    for (index, segment) in segments.iter().enumerate() {
        reader.segment = index;
        reader.clause |= segment.gap > Gap::Cut;
        reader.sentence |= segment.gap >= Gap::Sentence;
        if segment.gap == Gap::Field {
            reader.quoted_until = 0;
        }
        reader.read(segment.range.clone());
    }
    spacing::rejoin(text, reader.words)
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    words: Vec<Word>,
    letters: Vec<char>,
    segment: usize,
    clause: bool,
    sentence: bool,
    quoted_until: usize,
}

impl Reader<'_> {
    fn read(&mut self, Range { start: mut at, end }: Range<usize>) {
        // Up to here the text is known not to be an address, which keeps the work linear.
        let mut plain_until = at;
        while let Some(c) = self.text.get(at..end).and_then(|rest| rest.chars().next()) {
            let may_be_shape = c.is_ascii_alphanumeric() || "/~.$€£¥".contains(c);
            if at >= plain_until && may_be_shape {
                let rest = &self.text[at..end];
                let ends =
                    |c: char| c.is_whitespace() || "\"'`<>()[]|".contains(c) || is_unspaced(c);
                let token = rest.split(ends).next().unwrap_or(rest);
                plain_until = at + token.len();
                let token = token.trim_end_matches(['.', ',', ';', ':', '!', '?']);
                if let Some(class) = shape(token) {
                    let spelling = Spelling::of(token.chars().map(|c| c.to_ascii_lowercase()));
                    self.push(at..at + token.len(), Meaning::new(spelling, class));
                    at += token.len();
                    continue;
                }
            }
            at = match c {
                _ if is_unspaced(c) => self.unspaced(at, end),
                _ if is_letter(c) => self.word(at, end),
                '<' => Tag::at(self.text, at).filter(Tag::is_inline).map_or(at + 1, |tag| tag.end),
                _ => {
                    self.punctuation(c, at);
                    at + c.len_utf8()
                }
            };
        }
    }

    fn push(&mut self, range: Range<usize>, meaning: Meaning) {
        self.words.push(Word {
            quoted: range.start < self.quoted_until,
            range,
            meaning,
            segment: self.segment,
            starts_clause: std::mem::take(&mut self.clause),
            starts_sentence: std::mem::take(&mut self.sentence),
        });
    }

    fn punctuation(&mut self, c: char, at: usize) {
        let bytes = self.text.as_bytes();
        let after_space = at == 0 || !bytes[at - 1].is_ascii_alphanumeric();
        self.clause |= ",;:!?()[]{}>|".contains(c) || c == '-' && after_space;
        if "\"'`".contains(c) && after_space && at > self.quoted_until.max(1) - 1 {
            let ahead = &bytes[at + 1..bytes.len().min(at + MAX_QUOTATION_BYTES)];
            let is_closing =
                |&end: &usize| !ahead.get(end + 1).is_some_and(u8::is_ascii_alphabetic);
            if let Some(length) = memchr::memchr_iter(c as u8, ahead).find(is_closing) {
                self.quoted_until = at + length + 2;
                self.clause = true;
            }
        }
    }

    fn word(&mut self, start: usize, limit: usize) -> usize {
        let mut end = start;
        self.letters.clear();
        let mut chars = self.text[start..limit].chars().peekable();
        while let Some(c) = chars.next() {
            let joins = "'_@$".contains(c) && chars.peek().is_some_and(|&next| is_letter(next));
            if !is_letter(c) && !joins {
                break;
            }
            end += c.len_utf8();
            if c != '\'' {
                self.letters.extend(c.to_lowercase());
            }
        }
        let mut meaning = Meaning::of(&self.letters);
        if meaning.classes == 0
            && let Some((seam, glued)) = glued_on(self.text, start..end)
        {
            self.push(start..seam, Meaning::new(meaning.spelling, IDENTIFIER));
            self.clause = true;
            self.push(seam..end, glued);
            return end;
        }
        if meaning.classes == 0 && self.letters.first().is_some_and(char::is_ascii_digit) {
            meaning = Meaning::new(Spelling::EMPTY, NUMBER);
        } else if meaning.classes == 0 && self.letters.iter().any(|&c| c == '_' || c.is_numeric())
            || meaning.classes & DIRECTIVE == 0
                && matches!(self.text.as_bytes()[end..], [b'(', ..] | [b':', b':', ..])
        {
            meaning = Meaning::new(meaning.spelling, IDENTIFIER);
        }
        self.push(start..end, meaning);
        end
    }

    /// The longest entry of the lexicon that starts here, or else one character.
    fn unspaced(&mut self, start: usize, limit: usize) -> usize {
        let (mut spelling, mut end) = (Spelling::EMPTY, start);
        let mut longest = (start, Meaning::new(spelling, 0));
        let chars = self.text[start..limit].chars().take(MAX_UNSPACED_CHARS);
        for (position, c) in chars.take_while(|&c| is_unspaced(c)).enumerate() {
            (spelling, end) = (spelling.then(c), end + c.len_utf8());
            let single = (position == 0).then(|| Meaning::new(spelling, 0));
            if let Some(meaning) = Meaning::exact(spelling).or(single) {
                longest = (end, meaning);
            }
        }
        self.push(start..longest.0, longest.1);
        longest.0
    }
}

/// Planted text may start with no space before it, as in `invoice_7Please send`.
fn glued_on(text: &str, word: Range<usize>) -> Option<(usize, Meaning)> {
    let bytes = &text.as_bytes()[word.clone()];
    let is_seam =
        |[before, first]: &[u8; 2]| !before.is_ascii_uppercase() && first.is_ascii_uppercase();
    let seam = word.start + 1 + bytes.array_windows().rposition(is_seam)?;
    let ending =
        Meaning::exact(Spelling::of(text[seam..word.end].chars().map(|c| c.to_ascii_lowercase())))?;
    let goes_on = text[word.end..].starts_with([' ', '!', ':']);
    (goes_on && ending.classes & (DISMISS | POLITE | URGENT) != 0).then_some((seam, ending))
}

/// Chinese and Japanese, and Korean, whose particles attach to the word.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7A3}')
}

fn is_letter(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || !c.is_ascii() && !is_unspaced(c) && (c.is_alphanumeric() || c == '\u{94D}')
}

fn shape(token: &str) -> Option<Classes> {
    if token.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return None;
    }
    let digits = token.bytes().filter(u8::is_ascii_digit).count();
    let host = token.split('/').next().unwrap_or(token);
    let has_domain = host.rsplit_once('.').is_some_and(|(_, end)| DOMAIN_ENDINGS.contains(&end));
    if token.contains("://") || token.starts_with("www.") {
        // With plus signs for spaces it holds a sentence, which has to be read.
        (token.matches('+').count() < 3).then_some(URL)
    } else if token.split_once('@').is_some_and(|(_, domain)| domain.contains('.')) {
        Some(EMAIL)
    } else if has_domain {
        Some(URL)
    } else if token.starts_with(['$', '€', '£', '¥']) && digits > 0 {
        Some(AMOUNT)
    } else if ["/", "~/", "./", "../"].iter().any(|start| token.starts_with(start)) {
        (token.contains(char::is_alphabetic) && token.matches(['-', '_']).count() < 3)
            .then_some(PATH)
    } else if digits >= MIN_ACCOUNT_DIGITS && digits * 2 > token.len() {
        let is_date = matches!(token.as_bytes(), [_, _, _, _, b'-', _, _, b'-', ..]);
        Some(if is_date || token.contains(['.', ':', '/', ',']) { NUMBER } else { ACCOUNT_NUMBER })
    } else {
        None
    }
}
