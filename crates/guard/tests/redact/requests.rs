//! What is replaced in a request, and what is not.

use bytes::Bytes;
use serde_json::json;
use stockade_guard::body::{Document, apply};
use stockade_guard::redact::{MAX_REPLACEMENTS, Place, TooManyFinds, UploadScan};
use stockade_guard::reply::{Framing, ReplyStream};
use stockade_guard::transform::Transformation;

use crate::{Bench, MARK, PASSWORD};

#[test]
fn a_number_becomes_a_string_at_any_depth() {
    let bench = Bench::new("redact.types = 'credit_card'", &[]);
    let body = |card: serde_json::Value| {
        let row = json!({ "card": card });
        json!({ "messages": [row, row.to_string()] }).to_string()
    };
    let sent = bench.redact(&body(4_111_111_111_111_111_u64.into()));
    assert_eq!(sent, body("[CREDIT_CARD_REDACTED_1]".into()));
}

#[test]
fn escapes_hide_nothing_in_json_that_does_not_parse_or_is_very_deep() {
    let bench = Bench::new("redact.types = 'email'", &[]);
    let deep = |text| format!("{}\"{text}\"{}", "[".repeat(5000), "]".repeat(5000));
    let lenient = |text| format!("{{\"a\": NaN, \"b\": \"{text}\"}}");
    for body in [deep, lenient] as [fn(&'static str) -> String; 2] {
        assert_eq!(bench.redact(&body("ada\\u0040mail.test")), body("[EMAIL_REDACTED_1]"));
    }
}

#[test]
fn a_value_that_its_context_gave_away_is_replaced_where_it_stands_bare() {
    let bench = Bench::new("", &[]);
    let body = |value| json!({ "messages": [value, format!("redis://me:{value}@db")] }).to_string();
    assert_eq!(bench.redact(&body(PASSWORD)), body(MARK));
    assert_eq!(bench.redact(&format!("psql -p {PASSWORD}")), format!("psql -p {MARK}"));
}

#[test]
fn an_ordinary_word_that_is_a_password_stays_a_word_elsewhere() {
    let bench = Bench::new("redact.patterns = { name = 'pin', regex = 'pin=(?<value>\\w+)' }", &[]);
    assert_eq!(bench.redact("pin=orders, for orders"), "pin=[PIN_REDACTED_1], for orders");
}

#[test]
fn text_in_an_older_character_set_is_redacted_and_binary_data_is_refused() {
    let bench = Bench::new("", &[PASSWORD]);
    let body = |start: &[u8], value: &str| [start, value.as_bytes()].concat();
    assert_eq!(bench.inspect(&body(b"caf\xe9 ", PASSWORD)).0, body(b"caf\xe9 ", MARK));
    assert!(bench.inspect(&body(b"\0", PASSWORD)).1.blocker().is_some());
    let (_, report) = bench.inspect(b"\0harmless");
    assert_eq!(
        (report.blocker(), Vec::from_iter(&report.not_inspected)),
        (None, vec![&"binary content"])
    );
}

#[test]
fn too_many_values_refuse_the_body_and_never_pass_in_part() {
    let bench = Bench::new("redact.patterns = { name = 'x', regex = 'x' }", &[]);
    let body = "x ".repeat(MAX_REPLACEMENTS + 1);
    let outcome =
        bench.inspection().document(Place::Body, &Document::new(body.as_bytes(), ""), None);
    assert_eq!(outcome, Err(TooManyFinds));
}

#[test]
fn an_upload_is_stopped_wherever_the_secret_is_cut_and_is_otherwise_unchanged() {
    let bench = Bench::new("", &[PASSWORD]);
    let send = |body: &str, at: usize| {
        let mut scan = UploadScan::new(bench.inspection(), String::new(), None);
        let mut sent = Vec::new();
        for (part, is_last) in [(&body[..at], false), (&body[at..], true)] {
            let cleared = scan.push(Bytes::copy_from_slice(part.as_bytes()), is_last).unwrap();
            if scan.inspection.report().blocker().is_some() {
                break;
            }
            sent.extend(cleared);
        }
        String::from_utf8(sent).unwrap()
    };
    let (leaking, clean) = (format!("a {PASSWORD}"), format!("a {}", &PASSWORD[..15]));
    for at in 0..=clean.len() {
        assert!(!send(&leaking, at).contains(&PASSWORD[..4]), "cut at {at}");
        assert_eq!(send(&clean, at), clean);
    }
}

#[test]
fn a_transformation_keeps_json_valid_in_both_directions() {
    let rule = Transformation::new("old.*", "\"new\"").unwrap();
    let event = |value| {
        let arguments = json!({ "a": value, "b": 1 }).to_string();
        json!({ "id": "old", "choices": [{ "text": arguments }] }).to_string()
    };
    let mut stream = ReplyStream::new(Framing::Json, rule.editor(|| ()));
    let reply = [stream.push(event("old one").as_bytes()).unwrap(), stream.finish()].concat();
    assert_eq!(String::from_utf8(reply).unwrap(), event("\"new\""));

    let body = |value| json!([json!({ "a": value, "b": 1 }).to_string()]).to_string().into_bytes();
    let before = body("old one");
    let edits = rule.request(&Document::new(&before, ""), None).unwrap();
    assert_eq!(apply(&before, &edits), body("\"new\""));
}

#[test]
fn a_value_that_was_replaced_once_is_found_and_masked_in_a_path_or_a_header() {
    let bench = Bench::new("", &[]);
    let path = format!("/users/{PASSWORD}");
    let finds = |place| {
        let mut inspection = bench.inspection();
        inspection.fixed(place, path.as_bytes());
        inspection.report().findings.len()
    };
    assert_eq!(finds(Place::Url), 0);
    bench.redact(&format!("redis://me:{PASSWORD}@db"));
    assert_eq!((finds(Place::Url), finds(Place::Header)), (1, 1));
    let masked = bench.redactor.mask_patterns(&path, |_| true);
    assert_eq!(masked.unwrap(), "/users/[CREDENTIAL_REDACTED]");
}

#[test]
fn an_archive_in_a_later_part_is_reported_wherever_the_upload_is_cut() {
    let bench = Bench::new("", &[]);
    for (content, wanted) in [(&b"PK\x03\x04data"[..], vec!["an archive"]), (b"plain", vec![])] {
        let body = [b"--B\r\nName: f\r\n\r\n", content, b"\r\n--B--\r\n"].concat();
        for at in 0..body.len() {
            let mut scan = UploadScan::new(bench.inspection(), "multipart/form-data".into(), None);
            scan.push(Bytes::copy_from_slice(&body[..at]), false).unwrap();
            scan.push(Bytes::copy_from_slice(&body[at..]), true).unwrap();
            assert_eq!(Vec::from_iter(scan.inspection.report().not_inspected), wanted, "{at}");
        }
    }
}

#[test]
fn an_upload_that_stops_short_tells_of_the_patterns_that_left() {
    let bench = Bench::new("", &[]);
    for was_sent in [true, false] {
        let mut scan = UploadScan::new(bench.inspection(), String::new(), None);
        scan.push(format!("redis://me:{PASSWORD}@db\n").into(), false).unwrap();
        scan.abandon(was_sent);
        assert_eq!(scan.inspection.report().findings.len(), usize::from(was_sent));
    }
}
