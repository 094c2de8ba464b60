//! The parts of a model request that are not its content.

use serde_json::json;
use stockade_policy::RedactAction;

use crate::{Bench, MARK, PASSWORD};

#[test]
fn a_word_that_was_once_a_password_still_serves_as_a_key_a_type_or_a_name() {
    let bench = Bench::new("", &[]);
    for word in ["min_length", "max_tokens", "tool_result", "read_whole_file", "gpt-4o-mini"] {
        let prompt = json!({ "messages": [format!("redis://me:{word}@db")] }).to_string();
        assert!(!bench.redact(&prompt).contains(word), "{word}");
        let later = json!({ word: 1, "tools": [{ "name": word }], "messages": [{ "type": word }] });
        assert_eq!(bench.redact(&later.to_string()), later.to_string());
    }
    let prose = json!({ "messages": ["raise min_length"] }).to_string();
    assert_eq!(bench.redact(&prose), prose);
}

#[test]
fn a_random_value_that_was_replaced_once_is_replaced_in_structure_too() {
    let bench = Bench::new("", &[]);
    bench.redact(&format!("redis://me:{PASSWORD}@db"));
    let body = |value| json!({ "user": value, "messages": [] }).to_string();
    assert_eq!(bench.redact(&body(PASSWORD)), body(MARK));
}

#[test]
fn a_known_word_stays_in_a_tools_name_and_is_logged() {
    let bench = Bench::new("", &["acme_shop", PASSWORD]);
    let body = |elsewhere: &str| {
        let tools = json!([{ "name": "mcp__acme_shop__query" }]);
        json!({ "tools": tools, "user": elsewhere, "messages": [elsewhere] }).to_string()
    };
    let (sent, report) = bench.inspect(body("acme_shop").as_bytes());
    assert_eq!(String::from_utf8(sent).unwrap(), body(MARK));
    let mut actions: Vec<_> = report.findings.iter().map(|finding| finding.action).collect();
    actions.retain(|action| *action != RedactAction::Redact);
    assert_eq!(actions, [RedactAction::Log]);

    let random = json!({ "tools": [{ "name": PASSWORD }], "messages": [] }).to_string();
    assert!(!bench.redact(&random).contains(PASSWORD));
}

#[test]
fn a_secret_beside_the_messages_is_known_by_its_field() {
    let bench = Bench::new("", &[]);
    let body = |password, key, setting| {
        let schema =
            json!({ "properties": { "password": { "type": "string" } }, "required": ["password"] });
        json!({
            "messages": [{ "env": { "name": "DB_PASSWORD", "value": setting } }],
            "options": { "api_key": key },
            "password": password,
            "tools": [{ "name": "log_in", "input_schema": schema }],
        })
        .to_string()
    };
    let sent = bench.redact(&body(PASSWORD, "c4nary-0123456789", "C4naryPw99"));
    assert_eq!(sent, body("[CREDENTIAL_REDACTED_2]", "[API_KEY_REDACTED_1]", MARK));
}
