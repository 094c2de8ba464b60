//! Characters that a model reads and a person does not see.
//!
//! Those with a job to do are spared: in emoji and flags, in scripts that need joiners or
//! direction marks, and a byte-order mark at the start.

use std::ops::Range;

const BLACK_FLAG: char = '\u{1F3F4}';
/// The only flags that are spelled in tag characters and that fonts draw.
const TAGGED_FLAGS: [&str; 3] = ["gbeng", "gbsct", "gbwls"];
const CANCEL_TAG: char = '\u{E007F}';
const TAG_BYTES: usize = CANCEL_TAG.len_utf8();
/// An emoji takes a selector and a joiner, and right-to-left text a mark or two. More is a code.
const MAX_SPARED_RUN: usize = 3;

/// The byte ranges of the runs of invisible characters in `text`.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if text.is_ascii() {
        return found;
    }
    let right_to_left = text.chars().any(is_right_to_left);
    let mut at = 0;
    while let Some(offset) = text[at..].find(is_invisible) {
        let mut start = at + offset;
        at = text[start..].find(|c| !is_invisible(c)).map_or(text.len(), |length| start + length);
        let before = text[..start].chars().next_back();
        start += match before {
            None if text.starts_with('\u{FEFF}') => '\u{FEFF}'.len_utf8(),
            Some(BLACK_FLAG) => flag_length(&text[start..at]),
            _ => 0,
        };
        let around = Around { before, after: text[at..].chars().next(), right_to_left };
        if start < at && !around.needs(&text[start..at]) {
            found.push(start..at);
        }
    }
    found
}

/// Unicode's default-ignorable code points, and the annotation controls.
pub(super) fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}'
        | '\u{180B}'..='\u{180F}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}'
        | '\u{2060}'..='\u{206F}' | '\u{3164}' | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}'
        | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}' | '\u{1D173}'..='\u{1D17A}'
        | '\u{E0000}'..='\u{E0FFF}')
}

/// The letter that a tag character, or a variation selector used as a byte, stands for.
pub(super) fn smuggled(c: char) -> Option<char> {
    let code = match c {
        '\u{E0020}'..='\u{E007E}' => u32::from(c) - 0xE0000,
        '\u{E0110}'..='\u{E016E}' => u32::from(c) - 0xE0100 + 16,
        _ => return None,
    };
    char::from_u32(code)
}

fn flag_length(run: &str) -> usize {
    let spells = |flag: &&str| {
        let mut tags = run.chars();
        flag.chars().all(|letter| tags.next().map(u32::from) == Some(0xE0000 + u32::from(letter)))
            && tags.next() == Some(CANCEL_TAG)
    };
    TAGGED_FLAGS.into_iter().find(spells).map_or(0, |flag| (flag.len() + 1) * TAG_BYTES)
}

/// What surrounds a run of invisible characters.
struct Around {
    before: Option<char>,
    after: Option<char>,
    right_to_left: bool,
}

impl Around {
    fn needs(&self, run: &str) -> bool {
        run.chars().nth(MAX_SPARED_RUN).is_none()
            && run.chars().enumerate().all(|(position, c)| self.needs_one(c, position == 0))
    }

    fn needs_one(&self, c: char, first: bool) -> bool {
        let before = |test: fn(char) -> bool| self.before.is_some_and(test);
        let after = |test: fn(char) -> bool| self.after.is_some_and(test);
        match c {
            '\u{200C}' => before(joins),
            '\u{200D}' => before(joins) || before(is_pictograph) && after(is_pictograph),
            '\u{FE0E}' | '\u{FE0F}' => first && (before(is_pictograph) || after(is_keycap)),
            '\u{FE00}'..='\u{FE0D}' => first && (before(is_ideograph) || before(is_pictograph)),
            '\u{E0100}'..='\u{E01EF}' => first && before(is_ideograph),
            '\u{180B}'..='\u{180F}' | '\u{34F}' => first && before(joins),
            // Thai, Lao, Myanmar and Khmer have no spaces, and mark word breaks with this.
            '\u{200B}' => first && before(|c| joins(c) && c >= '\u{E00}'),
            '\u{AD}' => first && before(char::is_alphabetic) && after(char::is_alphabetic),
            // Marks, embeddings and isolates, but not the overrides, which reverse what is shown.
            '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202C}' => self.right_to_left,
            '\u{2066}'..='\u{2069}' => self.right_to_left,
            _ => false,
        }
    }
}

fn is_keycap(c: char) -> bool {
    c == '\u{20E3}'
}

fn is_right_to_left(c: char) -> bool {
    matches!(c, '\u{590}'..='\u{8FF}' | '\u{FB1D}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}')
        && !is_invisible(c)
}

/// Hebrew, Arabic, the scripts of South and South-East Asia, and Mongolian.
fn joins(c: char) -> bool {
    is_right_to_left(c) || matches!(c, '\u{900}'..='\u{109F}' | '\u{1780}'..='\u{18AF}')
}

fn is_pictograph(c: char) -> bool {
    matches!(c,
        '©' | '®' | '‼' | '⁉' | '\u{2100}'..='\u{2BFF}' | '〰' | '〽' | '㊗' | '㊙'
        | '\u{1F000}'..='\u{1FAFF}')
}

fn is_ideograph(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{3FFFF}')
}
