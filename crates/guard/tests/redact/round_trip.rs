//! Redacting and then restoring is the identity, for any split of the stream.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use stockade_guard::reply::Framing;

use crate::{Bench, MARK, PASSWORD};

const SECRETS: [&str; 3] = [PASSWORD, "quo\"te\\slash-9Kx", "lïne\nbreak-😀-4Tz"];

/// Secrets, personal data, look-alikes of placeholders, and what JSON escapes.
fn text() -> impl Strategy<Value = String> {
    let fixed = ["ada@mail.test", MARK, "[EMAIL_REDACTED_2]", "[CREDENTIAL_RED", "[", "]", " "];
    let part = prop_oneof![
        prop::sample::select(&SECRETS[..]).prop_map(String::from),
        prop::sample::select(fixed.to_vec()).prop_map(String::from),
        "[a-z\"\\\\\n\r\t{}é😀 ]{0,5}",
    ];
    prop::collection::vec(part, 0..8).prop_map(|parts| format!("> {}", parts.concat()))
}

/// A bench with placeholders in use already, and what its model is sent for each of `texts`.
fn sent(texts: &[String]) -> (Bench, Vec<String>) {
    let bench = Bench::new("redact.types = ['secrets', 'email']", &SECRETS);
    bench.redact(PASSWORD);
    let request = bench.redact(&json!({ "messages": texts }).to_string());
    let sent: Vec<String> =
        serde_json::from_value(serde_json::from_str::<Value>(&request).unwrap()["messages"].take())
            .unwrap();
    assert!(!sent.iter().any(|text| SECRETS.iter().any(|secret| text.contains(secret))));
    (bench, sent)
}

fn cut(text: &str, sizes: &[usize]) -> Vec<String> {
    let mut characters = text.chars();
    let parts = sizes.iter().cycle().map(|size| characters.by_ref().take(*size).collect());
    parts.take_while(|part: &String| !part.is_empty()).collect()
}

/// One API's event for a delta of the numbered channel, and where the delta lies in it.
fn delta(api: usize, channel: usize, text: &str) -> (Value, &'static str) {
    match api {
        0 => {
            let call = json!({ "index": channel, "function": { "arguments": text } });
            let event = json!({ "choices": [{ "delta": { "tool_calls": [call] } }] });
            (event, "/choices/0/delta/tool_calls/0/function/arguments")
        }
        1 => {
            let kind = "response.output_text.delta";
            (json!({ "type": kind, "output_index": channel, "delta": text }), "/delta")
        }
        2 => {
            let delta = json!({ "type": "input_json_delta", "partial_json": text });
            let event = json!({ "type": "content_block_delta", "index": channel, "delta": delta });
            (event, "/delta/partial_json")
        }
        _ => {
            let candidate = json!({ "index": channel, "content": { "parts": [{ "text": text }] } });
            (json!({ "candidates": [candidate] }), "/candidates/0/content/parts/0/text")
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn interleaved_deltas_are_restored_however_they_and_their_bytes_are_cut(
        (prose, inner) in (text(), text()),
        sizes in prop::collection::vec(1..9usize, 1..5),
        (api, read) in (0..4usize, 1..200usize),
        is_array in any::<bool>(),
        line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
    ) {
        let arguments = json!({ "a": inner, "file": json!({ "b": inner }).to_string() }).to_string();
        let texts = [prose, arguments];
        let (bench, sent) = sent(&texts);
        let parts = [cut(&sent[0], &sizes), cut(&sent[1], &sizes)];
        let turns = (0..parts[0].len().max(parts[1].len())).flat_map(|turn| [(0, turn), (1, turn)]);
        let (channels, events): (Vec<usize>, Vec<Value>) = turns
            .filter_map(|(channel, turn)| Some((channel, delta(api, channel, parts[channel].get(turn)?).0)))
            .unzip();

        let restored: Vec<Value> = if is_array {
            let reply = serde_json::to_string_pretty(&events).unwrap();
            serde_json::from_str(&bench.restore(Framing::Json, &reply, read)).unwrap()
        } else {
            let reply: String = events.iter().map(|e| format!("data: {e}{line_end}{line_end}")).collect();
            let reply = bench.restore(Framing::Events, &reply, read);
            let lines = reply.split(line_end).filter_map(|line| line.strip_prefix("data: "));
            lines.map(|line| serde_json::from_str(line).unwrap()).collect()
        };

        prop_assert_eq!(restored.len(), events.len());
        let mut got = [String::new(), String::new()];
        for (channel, event) in channels.into_iter().zip(restored) {
            got[channel] += event.pointer(delta(api, 0, "").1).unwrap().as_str().unwrap();
        }
        prop_assert_eq!(got, texts);
    }

    #[test]
    fn plain_text_is_restored_wherever_its_bytes_are_cut(text in text(), read in 1..40usize) {
        let (bench, _) = sent(&[]);
        prop_assert_eq!(bench.restore(Framing::Text, &bench.redact(&text), read), text);
    }

    #[test]
    fn a_reply_with_nothing_to_restore_keeps_its_bytes(
        parts in prop::collection::vec(
            prop::sample::select(vec![&b"data: "[..], b"\n", b"\r", b"{", b"}", b"\"", b"\\", b"[", b"[CRED", b"\xc3", b"\xff", b"{\"choices\":[{\"text\":\"[\"}]}"]),
            0..30,
        ),
        framing in prop::sample::select(vec![Framing::Events, Framing::Json, Framing::Text]),
        read in 1..20usize,
    ) {
        let (reply, mut stream) = (parts.concat(), sent(&[]).0.stream(framing));
        let mut got: Vec<u8> = reply.chunks(read).flat_map(|part| stream.push(part).unwrap()).collect();
        got.extend(stream.finish());
        prop_assert_eq!(got, reply);
    }
}

#[test]
fn held_text_goes_out_with_the_event_that_ends_its_block() {
    let ends = [
        json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }),
        json!({ "type": "response.output_text.done", "output_index": 0 }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "candidates": [{ "finishReason": "STOP" }] }),
    ];
    for (api, end) in ends.iter().enumerate() {
        let mut stream = sent(&[]).0.stream(Framing::Events);
        let [clean, held] =
            ["a [b", "a [CRED"].map(|text| format!("data: {}\n\n", delta(api, 0, text).0));
        let end = format!("data: {end}\n\n");
        assert_eq!(stream.push(clean.as_bytes()).unwrap(), clean.as_bytes());
        assert_eq!(stream.push(held.as_bytes()).unwrap(), b"");
        assert_eq!(stream.push(end.as_bytes()).unwrap(), (held + &end).as_bytes());
    }
}

#[test]
fn a_stream_that_never_settles_is_not_held_for_ever() {
    let mut stream = sent(&[]).0.stream(Framing::Events);
    let held = format!("data: {}\n\n", delta(0, 0, "[CRED").0);
    assert_eq!(stream.push(held.as_bytes()).unwrap(), b"");
    let comment = format!(":{}\n", "x".repeat(1 << 20));
    let mut outputs = (0..9).map(|_| stream.push(comment.as_bytes()).unwrap());
    assert!(outputs.any(|output| output.starts_with(held.as_bytes())));
}

#[test]
fn events_that_are_not_json_are_one_text() {
    let bench = Bench::new("", &SECRETS);
    let sent = bench.redact(SECRETS[2]);
    let reply = format!("data: {}\n\ndata: {}\n\n", &sent[..5], &sent[5..]);
    let restored = bench.restore(Framing::Events, &reply, 3);
    assert_eq!(restored, "data: lïne\ndata: break-😀-4Tz\n\ndata: \n\n");
}
