use std::ops::Range;
use std::sync::Arc;

use stockade_guard::detect::{DataType, Detector, Exception, NameFinder, Pattern, Settings};

use crate::{detector, mark};

#[test]
fn only_the_chosen_types_are_found() {
    let text = "a@b.io postgres://app:canary@db.test/x 4111111111111111";
    let marked = |types| mark(&detector(types), text, None, "");
    assert_eq!(marked(&[]), text);
    assert_eq!(marked(&["email"]), text.replace("a@b.io", "«email:a@b.io»"));
    assert_eq!(marked(&["secrets", "phone"]), text.replace("canary", "«credential:canary»"));
    assert!(DataType::select(["emial"]).unwrap_err().to_string().contains("email"));
    assert_eq!(DataType::CreditCard.label(), "CREDIT_CARD");
}

#[test]
fn users_add_patterns_and_exceptions() {
    let detector = Detector::new(Settings {
        types: vec![DataType::Email],
        patterns: vec![
            Pattern::new("badge", r"badge (?<value>EMP-\d+)").unwrap(),
            Pattern::new("api_key", r"acme_\w+").unwrap(),
            Pattern::new("half", r"(?-u)\xA9").unwrap(),
        ],
        exceptions: [r".*@ours\.test", "EMP-0"].map(|regex| Exception::new(regex).unwrap()).into(),
        names: None,
    });
    assert_eq!(
        mark(
            &detector,
            "badge EMP-0, badge EMP-07, acme_1, é, a@ours.test, a@ours.test.io",
            None,
            ""
        ),
        "badge EMP-0, badge «badge:EMP-07», «api_key:acme_1», «half:é», a@ours.test, «email:a@ours.test.io»"
    );
    for (name, regex) in
        [("Badge", "x"), ("", "x"), ("badge", "("), ("badge", "x*"), ("badge", r"\w{999}{999}")]
    {
        assert!(Pattern::new(name, regex).is_err(), "{name} {regex}");
    }
    assert!(Exception::new("a)|(b").is_err());
}

#[test]
fn bytes_that_are_not_utf8_hide_nothing() {
    struct Scripted;
    impl NameFinder for Scripted {
        fn names(&self, text: &str) -> Vec<Range<usize>> {
            text.match_indices("Ada").map(|(at, name)| at..at + name.len()).collect()
        }
    }
    let types = DataType::built_in().collect();
    let detector =
        Detector::new(Settings { types, names: Some(Arc::new(Scripted)), ..Settings::default() });
    let bytes = b"\xFF\xFEa@b.io\x80 Ada \xC3\0PASSWORD=c4n\xE9ry\0";
    let found: Vec<_> =
        detector.find_bytes(bytes, None).iter().map(|span| &bytes[span.range()]).collect();
    assert_eq!(found, [&b"a@b.io"[..], b"Ada", b"c4n\xE9ry"]);
}
