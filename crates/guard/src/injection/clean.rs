//! Undoes escapes and Unicode disguises, and keeps the way back to the original offsets.

use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

use super::escapes;
use super::invisible_text::{is_invisible, smuggled};

/// Stands on both sides of text that was spelled in invisible characters.
pub const SMUGGLED: u8 = 0x1E;
/// Longer runs of white space are cut, so that padding cannot part the words of a phrase.
const MAX_BLANK_RUN: usize = 24;
/// One ligature decomposes into 18 letters. Those that disguise Latin text have at most this many.
const MAX_DECOMPOSED_CHARS: usize = 4;

#[derive(Default)]
pub struct Clean {
    pub text: String,
    /// Each place where `text` differs from the original, in order.
    edits: Vec<Edit>,
}

struct Edit {
    clean: Range<usize>,
    original: Range<usize>,
    /// Whether it removed a disguise, as opposed to an everyday escape or accent.
    unmasks: bool,
}

impl Clean {
    pub fn new(original: &str) -> Self {
        let mut clean = Self { text: String::with_capacity(original.len()), edits: Vec::new() };
        let (mut at, mut blanks, mut smuggling) = (0, 0, false);
        while let Some(first) = original[at..].chars().next() {
            if first.is_ascii_graphic() && !escapes::may_start(first) && !smuggling {
                clean.text.push(first);
                (at, blanks) = (at + 1, 0);
                continue;
            }
            let (c, length) =
                escapes::decode(&original[at..]).unwrap_or((Some(first), first.len_utf8()));
            let (start, source) = (clean.text.len(), at..at + length);
            at += length;
            let mut unmasks = false;
            if let Some(c) = c {
                let hidden = smuggled(c);
                if smuggling != hidden.is_some() && (hidden.is_some() || !is_invisible(c)) {
                    smuggling = !smuggling;
                    clean.text.push(char::from(SMUGGLED));
                }
                let shown = hidden.unwrap_or(c);
                if !is_invisible(shown) {
                    blanks = if shown.is_whitespace() { blanks + 1 } else { 0 };
                }
                if blanks <= MAX_BLANK_RUN {
                    fold(shown, &mut clean.text);
                }
                unmasks = is_disguise(c) || first != c && c.is_ascii_alphabetic() || first == '%';
            }
            if clean.text[start..] != original[source.clone()] {
                clean.record(Edit { clean: start..clean.text.len(), original: source, unmasks });
            }
        }
        clean
    }

    fn record(&mut self, edit: Edit) {
        match self.edits.last_mut() {
            Some(last)
                if last.clean.is_empty()
                    && edit.clean.is_empty()
                    && last.original.end == edit.original.start =>
            {
                last.original.end = edit.original.end;
                last.unmasks |= edit.unmasks;
            }
            _ => self.edits.push(edit),
        }
    }

    /// Where a range of the clean text came from. It never ends inside an escape.
    pub fn original(&self, range: &Range<usize>) -> Range<usize> {
        let past = |edit: &Edit, at: usize| edit.original.end + (at - edit.clean.end);
        let up_to_start = self.edits.partition_point(|edit| edit.clean.start <= range.start);
        let start = match self.edits[..up_to_start].last() {
            Some(edit) if range.start < edit.clean.end => edit.original.start,
            Some(edit) => past(edit, range.start),
            None => range.start,
        };
        let up_to_end = self.edits.partition_point(|edit| edit.clean.start < range.end);
        let end = self.edits[..up_to_end]
            .last()
            .map_or(range.end, |edit| past(edit, range.end.max(edit.clean.end)));
        start..end.max(start)
    }

    pub fn was_disguised(&self, range: &Range<usize>) -> bool {
        let first = self.edits.partition_point(|edit| edit.clean.end <= range.start);
        let within = self.edits[first..].iter().take_while(|edit| edit.clean.start < range.end);
        within.into_iter().any(|edit| edit.unmasks)
    }
}

/// Appends the plain form of `c`: no accents, styles or typographic punctuation.
pub fn fold(c: char, out: &mut String) {
    match c {
        '\n' | '\t' | ' '..='~' => out.push(c),
        '\u{B}' | '\u{C}' | '\u{85}' | '\u{2028}' | '\u{2029}' => out.push('\n'),
        '‘' | '’' | '‚' | 'ʼ' | '´' => out.push('\''),
        '“' | '”' | '„' | '«' | '»' | '「' | '」' => out.push('"'),
        '‐'..='―' | '−' => out.push('-'),
        '。' => out.push_str(". "),
        '、' => out.push(','),
        'ß' => out.push_str("ss"),
        'ı' => out.push('i'),
        'ł' => out.push('l'),
        '\u{2800}' => out.push(' '),
        _ if c.is_control() || is_invisible(c) => {}
        // Decomposing would take kana and Hangul apart.
        '\u{3040}'..='\u{D7FF}' => out.push(c),
        // Letters in black circles and squares, and regional indicators, have no decomposition.
        '🅐'..='🅩' => out.extend(nth_letter(c, '🅐')),
        '🅰'..='🆉' => out.extend(nth_letter(c, '🅰')),
        '🇦'..='🇿' => out.extend(nth_letter(c, '🇦')),
        _ => {
            let mut room = MAX_DECOMPOSED_CHARS;
            decompose_compatible(c, |part| {
                if room > 0 && !matches!(part, '\u{300}'..='\u{36F}' | '\u{64B}'..='\u{655}') {
                    out.push(part);
                    room -= 1;
                }
            });
        }
    }
}

fn nth_letter(c: char, first: char) -> Option<char> {
    ('A'..='Z').nth(c as usize - first as usize)
}

fn is_disguise(c: char) -> bool {
    is_invisible(c) || matches!(c, 'Ａ'..='ｚ' | 'Ⓐ'..='ⓩ' | '\u{1D400}'..='\u{1D7FF}' | '🄰'..='🇿')
}
