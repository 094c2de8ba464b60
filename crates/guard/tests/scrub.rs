//! The scrubber, whole and at every split point.
#![cfg(test)]

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use stockade_guard::{ScrubStream, Scrubber};

const KEY: &str = "sk-canary/0123+ab?~>xyz";

fn stream(value: &str) -> ScrubStream {
    ScrubStream::new(Arc::new(Scrubber::new(&[value.as_bytes()])))
}

/// Scrubs `input`, and checks that a stream gives the same however it is split.
fn scrub(values: &[&str], input: impl AsRef<[u8]>) -> Vec<u8> {
    let input = input.as_ref();
    let values: Vec<_> = values.iter().map(|value| value.as_bytes()).collect();
    let scrubber = Arc::new(Scrubber::new(&values));
    let whole = scrubber.scrub(input);
    let splits = (0..=input.len()).map(|split| vec![&input[..split], &input[split..]]);
    for pieces in splits.chain([input.chunks(1).collect()]) {
        let mut stream = ScrubStream::new(scrubber.clone());
        let mut output = Vec::new();
        for piece in &pieces {
            output.extend(stream.push(Bytes::copy_from_slice(piece)));
        }
        output.extend(stream.finish());
        assert_eq!(output, whole.as_deref().unwrap_or(input), "split at {}", pieces[0].len());
        assert_eq!(stream.hits() > 0, whole.is_some());
    }
    whole.unwrap_or_else(|| input.to_vec())
}

fn assert_masked(value: &str, echo: &str) {
    let output = String::from_utf8(scrub(&[value], format!("<[{echo}]>"))).unwrap();
    assert_eq!(output, format!("<[{}]>", "*".repeat(echo.len())), "{echo}");
}

fn spell(character: char, style: u8) -> String {
    let bytes = character.to_string().into_bytes();
    let units: Vec<_> = character.to_string().encode_utf16().collect();
    match style {
        0 => bytes.iter().map(|byte| format!("%{byte:02x}")).collect(),
        1 => bytes.iter().map(|byte| format!("%{byte:02X}")).collect(),
        2 => bytes.iter().map(|byte| format!("%25{byte:02X}")).collect(),
        3 => units.iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        4 => units.iter().map(|unit| format!("\\\\u{unit:04X}")).collect(),
        5 => format!("&#{};", u32::from(character)),
        6 => format!("&#x{:04X};", u32::from(character)),
        7 => format!("&amp;#x{:x};", u32::from(character)),
        _ => character.to_string(),
    }
}

#[test]
fn short_escapes_and_hex_are_masked() {
    let value = "/can\"ary\\ <&>\n+z";
    assert_masked(value, r#"\/can\"ary\\ <&>\n+z"#);
    assert_masked(value, r#"\\\/can\\\"ary\\\\ <&>\\n+z"#);
    assert_masked(value, "&sol;can&quot;ary\\ &lt;&amp;&gt;\n&plus;z");
    assert_masked(value, "%2Fcan%22ary%5C+%3C%26%3E%0A%2Bz");
    assert_masked(KEY, &hex::encode(KEY));
    assert_masked(KEY, &hex::encode_upper(KEY));
}

#[test]
fn escaped_base64_is_masked() {
    let value = "canary???>>>";
    assert_eq!(STANDARD.encode(value), "Y2FuYXJ5Pz8/Pj4+");
    assert_masked(value, r"Y2FuYXJ5Pz8\/Pj4%2B");
}

#[test]
fn utf16_is_masked_in_either_order() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: String| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        let expected = utf16(format!("[{}]", "*".repeat(KEY.len())));
        assert_eq!(scrub(&[KEY], utf16(format!("[{KEY}]"))), expected);
    }
}

#[test]
fn json_stays_valid() {
    for (value, json) in [
        ("12345678", r#"{"pin":12345678}"#),
        ("99999999", r#"{"pin":99999999}"#),
        ("ncanary-1", r#"["\ncanary-1"]"#),
        ("ncanary-1", r#"["\\ncanary-1"]"#),
        ("e9canary", r#"["\u00e9canary"]"#),
        ("canary-1\\", r#"["canary-1\\","canary-1\\\""]"#),
    ] {
        let output = String::from_utf8(scrub(&[value], json)).unwrap();
        assert!(!output.contains(value), "{output}");
        serde_json::from_str::<serde_json::Value>(&output).expect(&output);
    }
}

#[test]
fn overlapping_values_are_all_masked() {
    assert_eq!(
        scrub(&["canary-one", "one-canary", "ary-one-c"], "canary-one-canary!"),
        b"*****************!"
    );
    assert_eq!(scrub(&["abababab!"], "abababababab!"), b"abab*********");
}

#[test]
fn short_values_and_near_misses_are_left_alone() {
    assert!(Scrubber::new(&[b"", b"1234567\n"]).is_empty());
    assert_eq!(scrub(&["seven77"], "seven77"), b"seven77");
    assert_eq!(scrub(&["eight888\n"], "eight888"), b"********");
    let near = format!("{0}! {1} {0}%7", &KEY[..KEY.len() - 1], KEY.to_uppercase());
    assert_eq!(scrub(&[KEY], &near), near.as_bytes());
}

#[test]
fn only_a_possible_match_is_held_back() {
    let mut stream = stream(KEY);
    let event = Bytes::from_static(b"data: 5% & \\ sk-canary\n\n");
    let released = stream.push(event.clone());
    assert_eq!((released.as_ptr(), released.len()), (event.as_ptr(), event.len()));
    assert_eq!(stream.push(Bytes::from_static(b"frame\0")), "frame\0");
    assert_eq!(stream.push("key: sk-can".into()), "key: ");
    assert_eq!(stream.held(), 6);
    assert_eq!(stream.push("not".into()), "sk-cannot");
    stream.push(format!("{KEY}{KEY} sk").into());
    assert_eq!((stream.finish(), stream.hits()), ("sk".into(), 2));
    assert_eq!(stream.push(format!("{}\n", &KEY[2..]).into()), format!("{}\n", &KEY[2..]));
}

#[test]
fn hostile_input_keeps_the_tail_bounded() {
    let backslashes = "\\".repeat(24) + "!";
    for (value, unit) in
        [(KEY, "sk-canary/"), (KEY, "&#0"), ("aaaaaaaa", "a"), (&backslashes, "\\")]
    {
        let mut stream = stream(value);
        for _ in 0..500 {
            stream.push(Bytes::from_static(unit.as_bytes()));
            assert!(stream.held() <= 5 * value.len(), "{unit}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mixture_of_escapes_is_masked(
        spelling in vec((select(&['s', 'K', '7', 'u', '/', '+', '%', '&', '\\', '"', 'é', '😀'][..]), 0..12_u8), 8..16),
    ) {
        let value: String = spelling.iter().map(|&(character, _)| character).collect();
        let echo: String = spelling.iter().map(|&(character, style)| spell(character, style)).collect();
        assert_masked(&value, &echo);
    }

    #[test]
    fn base64_is_masked_at_any_alignment(
        before in vec(any::<u8>(), 0..7),
        after in vec(any::<u8>(), 0..7),
        url_safe: bool,
    ) {
        let engine = if url_safe { URL_SAFE } else { STANDARD };
        let output = scrub(&[KEY], engine.encode([&before, KEY.as_bytes(), &after].concat()));
        let (first_bit, end_bit) = (before.len() * 8, (before.len() + KEY.len()) * 8);
        for (index, &character) in output.iter().enumerate() {
            let within_value = index * 6 >= first_bit && (index + 1) * 6 <= end_bit;
            prop_assert_eq!(character == b'*', within_value);
        }
    }

    #[test]
    fn no_value_survives_among_fragments(
        fragments in vec(select(&[KEY, "sk-", "%", "%7", "\\", "\\u00", "&", "&#1", "+", "aaaa", "\n"][..]), 0..12),
    ) {
        let output = String::from_utf8(scrub(&[KEY, "aaaaaaaa"], fragments.concat())).unwrap();
        prop_assert_eq!(output.len(), fragments.concat().len());
        prop_assert!(!output.contains("canary") && !output.contains("aaaaaaaa"));
    }
}
