//! Bodies on their way out and back: taken apart, redacted, restored and scrubbed.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use stockade_guard::ScrubStream;
use stockade_guard::body::{Document, Edit, Escaping, Json, Text, Value, Visitor, apply};
use stockade_guard::detect::DataType;
use stockade_guard::known::{KnownSecrets, KnownStream, Matcher, Source};
use stockade_guard::redact::{Inspection, Place, Redactor, Report, UploadScan};
use stockade_guard::reply::{Editor, Framing, ReplyStream};
use stockade_guard::shapes::ModelRequest;
use stockade_guard::transform::Transformation;
use stockade_policy::{Bound, Destination, RedactPolicy};

use super::assert_in_order;
use crate::canary::{CANARY, SCRUBBER, contains, policy, spelled};
use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "bodies",
    checks: &[
        ("json", json),
        ("walk", walk),
        ("redact", redact),
        ("round trip", round_trip),
        ("reply", reply),
        ("scrub", scrub),
        ("known", known),
        ("upload", upload),
    ],
    sources: &[
        "guard/src/body",
        "guard/src/escapes.rs",
        "guard/src/redact",
        "guard/src/reply",
        "guard/src/shapes",
        "guard/tests/redact",
        "guard/tests/scrub.rs",
    ],
};

/// It needs escaping wherever it is put.
const AWKWARD: &str = "quo\"te\\ é&=\n-9Kx";

static POLICY: LazyLock<RedactPolicy> =
    LazyLock::new(|| policy("redact.types = ['secrets', 'email', 'credit_card']").redact);

static KNOWN: LazyLock<Arc<Matcher>> = LazyLock::new(|| {
    let known = KnownSecrets::default();
    for value in [CANARY, AWKWARD] {
        let source = Source::File(".env".into());
        known.insert(value.as_bytes(), DataType::Credential, "KEY", source).expect("there is room");
    }
    known.snapshot()
});

/// One sandbox that talks to one host.
struct Session {
    redactor: Arc<Redactor>,
    host: Destination,
}

impl Session {
    fn new() -> Self {
        Self {
            redactor: Arc::new(Redactor::new(&POLICY, None, None).expect("the policy is sound")),
            host: Destination::parse("model.test", 443).expect("it is a name"),
        }
    }

    fn inspection(&self, is_model: bool) -> Inspection {
        let treatment = POLICY.treatment(Bound { destination: &self.host, path: None, is_model });
        Inspection::new(self.redactor.clone(), treatment, &self.host, KNOWN.clone())
    }

    fn send(&self, body: &[u8], content_type: &str) -> (Vec<u8>, Report) {
        let (document, mut inspection) = (Document::new(body, content_type), self.inspection(true));
        let shape = document.json().map(ModelRequest::read);
        let edits = inspection.document(Place::Body, &document, shape.as_ref());
        (apply(body, &edits.expect("a small body has few finds")), inspection.report())
    }

    fn restorer(&self) -> Box<dyn Editor> {
        self.redactor.restorer(&self.host, |_| false)
    }
}

fn streamed(framing: Framing, editor: Box<dyn Editor>, chunks: &[&[u8]]) -> Vec<u8> {
    let mut stream = ReplyStream::new(framing, editor);
    let ready = chunks.iter().flat_map(|chunk| stream.push(chunk).expect("no event is long"));
    [Vec::from_iter(ready), stream.finish()].concat()
}

fn is_json(bytes: &[u8]) -> bool {
    Document::new(bytes, "").json().is_some()
}

/// Our reader of spans agrees with serde_json, and escaping round-trips.
fn json(input: Input) {
    fn owned(value: Value) -> serde_json::Value {
        let text = |value: Value| value.text().map(String::from);
        if value.is_array() {
            value.items().map(owned).collect()
        } else if value.is_object() {
            value
                .members()
                .map(|(key, it)| (text(key).expect("a key is text"), owned(it)))
                .collect()
        } else {
            text(value).map_or_else(|| value.raw().parse().unwrap_or_default(), Into::into)
        }
    }

    let text = input.text();
    let (ours, theirs) = (Json::parse(&text), text.parse::<serde_json::Value>());
    if let Ok(theirs @ (serde_json::Value::Array(_) | serde_json::Value::Object(_))) = theirs {
        assert_eq!(ours.as_ref().map(|json| owned(json.root())), Some(theirs));
    }
    assert_in_order(&text, ours.iter().flat_map(|json| json.strings().map(Value::range)));
    for escaping in [Escaping::Json, Escaping::Form] {
        assert_eq!(escaping.decode(escaping.encode(&text).as_bytes()), text.as_bytes());
    }
}

/// Edits of any text, under any layers, come out in order and leave JSON as JSON.
fn walk(input: Input) {
    struct Replace;
    impl Visitor for Replace {
        fn visit(&mut self, Text { text, .. }: Text) -> Vec<Edit> {
            let edit = |(at, found): (usize, &str)| Edit {
                range: at..at + found.len(),
                text: AWKWARD.into(),
            };
            text.match_indices(['x', '7', 'é', '😀', '\u{fffd}']).map(edit).collect()
        }
    }

    let (content_type, body) = input.labelled();
    let edits = Document::new(body.data, &content_type).walk(&mut Replace);
    assert!(edits.is_sorted_by(|one, next| one.range.end <= next.range.start));
    let edited = apply(body.data, &edits);
    assert!(is_json(&edited) || !is_json(body.data), "{}", edited.escape_ascii());
}

/// A known secret is replaced, blocked or reported, and so again when the history is repeated.
fn redact(input: Input) {
    let (content_type, body) = input.labelled();
    // A long string is searched as a part of its own.
    let padding = "-".repeat(input.pick(&[0, 0, 0, 512]));
    let (body, session) = (body.planted((padding + CANARY).as_bytes()), Session::new());
    let (sent, report) = session.send(&body, &content_type);
    let (again, second_report) = session.send(&body, &content_type);
    if report.blocker().is_some() {
        return assert!(second_report.blocker().is_some());
    }
    let is_told = report.findings.iter().any(|it| it.is_known && it.placeholders.is_empty());
    for sent in [sent, again].iter().take(1 + usize::from(second_report.blocker().is_none())) {
        assert!(!contains(sent, CANARY) || is_told || !report.not_inspected.is_empty());
        assert!(is_json(sent) || !is_json(&body), "{}", sent.escape_ascii());
    }
}

fn round_trip(input: Input) {
    let secret = input.pick(&[CANARY, AWKWARD]);
    // The mark keeps it from being JSON, whose escapes may come back in another spelling.
    let text = format!("> {}", String::from_utf8_lossy(&input.planted(secret.as_bytes())));
    let session = Session::new();
    let (sent, report) = session.send(text.as_bytes(), "");
    if report.blocker().is_none() {
        let restored = streamed(Framing::Text, session.restorer(), &input.chunks(&sent));
        assert_eq!(String::from_utf8_lossy(&restored), text);
    }
}

/// A reply is edited in the same way wherever it is cut, and not at all with nothing to edit.
fn reply(input: Input) {
    static RULE: LazyLock<Transformation> =
        LazyLock::new(|| Transformation::new("xy+", "\"$0\"").expect("it is an expression"));
    static SESSION: LazyLock<Session> = LazyLock::new(|| {
        let session = Session::new();
        session.send(format!("{CANARY} {AWKWARD}").as_bytes(), "");
        session
    });

    let (content_type, body) = input.labelled();
    let Some(framing) = Framing::of(&content_type) else { return };
    let (whole, chunks) = ([body.data], input.chunks(body.data));
    assert_eq!(streamed(framing, Session::new().restorer(), &chunks), body.data);

    let editor = || if input.choice & 1 == 0 { SESSION.restorer() } else { RULE.editor(|| ()) };
    let edited = streamed(framing, editor(), &whole);
    assert_eq!(
        streamed(framing, editor(), &chunks).escape_ascii().to_string(),
        edited.escape_ascii().to_string()
    );
    assert!(framing != Framing::Json || is_json(&edited) || !is_json(body.data));
}

fn scrub(input: Input) {
    let canary = spelled(input);
    let body = input.planted(canary.as_bytes());
    let scrubbed = SCRUBBER.scrub(&body).expect("the canary is found");
    assert!(scrubbed.len() == body.len() && !contains(&scrubbed, &canary));
    assert!(is_json(&scrubbed) || !is_json(&body), "{}", scrubbed.escape_ascii());

    let mut stream = ScrubStream::new(SCRUBBER.clone());
    let chunks = input.chunks(&body).into_iter().map(Bytes::copy_from_slice);
    let ready = Vec::from_iter(chunks.flat_map(|chunk| stream.push(chunk)));
    assert_eq!([ready, stream.finish().into()].concat(), scrubbed);
}

/// A stream reports the canary before it has released all of it, and loses no byte.
fn known(input: Input) {
    KNOWN.find_in_name(input.data);
    let text = input.text();
    assert_in_order(&text, KNOWN.find(text.as_bytes()).into_iter().map(|found| found.range));

    // The space ends any escape that the canary's first characters could complete.
    let canary = format!(" {}", spelled(input));
    let body = input.planted(canary.as_bytes());
    assert!(!KNOWN.find(&body).is_empty());
    let (mut stream, mut released, mut is_found) = (KnownStream::default(), Vec::new(), false);
    for chunk in input.chunks(&body).into_iter().map(Some).chain([None]) {
        let scanned = match chunk {
            Some(chunk) => stream.push(&KNOWN, Bytes::copy_from_slice(chunk)),
            None => stream.finish(&KNOWN),
        };
        is_found |= !scanned.found.is_empty();
        released.extend(scanned.release);
        assert!(is_found || !contains(&released, &canary));
    }
    assert_eq!(released, body);
}

/// An upload that holds the canary is blocked before the canary is out.
fn upload(input: Input) {
    let (media_type, body) = input.labelled();
    let body = body.planted(CANARY.as_bytes());
    let mut scan = UploadScan::new(Session::new().inspection(false), media_type.into(), None);
    let (chunks, mut sent) = (input.chunks(&body), Vec::new());
    for (number, chunk) in chunks.iter().enumerate() {
        let ready = scan.push(Bytes::copy_from_slice(chunk), number + 1 == chunks.len());
        if scan.inspection.report().blocker().is_some() {
            return assert!(!contains(&sent, CANARY));
        }
        sent.extend(ready.expect("it is not compressed"));
    }
    panic!("the upload was not blocked");
}
