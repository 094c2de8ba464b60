//! Street addresses in running text, found from their house number.
//!
//! One needs a word that means "street", a flat or a postcode. A bare `12 Oak Grove` is left alone.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::detect::text::{
    WordList, after_escape, before, byte, compile, is_word, run_end, run_start, starts_word,
};
use crate::detect::{DataType, Scan};

const MAX_PART_BYTES: usize = 120;
const MAX_STREET_WORDS: usize = 6;

/// `12 Baker Street`
static LAST_WORDS: WordList = WordList::new(
    "street st avenue ave road rd boulevard blvd lane ln drive dr court ct place pl terrace way square
     sq crescent circle highway hwy parkway pkwy plaza trail alley mews gardens close broadway",
);
/// `12 rue Cler`
static FRENCH_WORDS: WordList =
    WordList::new("rue avenue boulevard bd chemin impasse allée quai place route cours");
/// `Calle Mayor 12`
static FIRST_WORDS: WordList = WordList::new(
    "calle c avenida avda av paseo plaza camino carretera carrer ronda rambla glorieta pasaje callejón
     alameda cuesta via viale piazza corso vicolo rua travessa praça ul ulica",
);
/// `Hauptstraße 12`
const ENDINGS: [&str; 15] = [
    "straße", "strasse", "str", "weg", "platz", "gasse", "allee", "damm", "ufer", "straat", "laan",
    "gracht", "gatan", "vägen", "vej",
];
static PARTICLES: WordList = WordList::new("de del la las los le les du des di da do dos della");

const WORD: &str = r"[A-ZÀ-Þ][A-Za-zÀ-ž'’-]*";
const BREAK: &str = r"(?:,? *(?:\r?\n|\\n)[> ]*|, *| )";

/// A flat or a suite.
static UNIT: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = r"Apt|Apartment|Suite|Ste|Unit|Flat|Floor|Room|Piso|Puerta";
    compile(&format!(r"^\.?{BREAK}(?:(?:{kinds})\.? #?|#)[0-9]{{1,5}}[A-Z]?"), true)
});
/// A town with its postcode, in the orders of North America, Britain and the rest of Europe.
static TOWN: LazyLock<Regex> = LazyLock::new(|| {
    let town = format!(r"{WORD}(?:\.? {WORD}){{0,3}}");
    let forms = [
        format!(
            r"{town},? [A-Z]{{2}},? (?:[0-9]{{5}}(?:-[0-9]{{4}})?|[A-Z][0-9][A-Z] ?[0-9][A-Z][0-9])"
        ),
        format!(r"{town}{BREAK}[A-Z]{{1,2}}[0-9][0-9A-Z]? [0-9][A-Z]{{2}}"),
        format!(r"[0-9]{{4,5}}(?: [A-Z]{{2}})? {WORD}(?: {WORD})?"),
        format!(r"{town}, (?:{town} )?[0-9]{{5}}"),
    ];
    compile(&format!(r"^\.?{BREAK}(?:{})", forms.join("|")), true)
});

/// `at` is the first digit of a number that has a word beside it.
pub fn street(scan: &mut Scan, at: usize) {
    let text = scan.text;
    let digits = run_end(text, at, 6, |byte| byte.is_ascii_digit());
    let number = at..run_end(text, digits, 1, |byte| byte.is_ascii_alphabetic());
    if is_word(byte(text, number.end))
        || !starts_word(text, at)
        || b".:_$#".contains(&before(text, at, 1))
    {
        return;
    }
    if let Some(range) = number_first(text, &number).or_else(|| number_last(text, &number)) {
        scan.add(range, DataType::Address, "street");
    }
}

pub fn has_street_word(value: &[u8]) -> bool {
    let mut words = value.split(|byte| b" ,.".contains(byte));
    words.any(|word| {
        LAST_WORDS.has(word)
            || FRENCH_WORDS.has(word)
            || (word.len() > 3 && FIRST_WORDS.has(word))
            || has_ending(word)
    })
}

fn number_first(text: &[u8], number: &Range<usize>) -> Option<Range<usize>> {
    let has_comma = byte(text, number.end) == b',';
    let mut at = number.end + usize::from(has_comma);
    let (mut end, mut street_end, mut count, mut is_french) = (at, None, 0, false);
    while count < MAX_STREET_WORDS && byte(text, at) == b' ' {
        let word = &text[at + 1..run_end(text, at + 1, MAX_PART_BYTES, in_word)];
        at += 1 + word.len();
        let is_ordinal =
            matches!(word, [b'1'..=b'9', .., b's' | b'n' | b'r' | b't', b't' | b'd' | b'h']);
        if count == 0
            && !is_french
            && FRENCH_WORDS.has(word)
            && (has_comma || !LAST_WORDS.has(word) || word[0].is_ascii_lowercase())
        {
            is_french = true;
        } else if is_capitalised(word)
            || is_ordinal
            || (is_french && matches!(word, [b'd' | b'l', b'\'', _, ..]))
        {
            if street_end.is_some()
                && !LAST_WORDS.has(word)
                && !matches!(word, b"N" | b"S" | b"E" | b"W" | b"NW" | b"NE" | b"SW" | b"SE")
            {
                break;
            }
            (end, count) = (at, count + 1);
            if street_end.is_some() || ((count > 1 || word == b"Broadway") && LAST_WORDS.has(word))
            {
                street_end = Some(end);
            }
            // `N. Main` and `St. John`
            at += usize::from(word.len() <= 2 && street_end.is_none() && byte(text, at) == b'.');
            if matches!(word, b"Apt" | b"Suite" | b"Unit") {
                end -= word.len() + 1;
                break;
            }
        } else if !is_french || !PARTICLES.has(word) {
            break;
        }
    }
    if count == 0 || (has_comma && !is_french) {
        return None;
    }
    let is_certain = is_french || street_end.is_some();
    (is_certain || count > 1).then_some(())?;
    let whole = rest(text, end);
    (is_certain || whole > end).then_some(number.start..whole)
}

fn number_last(text: &[u8], number: &Range<usize>) -> Option<Range<usize>> {
    (before(text, number.start, 1) == b' ').then_some(())?;
    let mut at = number.start - 1;
    at -= usize::from(before(text, at, 1) == b',');
    let (mut start, mut is_certain) = (None, false);
    for count in 0..MAX_STREET_WORDS {
        let end = run_start(text, at, 1, |byte| byte == b'.' || byte == b'/');
        let first = after_escape(text, run_start(text, end, MAX_PART_BYTES, in_word)).min(end);
        let word = &text[first..end];
        if !is_capitalised(word) && (count == 0 || !PARTICLES.has(word)) {
            break;
        }
        let is_box = count == 0 && word == b"Box";
        if let Some(office) = ["PO ", "P.O. "]
            .iter()
            .find(|office| is_box && text[..first].ends_with(office.as_bytes()))
        {
            (start, is_certain) = (Some(first - office.len()), true);
            break;
        }
        if (count == 0 && has_ending(word))
            || (count > 0 && FIRST_WORDS.has(word) && (word.len() > 1 || end < at))
        {
            // `Berliner Straße`
            let is_bare = ENDINGS.iter().any(|ending| word.eq_ignore_ascii_case(ending.as_bytes()));
            let name = if is_bare {
                run_start(text, first.saturating_sub(1), MAX_PART_BYTES, in_word)
            } else {
                first
            };
            (start, is_certain) =
                (Some(name), is_capitalised(&text[name..end]) && (!is_bare || name + 1 < first));
            break;
        }
        if count == 0 && (is_box || word.ends_with(b"ring") || word.ends_with(b"-Ring")) {
            start = Some(first);
        }
        if before(text, first, 1) != b' ' {
            break;
        }
        at = first - 1;
    }
    let start = start.filter(|&start| byte(text, start) & 0xC0 != 0x80)?;
    // `5-7` and `24/85`
    let has_second =
        b"-/".contains(&byte(text, number.end)) && byte(text, number.end + 1).is_ascii_digit();
    let end = if has_second {
        run_end(text, number.end + 1, 4, |byte| byte.is_ascii_digit())
    } else {
        number.end
    };
    let whole = rest(text, end);
    (is_certain || whole > end).then_some(start..whole)
}

/// Takes in the flat and the town that follow the street.
fn rest(text: &[u8], street_end: usize) -> usize {
    [&UNIT, &TOWN].iter().fold(street_end, |end, part| {
        let found = part.find(&text[end..text.len().min(end + MAX_PART_BYTES)]);
        found.map(|found| end + found.end()).filter(|&end| !is_word(byte(text, end))).unwrap_or(end)
    })
}

/// ASCII, and the Latin letters that take two bytes.
fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-'".contains(&byte) || (0x80..=0xC5).contains(&byte)
}

fn is_capitalised(word: &[u8]) -> bool {
    matches!(word, [b'A'..=b'Z', ..] | [0xC3, 0x80..=0x9E, ..]) && word.len() < MAX_PART_BYTES
}

fn has_ending(word: &[u8]) -> bool {
    ENDINGS.iter().any(|ending| {
        let tail = word.len().checked_sub(ending.len()).map(|start| &word[start..]);
        // `CStr` and `substr` are not streets, but `Hauptstr` is.
        let is_short =
            *ending == "str" && word != b"Str" && (word.len() < 7 || !word.ends_with(b"str"));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(ending.as_bytes())) && !is_short
    })
}
