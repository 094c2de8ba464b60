//! A history that was searched before is judged exactly as a new one is.

use serde_json::json;
use stockade_guard::cache::{Allowance, Spent};

use super::*;

/// Each result is long enough to be a part of its own.
fn chat(results: &[&str]) -> String {
    let padded =
        |text| json!({"role": "tool", "content": format!("{}{text}", "a line\n".repeat(99))});
    json!({"model": "m", "messages": Vec::from_iter(results.iter().map(padded))}).to_string()
}

fn within(
    bench: &Bench,
    inspection: &mut Inspection,
    body: &str,
    bytes: usize,
) -> Result<String, Spent> {
    inspection.update(bench.known.snapshot());
    let document = Document::new(body.as_bytes(), "");
    let shape = document.json().map(ModelRequest::read);
    let edits =
        inspection.document_within(Place::Body, &document, shape.as_ref(), Allowance::of(bytes))?;
    Ok(String::from_utf8(apply(body.as_bytes(), &edits.unwrap())).unwrap())
}

#[test]
fn a_repeated_history_is_not_searched_again_yet_is_replaced_and_reported() {
    let bench = Bench::new("", &[PASSWORD]);
    let body = chat(&["clean", PASSWORD, "also clean"]);
    assert_eq!(within(&bench, &mut bench.inspection(), &body, 0), Err(Spent));
    let first = bench.redact(&body);
    assert_eq!(first, body.replace(PASSWORD, MARK));

    let mut inspection = bench.inspection();
    assert_eq!(within(&bench, &mut inspection, &body, 0), Ok(first));
    let [finding] = &inspection.report().findings[..] else { panic!("not one finding") };
    assert_eq!((finding.count, finding.new), (1, 0));

    let longer = chat(&["clean", PASSWORD, "also clean", &format!("again {PASSWORD}")]);
    let sent = within(&bench, &mut bench.inspection(), &longer, 1600);
    assert_eq!(sent, Ok(longer.replace(PASSWORD, MARK)));
}

#[test]
fn a_search_that_gave_up_loses_no_finding() {
    let bench = Bench::new("", &[PASSWORD]);
    let (body, mut inspection) = (chat(&[PASSWORD, "b", "c"]), bench.inspection());
    assert_eq!(within(&bench, &mut inspection, &body, 1000), Err(Spent));
    assert_eq!(within(&bench, &mut inspection, &body, 1 << 20), Ok(body.replace(PASSWORD, MARK)));
    let [finding] = &inspection.report().findings[..] else { panic!("not one finding") };
    assert_eq!((finding.count, finding.new), (1, 1));
}

#[test]
fn a_secret_that_is_indexed_later_is_found_in_the_old_history() {
    let (bench, later) = (Bench::new("", &[PASSWORD]), "canary-later-4Tr8");
    let body = chat(&[later]);
    assert_eq!(bench.redact(&body), body);
    bench.known.insert(later.as_bytes(), DataType::Credential, "B", Source::Variable).unwrap();
    assert_eq!(bench.redact(&body), body.replace(later, MARK));
}

#[test]
fn a_value_that_a_later_turn_gives_away_is_found_in_the_old_history() {
    let (bench, value) = (Bench::new("", &[]), "pw8f3Kq0zTx91Lm");
    assert!(bench.redact(&chat(&[value])).contains(value));
    let sent = bench.redact(&chat(&[value, &format!("postgres://app:{value}@db.test/x")]));
    assert_eq!(sent.matches(MARK).count(), 2, "{sent}");
}

#[test]
fn the_same_string_under_another_key_is_searched_anew() {
    let (bench, value) = (Bench::new("", &[]), "pw8f3Kq0zTx91Lm");
    let call = |key: &str| {
        let block = json!({"type": "tool_use", "id": "1", "name": "login", "input": {key: value}});
        json!({"model": "m", "messages": [{"role": "assistant", "content": [block]}]}).to_string()
    };
    assert!(bench.redact(&call("colour")).contains(value));
    assert!(!bench.redact(&call("password")).contains(value));
}

#[test]
fn text_like_a_placeholder_gets_a_stand_in_once_that_is_in_use() {
    let bench = Bench::new("", &[PASSWORD]);
    bench.redact(&chat(&[PASSWORD]));
    for _ in 0..2 {
        assert!(!bench.redact(&chat(&[MARK])).contains(MARK));
    }
}

#[test]
fn a_secret_in_signed_text_is_refused_every_time() {
    let bench = Bench::new("", &[PASSWORD]);
    let block = json!({"type": "thinking", "thinking": PASSWORD, "signature": "c2ln"});
    let body = json!({"model": "m", "messages": [{"role": "assistant", "content": [block]}]});
    for _ in 0..2 {
        assert!(bench.inspect(body.to_string().as_bytes()).1.blocker().is_some());
    }
}

#[test]
fn the_shape_after_redaction_is_that_of_the_redacted_body() {
    let bench = Bench::new("", &[PASSWORD]);
    let shapes = |body: &str| {
        let document = Document::new(body.as_bytes(), "");
        let shape = ModelRequest::read(document.json().unwrap());
        let edits = bench.inspection().document(Place::Body, &document, Some(&shape)).unwrap();
        let sent = apply(body.as_bytes(), &edits);
        let read = ModelRequest::read(Document::new(&sent, "").json().unwrap());
        (shape.redacted(&edits).map(|shifted| shifted.pieces), read.pieces)
    };
    let (shifted, read) =
        shapes(&chat(&["a", &format!("{PASSWORD} and {PASSWORD}"), "b", PASSWORD]));
    assert_eq!(shifted, Some(read));
    let outside = json!({"user": PASSWORD, "messages": [{"role": "user", "content": "hello"}]});
    assert_eq!(shapes(&outside.to_string()).0, None);
}
