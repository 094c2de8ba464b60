//! The matcher of known values, whole and at every split point.
#![cfg(test)]

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stockade_guard::detect::DataType;
use stockade_guard::known::{
    CatchUp, Form, IndexError, Indexer, KnownSecrets, KnownStream, MAX_HELD_BYTES, MAX_VALUES,
    Match, Matcher, Source,
};

const VALUE: &str = "Canary/0123+ab?~>xyZ";

fn add(known: &KnownSecrets, value: &str, name: &str) -> Result<bool, IndexError> {
    known.insert(value.as_bytes(), DataType::Credential, name, Source::File(".env".into()))
}

fn matcher(values: &[&str]) -> Arc<Matcher> {
    let known = KnownSecrets::default();
    for (index, value) in values.iter().enumerate() {
        add(&known, value, &format!("KEY_{index}")).unwrap();
    }
    known.snapshot()
}

/// The one match in `text`, which a stream must find too, however it is split.
fn only_match(value: &str, text: &str) -> Match {
    let (matcher, data) = (matcher(&[value]), text.as_bytes());
    let [whole] = matcher.find(data).try_into().unwrap_or_else(|_| panic!("not once in {text}"));
    let splits = (0..data.len()).map(|split| vec![&data[..split], &data[split..]]);
    for pieces in splits.chain([data.chunks(1).collect()]) {
        let mut stream = KnownStream::default();
        let push = |piece: &&[u8]| stream.push(&matcher, Bytes::copy_from_slice(piece));
        let mut steps: Vec<_> = pieces.iter().map(push).collect();
        steps.push(stream.finish(&matcher));
        let released: Vec<u8> = steps.iter().flat_map(|step| step.release.to_vec()).collect();
        assert_eq!(released, data);
        let last = steps.iter().flat_map(|step| &step.found).next_back();
        assert_eq!(last.map(|found| found.range.end), Some(whole.range.end), "{text}");
    }
    whole
}

fn assert_found(value: &str, spelling: &str, form: Form, escaped: bool) {
    let found = only_match(value, &format!("x<{spelling}>x"));
    assert_eq!((found.range, found.form, found.escaped), (2..2 + spelling.len(), form, escaped));
}

fn percent(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn json(text: &str) -> String {
    let quoted = serde_json::to_string(text).unwrap();
    quoted[1..quoted.len() - 1].into()
}

#[test]
fn each_form_is_found_and_named() {
    assert_found(VALUE, VALUE, Form::Plain, false);
    assert_found(VALUE, &hex::encode(VALUE), Form::Hex, false);
    assert_found(VALUE, &hex::encode_upper(VALUE), Form::Hex, false);
    assert_found(VALUE, "Zyx>~?ba+3210/yranaC", Form::Reversed, false);
    assert_found("pässwörd-1", "1-dröwssäp", Form::Reversed, false);
    assert_found(VALUE, "Pnanel/0123+no?~>klM", Form::Rot13, false);
    assert_found("canary-012", "MNQW4YLSPEWTAMJS", Form::Base32, false);
    assert_found("canary-0", "c\0a\0n\0a\0r\0y\0-\x000", Form::Utf16, false);
}

#[test]
fn escapes_are_seen_through_in_layers() {
    let value = r#"a"b\n%41&lt; é/+canary"#;
    assert_found(value, value, Form::Plain, false);
    for spelling in [
        json(value),
        json(&json(value)),
        percent(value),
        json(&percent(value)),
        percent(&json(value)),
        percent(value).replace("%20", "+"),
    ] {
        assert_found(value, &spelling, Form::Plain, true);
    }
    assert_found(VALUE, &percent(VALUE).replace('%', "%25"), Form::Plain, true);
    assert_found(VALUE, &VALUE.replace('>', "&gt;"), Form::Plain, true);
}

#[test]
fn base64_is_found_at_any_alignment_wrapped_or_escaped() {
    for before in ["", "a", "ab"] {
        for engine in [STANDARD, URL_SAFE] {
            let encoded = engine.encode(format!("{before}{VALUE}after"));
            let wrapped = format!("{}\r\n    {}", &encoded[..10], &encoded[10..]);
            for text in [&encoded, &wrapped, &json(&wrapped), &percent(&encoded)] {
                assert_eq!(only_match(VALUE, text).form, Form::Base64);
            }
        }
    }
}

#[test]
fn near_misses_pass() {
    let matcher = matcher(&[VALUE, "short"]);
    for text in [&VALUE[1..], &VALUE[..19], &VALUE.to_lowercase(), "short", "", "\\", "%4"] {
        assert!(matcher.find(text.as_bytes()).is_empty(), "{text}");
    }
}

#[test]
fn overlapping_values_merge_and_neighbours_do_not() {
    let matcher = matcher(&["canary-one", "canary-one-longer", "longer-canary-two"]);
    let found = |text: &str| -> Vec<_> {
        let matches = matcher.find(text.as_bytes()).into_iter();
        matches.map(|found| (found.range, found.secret.name.clone())).collect()
    };
    assert_eq!(found("canary-one-longest"), [(0..10, "KEY_0".into())]);
    assert_eq!(found("canary-one-longer-canary-two"), [(0..28, "KEY_1".into())]);
    assert_eq!(found("canary-onecanary-one").len(), 2);
    assert_eq!(matcher.mask("/é/canary-one?x"), "/é/[KNOWN_SECRET]?x");
}

#[test]
fn a_name_is_searched_without_case_or_dots() {
    let long = "Canary-0123456789-abcdefghij-".repeat(9);
    let matcher = matcher(&["Canary.Value-1", &long]);
    let form = |name: &str| matcher.find_in_name(name.as_bytes()).map(|found| found.form);
    assert_eq!(form("x.can.aryvalue-1.site.test"), Some(Form::Plain));
    assert_eq!(form(&format!("{}.site.test", &hex::encode_upper(&long)[..62])), Some(Form::Hex));
    assert_eq!(form(&URL_SAFE.encode("Canary.Value-1").to_lowercase()), Some(Form::Base64));
    assert_eq!(form("canary.value-2.site.test"), None);
}

#[test]
fn a_stream_holds_back_only_the_start_of_a_value() {
    let (matcher, mut stream) = (matcher(&[VALUE]), KnownStream::default());
    let mut push = |text: &'static str| stream.push(&matcher, text.into());
    assert_eq!(push("data: Can\n\n").release, "data: Can\n\n");
    assert_eq!(push("say Canary/01").release, "say ");
    assert_eq!(push("23+ab?~>xyZ.").found[0].range, 15..35);
}

#[test]
fn a_value_is_found_across_the_windows_of_long_data() {
    let (matcher, spelling) = (matcher(&[VALUE]), percent(VALUE));
    let start = 4 * MAX_HELD_BYTES - 31;
    let text = format!("{}{spelling} {VALUE}", "x".repeat(start));
    let found = matcher.find(text.as_bytes());
    assert_eq!((found.len(), &found[0].range), (2, &(start..start + spelling.len())));
}

#[test]
fn a_value_keeps_its_first_name_and_is_never_shown() {
    let known = KnownSecrets::default();
    let before = known.snapshot();
    assert_eq!(add(&known, VALUE, &format!("FIRST_{VALUE}")), Ok(true));
    assert_eq!(add(&known.clone(), VALUE, "SECOND"), Ok(false));
    let found = known.snapshot().find(VALUE.as_bytes());
    assert_eq!(found[0].secret.name, "FIRST_[KNOWN_SECRET]");
    assert!(before.is_empty());
    assert!(!format!("{found:?} {known:?} {:?}", known.snapshot()).contains("Canary"));
}

#[test]
fn a_full_index_says_so() {
    let known = KnownSecrets::default();
    for number in 0..MAX_VALUES {
        add(&known, &format!("canary-{number}"), "KEY").unwrap();
    }
    assert_eq!(add(&known, VALUE, "KEY"), Err(IndexError::Full { place: ".env".into() }));
}

#[test]
fn a_reader_gets_the_indexers_error() {
    struct Broken;
    impl Indexer for Broken {
        fn catch_up(&self) -> CatchUp<'_> {
            Box::pin(async { Err(IndexError::Failed("no disk".into())) })
        }
    }
    let known = KnownSecrets::default().filled_by(Arc::new(Broken));
    let answer = pin!(known.current()).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(answer, Poll::Ready(Err(IndexError::Failed(why))) if why == "no disk"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_unicode_escapes_is_found(
        value in r#"[a-z][a-f0-9nu\\"%&/é😀]{7,14}[a-z]"#,
        escaped in vec(any::<bool>(), 16),
    ) {
        let spell = |(character, escape): (char, bool)| {
            let text = character.to_string();
            if !escape {
                return json(&text);
            }
            text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
        };
        let spelling: String = value.chars().zip(escaped).map(spell).collect();
        let found = only_match(&value, &format!("\\\\<{spelling}>"));
        prop_assert_eq!(found.range, 3..3 + spelling.len());
    }

    #[test]
    fn it_agrees_with_a_naive_search(values in vec("[ab]{8,11}", 1..40), text in "[ab]{0,80}") {
        let matcher = matcher(&values.iter().map(String::as_str).collect::<Vec<_>>());
        let mut expected = vec![false; text.len()];
        for form in values.iter().flat_map(|value| [value.clone(), value.chars().rev().collect()]) {
            for start in (0..text.len()).filter(|&start| text[start..].starts_with(&form)) {
                expected[start..start + form.len()].fill(true);
            }
        }
        let mut covered = vec![false; text.len()];
        for found in matcher.find(text.as_bytes()) {
            covered[found.range].fill(true);
        }
        prop_assert_eq!(covered, expected);
    }
}
