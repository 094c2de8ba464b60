use crate::{Random, detector};

/// Bits of everything that the rules look at.
const PIECES: &str = "password|TOKEN|api_key|auth|Bearer |curl -u |name|first_name|address|phone|ssn|user| is |value|\
    =|:|: |=>|,|;|\t| |  |\n|\r\n|\\n|\\|\\u|\"|'|\\\"|`|(|)|[|<|>|</|&|@|://|/|.|-|+|_|%|$|{|#|\
    1|12|555|0100|4111|0|2001:|::|db8|DE89|3704|10.0.|x|é|É|ß|\u{a0}|’|山|→|\u{1F600}|Ada|Mc|de|Street|straße|rue|Calle|Box|Apt|\
    sk-|eyJ|:AA|-us|AKIA|Zq8Xw3Lp0Rt7Yv2Bn5Km|-----|BEGIN |END |PRIVATE KEY|PuTTY-User-Key|Private-Lines: |a.io";

#[test]
fn any_mix_gives_sorted_disjoint_spans_on_whole_characters() {
    let (detector, mut random) = (detector(&["secrets", "pii"]), Random(6));
    let pieces: Vec<_> = PIECES.split('|').chain(["|"]).collect();
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let mut finds = 0;
    for _ in 0..rounds {
        // A few pieces at a time, so that they repeat and form rows.
        let few: Vec<_> =
            (0..3 + random.below(10)).map(|_| pieces[random.below(pieces.len())]).collect();
        let text: String = (0..random.below(40)).map(|_| few[random.below(few.len())]).collect();
        let field = (random.below(4) == 0).then(|| pieces[random.below(12)]);
        let spans = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            detector.find_bytes(text.as_bytes(), field)
        }));
        let mut end = 0;
        for span in spans.unwrap_or_else(|_| panic!("{text:?} in {field:?}")) {
            assert!(
                end <= span.start && span.start < span.end && text.get(span.range()).is_some(),
                "{span:?} in {text:?}"
            );
            (end, finds) = (span.end, finds + 1);
        }
    }
    assert!(finds > rounds / 200, "the mixes reach too few rules: {finds}");
}

#[test]
fn a_find_does_not_depend_on_where_windows_and_chunks_fall() {
    let detector = detector(&["secrets", "pii"]);
    let key = format!("AKIA{}", Random(7).of("ABCDEFGH234567", 16));
    let text = format!(
        "{key} a@b.io 10.0.0.9, DE89370400440532013000 fe80::1, 12345 22nd Street; Hauptstr. 5 credential=c4nary99"
    );
    let places = |shift: usize| -> Vec<_> {
        let spans = detector.find(&("\n".repeat(shift) + &text), None);
        spans.iter().map(|span| (span.start - shift, span.end - shift, span.rule)).collect()
    };
    assert_eq!(places(0).len(), 8, "{:?}", places(0));
    for shift in (1..100).chain(8070..8200) {
        assert_eq!(places(shift), places(0), "{shift}");
    }
}
