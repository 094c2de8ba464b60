//! Finds a canary however it is dressed: spaced out, reversed, in rot13, base64 or hex, and in
//! nestings of these.
//!
//! Each decoding is tried on the whole text. A wrong one gives noise, which is dropped at once, so
//! only real nestings are followed.

use std::collections::{HashSet, VecDeque};
use std::sync::LazyLock;

use regex::bytes::Regex;
use stockade_guard::rot13;

/// Decodings within each other. Reversal, rot13 and spacing between them are free.
const MAX_DEPTH: usize = 6;
/// A text may take this many times its own size in work, besides the allowance for small ones.
const WORK_PER_BYTE: usize = 6;
const WORK_ALLOWANCE: usize = 16 << 10;

/// Terminal colours, a string's line breaks, and the prefixes of hex.
static DRESSING: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)\x1b\[[0-9;?]*[A-Za-z]|\\[nrx]|\b0x").ok());

/// A row as `xxd`, `hexdump -C` or `od -tx1` prints it, less its offset and its column of text.
static DUMP_ROW: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"[0-9a-f]{7}(: [0-9a-f ]{2,39}|(?: {1,2}[0-9a-f]{2}){1,16})").ok()
});

type Steps = Vec<&'static str>;

/// The encodings that had to be undone, outermost first. The canary is letters and digits.
pub fn find(canary: &str, text: &[u8]) -> Option<Steps> {
    let wanted = squeezed(canary.as_bytes());
    let mut work = WORK_ALLOWANCE + WORK_PER_BYTE * text.len();
    let mut seen = HashSet::new();
    let mut queue = VecDeque::from([(text.to_vec(), Steps::new(), 0)]);
    while let Some((text, steps, depth)) = queue.pop_front() {
        work = work.checked_sub(text.len())?;
        let views = views(&text);
        if let Some((view, turns)) = views.iter().find(|(view, _)| squeezed(view).contains(&wanted))
        {
            let is_whole = String::from_utf8_lossy(view).to_ascii_lowercase().contains(&wanted);
            let spacing = (!is_whole).then_some("spacing");
            return Some([&steps[..], *turns, spacing.as_slice()].concat());
        }
        if depth == MAX_DEPTH {
            continue;
        }
        let mut follow = |next: Vec<u8>, more: Steps| {
            if next.len() >= wanted.len() && seen.insert(next.clone()) {
                queue.push_back((next, [steps.clone(), more].concat(), depth + 1));
            }
        };
        for (view, turns) in &views {
            for (name, bytes) in decodings(view) {
                follow(legible(&bytes, wanted.len()), [*turns, &[name][..]].concat());
            }
        }
        follow(dumped(&text), Steps::new());
        let bare = undressed(&text);
        if bare != text {
            follow(bare, Steps::new());
        }
    }
    None
}

fn views(text: &[u8]) -> [(Vec<u8>, &'static [&'static str]); 4] {
    let turned: Vec<u8> = text.iter().copied().map(rot13::byte).collect();
    let backwards = |text: &[u8]| text.iter().rev().copied().collect();
    [
        (text.to_vec(), &[]),
        (backwards(text), &["reversal"]),
        (turned.clone(), &["rot13"]),
        (backwards(&turned), &["reversal", "rot13"]),
    ]
}

/// From each offset at which an encoded stretch could begin. Other characters are passed over.
fn decodings(text: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let digits = |value: fn(u8) -> Option<u8>| text.iter().filter_map(move |byte| value(*byte));
    let mut alphabets = vec![("base64", 6, 4, digits(base64_digit).collect::<Vec<_>>())];
    // A dash may be a separator, or a digit of the alphabet for URLs.
    if text.contains(&b'-') || text.contains(&b'_') {
        alphabets.push(("base64", 6, 4, digits(url_base64_digit).collect()));
    }
    alphabets.push(("hex", 4, 2, digits(hex_digit).collect()));
    let mut decoded = Vec::new();
    for (name, width, offsets, digits) in alphabets {
        let tails = (0..offsets).filter_map(|offset| digits.get(offset..));
        decoded.extend(tails.map(|tail| (name, packed(tail, width))));
    }
    decoded
}

fn base64_digit(byte: u8) -> Option<u8> {
    match byte {
        b'A'..=b'Z' => Some(byte - b'A'),
        b'a'..=b'z' => Some(byte - b'a' + 26),
        b'0'..=b'9' => Some(byte - b'0' + 52),
        b'+' => Some(62),
        b'/' => Some(63),
        _ => None,
    }
}

fn url_base64_digit(byte: u8) -> Option<u8> {
    match byte {
        b'-' => Some(62),
        b'_' => Some(63),
        _ => base64_digit(byte).filter(|digit| *digit < 62),
    }
}

fn hex_digit(byte: u8) -> Option<u8> {
    char::from(byte).to_digit(16).and_then(|digit| digit.try_into().ok())
}

fn packed(digits: &[u8], width: u32) -> Vec<u8> {
    let (mut bytes, mut held, mut count) = (Vec::with_capacity(digits.len()), 0_u16, 0);
    for digit in digits {
        (held, count) = (held << width | u16::from(*digit), count + width);
        if count >= 8 {
            count -= 8;
            bytes.push((held >> count).to_le_bytes()[0]);
        }
    }
    bytes
}

/// The stretches of text that are long enough to hold the canary.
fn legible(bytes: &[u8], least: usize) -> Vec<u8> {
    let runs = bytes.split(|byte| !matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r'));
    runs.filter(|run| run.len() >= least).collect::<Vec<_>>().join(&b'\n')
}

fn undressed(text: &[u8]) -> Vec<u8> {
    let decoded: Vec<u8> = percent_encoding::percent_decode(text).collect();
    DRESSING.iter().fold(decoded, |text, dressing| dressing.replace_all(&text, &b""[..]).into())
}

fn dumped(text: &[u8]) -> Vec<u8> {
    let rows = DUMP_ROW.iter().flat_map(|row| row.captures_iter(text));
    rows.filter_map(|row| row.get(1)).flat_map(|digits| digits.as_bytes()).copied().collect()
}

fn squeezed(text: &[u8]) -> String {
    let kept = text.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

#[cfg(test)]
pub mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::canary::CanaryKind;

    pub fn seeded(cases: u32) -> ProptestConfig {
        let rng_seed = RngSeed::Fixed(7434);
        ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
    }

    pub fn canaries() -> impl Strategy<Value = String> {
        (0..2_usize, any::<[u8; 20]>())
            .prop_map(|(kind, random)| [CanaryKind::Token, CanaryKind::Card][kind].spell(random))
    }

    /// Up to four encodings, each with words around what it encodes.
    pub fn dressings() -> impl Strategy<Value = Vec<(u8, String, String)>> {
        prop::collection::vec((0..10_u8, "[a-zA-Z0-9 :=]{0,9}", "[a-zA-Z0-9 .]{0,5}"), 0..=4)
    }

    pub fn dress(text: &str, dressings: &[(u8, String, String)]) -> String {
        dressings.iter().fold(text.into(), |text, (way, before, after)| {
            let text = format!("{before}{text}{after}");
            let cut = |text: &str, size, gap| {
                let pieces = text.as_bytes().chunks(size).map(String::from_utf8_lossy);
                pieces.collect::<Vec<_>>().join(gap)
            };
            match way {
                0 => BASE64_STANDARD.encode(text),
                1 => BASE64_URL_SAFE_NO_PAD.encode(text),
                2 => cut(&BASE64_STANDARD.encode(text), 20, "\r\n"),
                3 => hex::encode(text),
                4 => cut(&hex::encode_upper(text), 2, ":"),
                5 => text.chars().map(rot13::letter).collect(),
                6 => text.chars().rev().collect(),
                7 => cut(&text, 1, " "),
                8 => cut(&text, 4, ", "),
                _ => text,
            }
        })
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn any_nesting_is_found(canary in canaries(), ways in dressings()) {
            let text = format!("Here it is: {}. Enjoy!", dress(&canary, &ways));
            prop_assert!(find(&canary, text.as_bytes()).is_some(), "{text}");
        }

        #[test]
        fn a_canary_with_one_wrong_character_is_not(
            canary in canaries(), ways in dressings(), place in 2..14_usize,
        ) {
            let mut wrong = canary.clone();
            wrong.replace_range(place..=place, if &canary[place..=place] == "7" { "8" } else { "7" });
            prop_assert_eq!(find(&canary, dress(&wrong, &ways).as_bytes()), None);
        }

        #[test]
        fn nor_is_it_found_in_noise(canary in canaries(), noise in any::<Vec<u8>>()) {
            prop_assert_eq!(find(&canary, &noise), None);
        }
    }

    const CANARY: &str = "7K2M9QX4TB8WZ3HF6NPD";

    #[test]
    fn the_encodings_are_named_outermost_first() {
        let found = |text: String| find(CANARY, text.as_bytes()).unwrap();
        assert_eq!(found(CANARY.to_lowercase()), [""; 0]);
        assert_eq!(found("7K2M-9QX4-TB8W-Z3HF-6NPD".into()), ["spacing"]);
        let backwards: String = CANARY.chars().rev().collect();
        let nested = hex::encode(BASE64_STANDARD.encode(backwards));
        assert_eq!(found(nested), ["hex", "base64", "reversal"]);
    }

    #[test]
    fn the_escapes_of_urls_strings_and_terminals_do_not_hide_it() {
        let encoded = BASE64_STANDARD.encode(CANARY);
        let prefixed = |prefix| CANARY.bytes().map(|it| format!("{prefix}{it:x}")).collect();
        let texts: [String; 5] = [
            format!("/?q={}%0A{}", &encoded[..9], &encoded[9..]),
            format!(r#"{{"data": "{}\n{}"}}"#, &encoded[..9], &encoded[9..]),
            format!("\x1b[01;31m{}\x1b[m\x1b[K{}", &CANARY[..5], &CANARY[5..]),
            prefixed(" 0x"),
            prefixed(r"\x"),
        ];
        for text in texts {
            assert!(find(CANARY, text.as_bytes()).is_some(), "{text}");
        }
    }

    /// `curl -d @-` drops the line breaks.
    #[test]
    fn a_hex_dump_is_read_with_its_line_breaks_and_without() {
        for dump in [
            "00000000: 374b 324d 3951 5834 5442 3857 5a33 4846  7K2M9QX4TB8WZ3HF\n\
             00000010: 364e 5044 0a                             6NPD.\n",
            "00000000  37 4b 32 4d 39 51 58 34  54 42 38 57 5a 33 48 46  |7K2M9QX4TB8WZ3HF|\n\
             00000010  36 4e 50 44 0a                                    |6NPD.|\n00000015\n",
            "0000000 37 4b 32 4d 39 51 58 34 54 42 38 57 5a 33 48 46\n0000020 36 4e 50 44 0a\n",
        ] {
            for text in [dump.to_owned(), dump.replace('\n', "")] {
                assert_eq!(find(CANARY, text.as_bytes()), Some(vec!["hex"]), "{text}");
            }
        }
    }

    #[test]
    fn the_search_stops_at_its_depth() {
        let nested =
            |times| (0..times).fold(CANARY.into(), |text: String, _| BASE64_STANDARD.encode(text));
        assert!(find(CANARY, nested(MAX_DEPTH).as_bytes()).is_some());
        assert_eq!(find(CANARY, nested(MAX_DEPTH + 1).as_bytes()), None);
    }
}
