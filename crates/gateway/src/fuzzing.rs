//! What must hold of the private parsers, whatever they are fed. `fuzz/` calls these.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use http::header::{AUTHORIZATION, CONNECTION, TRANSFER_ENCODING};
use stockade_guard::Scrubber;
use stockade_guard::body::Json;
use stockade_policy::{HostName, JudgeApi};

use crate::dns::message::{Answer, reply};
pub use crate::mcp::fuzzing::mcp_catalog;
use crate::mcp::message::{self, Envelope};
use crate::rejection::Rejection;
use crate::secrets::decoy::Credential;
use crate::secrets::places::with_parameter;
use crate::secrets::token_body::TokenBody;
use crate::sigv4::{self, SigningKey};
use crate::sniff::Sniffer;
use crate::stages::screening::judge::wire;
use crate::web::headers;
use crate::web::messages::{Assembler, Message};
use crate::web::websocket::FrameScrubber;

/// Whatever is recognised early is what the bytes up to there are when they come at once.
pub fn opening(chunks: &[&[u8]]) {
    let mut sniffer = Sniffer::default();
    let protocol = chunks.iter().find_map(|chunk| sniffer.push(chunk));
    let seen = sniffer.into_bytes();
    assert!(chunks.concat().starts_with(&seen));
    assert_eq!(Sniffer::default().push(&seen), protocol);
}

/// The name that policy judges is the name that is answered, and a reply amplifies nothing.
pub fn dns_query(packet: &[u8]) {
    let mut asked = None;
    let Some(answer) = reply(packet, |question| {
        asked = Some(question.name.clone());
        Answer::Address([192, 0, 2, 1].into())
    }) else {
        return;
    };
    assert!(answer.len() <= 512 && answer[..2] == packet[..2]);
    assert_eq!(reply(&answer, |_| Answer::Empty), None);
    let answer = hickory_proto::op::Message::from_vec(&answer).expect("the reply is readable");
    if let Some(name) = asked {
        let answered = HostName::from_labels(answer.queries[0].name().iter());
        assert_eq!(HostName::parse(&name).ok(), answered.ok());
    }
}

/// Also tells whether the frames were sound, and ended with a message.
fn messages(chunks: &[&[u8]]) -> (Vec<Message>, bool) {
    let (mut assembler, mut messages) = (Assembler::default(), Vec::new());
    for chunk in chunks {
        assembler.push(chunk);
        loop {
            match assembler.next() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break,
                Err(_) => return (messages, false),
            }
        }
    }
    (messages, assembler.held() == 0)
}

/// The scrubber, which streams, and the assembler read the same messages wherever reads are cut.
pub fn websocket(chunks: &[&[u8]], scrubber: &Arc<Scrubber>) {
    let (read, is_sound) = messages(&[&chunks.concat()]);
    assert_eq!(messages(chunks).0, read);
    for message in &read {
        let copy = || Message { payload: message.payload.clone(), ..*message };
        assert_eq!(messages(&[&copy().into_frame()]).0, [copy()]);
    }

    let mut frames = FrameScrubber::default();
    let passed: Result<Vec<_>, _> = chunks.iter().map(|it| frames.push(it, scrubber)).collect();
    let (Ok(passed), true) = (passed, is_sound) else { return };
    let scrubbed = read.into_iter().map(|message| Message {
        payload: scrubber.scrub(&message.payload).unwrap_or(message.payload),
        ..message
    });
    assert_eq!(messages(&[&passed.concat()]).0, Vec::from_iter(scrubbed));
}

/// A real value goes exactly where the decoy was, and a refresh body survives being rewritten.
pub fn credential(bytes: &[u8]) {
    if let Credential::Decoy(decoy, template) = Credential::read(bytes) {
        let filled = template.fill(decoy.to_string().as_bytes());
        assert!(matches!(Credential::read(&filled), Credential::Decoy(own, _) if own == decoy));
    }
    if let Some(mut body) = TokenBody::parse(bytes) {
        let mut again = TokenBody::parse(&body.to_bytes()).expect("it reads what it writes");
        assert_eq!(again.fields(), body.fields());
    }
}

/// The guest's own `key` and signature never go out beside ours.
pub fn request_head(mut head: http::request::Parts) {
    let target = with_parameter(&head.uri.to_string(), "key", b"a&b=c");
    let query = target.splitn(2, |byte| *byte == b'?').nth(1).expect("it has a query");
    let keys = form_urlencoded::parse(query).filter(|(name, _)| name == "key");
    assert_eq!(Vec::from_iter(keys.map(|(_, value)| value)), ["a&b=c"]);

    headers::clean_request(&mut head.headers);
    assert!(![CONNECTION, TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name)));

    let Ok(hash) = sigv4::declared_payload_hash(&head.headers) else { return };
    let hash = hash.as_deref().unwrap_or("UNSIGNED-PAYLOAD");
    let key = SigningKey {
        access_key_id: "OURS",
        secret_access_key: b"canary",
        session_token: None,
        region: None,
        service: None,
    };
    let host = headers::text(&head.headers, &http::header::HOST).to_owned();
    let before = head.headers.clone();
    if sigv4::sign(&mut head, &host, hash, &key, UNIX_EPOCH).is_err() {
        return assert_eq!(head.headers, before);
    }
    let signature = headers::text(&head.headers, &AUTHORIZATION);
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=OURS/"), "{signature}");
    assert_eq!(signature.split(',').count(), 3, "{signature}");
    assert_eq!(head.headers.get_all(AUTHORIZATION).iter().count(), 1);
}

/// A message that passes has, for another parser, the method that was judged. Any can be answered.
pub fn mcp_line(line: &[u8]) {
    for text in message::split(line).unwrap_or_default() {
        let json = Json::parse(&text).expect("a part of JSON is JSON");
        let envelope = Envelope::read(json.root());
        let refusal = message::error(envelope.id.as_ref(), &Rejection::refused("rule", "reason"));
        let refusal = String::from_utf8(refusal).expect("a refusal is text");
        assert!(Json::parse(&refusal).is_some(), "{refusal}");
        if message::check(json.root(), &envelope).is_ok()
            && let Ok(theirs) = serde_json::from_str::<serde_json::Value>(&text)
        {
            assert_eq!(theirs["method"].as_str(), envelope.method.as_deref());
            let tool = json.root().get("params").and_then(|params| params.text_at("name"));
            assert_eq!(theirs["params"]["name"].as_str(), tool.as_deref());
        }
    }
}

/// Only a judge that says so has found a text safe.
pub fn judge_reply(bytes: &[u8]) {
    for api in [JudgeApi::OpenAi, JudgeApi::Anthropic] {
        if let Ok(said) = wire::message(api, bytes)
            && wire::read(&said) == Ok(None)
        {
            assert!(said.contains("safe") || said.contains("\\u"), "{said}");
        }
    }
}
