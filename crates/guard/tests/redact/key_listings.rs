//! A private key that the model reads in a listing, and writes to a file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use stockade_guard::detect::DataType;
use stockade_guard::known::Source;
use stockade_guard::reply::Framing;

use crate::Bench;

fn key_lines() -> Vec<String> {
    let bytes: Vec<u8> = (0..121u32).map(|n| (n * n * 31 + n * 97 + 13) as u8).collect();
    let body = STANDARD.encode(bytes);
    body.as_bytes().chunks(64).map(|line| String::from_utf8_lossy(line).into()).collect()
}

fn armoured(body: &str) -> String {
    let label = "EC PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn a_file_that_was_read_with_prefixes_is_written_back_without_them() {
    let lines = key_lines();
    let key = armoured(&lines.join("\n"));
    let account = format!("{:#}\n", json!({ "private_key": key, "type": "service_account" }));
    let known = [lines.join("\n"), lines.concat(), lines[0].clone()];
    for (file, prefix) in
        [(&key, "     7\t"), (&key, "+"), (&key, "a/ec.key:"), (&account, "     7\t")]
    {
        for known in [&known[..], &[]] {
            let bench = Bench::new("", &[]);
            for value in known {
                let source = Source::File("ec.key".into());
                bench.known.insert(value.as_bytes(), DataType::PrivateKey, "key", source).unwrap();
            }
            let listing: String = file.lines().map(|line| format!("{prefix}{line}\n")).collect();
            let sent = bench.redact(&json!({ "messages": [listing] }).to_string());
            assert!(!lines.iter().any(|line| sent.contains(&line[..12])), "{sent}");
            let sent: Value = serde_json::from_str(&sent).unwrap();
            let seen = sent["messages"][0].as_str().unwrap();
            assert_eq!(bench.restore(Framing::Text, seen, 7), listing);

            let reply = |content: &str| {
                let call = json!({ "function": { "arguments": json!({ "content": content }).to_string() } });
                json!({ "choices": [{ "message": { "tool_calls": [call] } }] }).to_string()
            };
            let copied: String =
                seen.lines().map(|line| format!("{}\n", &line[prefix.len()..])).collect();
            assert_eq!(bench.restore(Framing::Json, &reply(&copied), 50), reply(file));
        }
    }
}

#[test]
fn a_key_with_nothing_between_its_lines_has_one_placeholder() {
    let key = armoured(&key_lines().join("\n"));
    assert_eq!(Bench::new("", &[]).redact(&key), "[PRIVATE_KEY_REDACTED_1]\n");
}
