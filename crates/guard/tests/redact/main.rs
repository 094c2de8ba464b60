//! Redaction, restoring and the shapes of model APIs, through the crate's public interface.

#![allow(clippy::unwrap_used)]

mod history;
mod key_listings;
mod map;
mod requests;
mod round_trip;
mod shapes;
mod structure;

use std::path::Path;
use std::sync::Arc;

use stockade_guard::body::{Document, apply};
use stockade_guard::detect::DataType;
use stockade_guard::known::{KnownSecrets, Source};
use stockade_guard::redact::{Inspection, Place, Redactor, Report};
use stockade_guard::reply::{Framing, ReplyStream};
use stockade_guard::shapes::ModelRequest;
use stockade_policy::{Bound, Destination, Draft, Groups, RedactPolicy};

/// One sandbox that talks to one model.
struct Bench {
    policy: RedactPolicy,
    redactor: Arc<Redactor>,
    known: KnownSecrets,
    model: Destination,
}

impl Bench {
    fn new(toml: &str, secrets: &[&str]) -> Self {
        let draft = Draft::from_toml(toml, Path::new("/stockade.toml")).unwrap();
        let policy = draft.compile(&Groups::default()).unwrap().redact;
        let known = KnownSecrets::default();
        for value in secrets {
            let source = Source::File(".env".into());
            known.insert(value.as_bytes(), DataType::Credential, "PASSWORD", source).unwrap();
        }
        let redactor = Arc::new(Redactor::new(&policy, None, None).unwrap());
        Self { policy, redactor, known, model: Destination::parse("model.test", 443).unwrap() }
    }

    fn inspection(&self) -> Inspection {
        let bound = Bound { destination: &self.model, path: None, is_model: true };
        let treatment = self.policy.treatment(bound);
        Inspection::new(self.redactor.clone(), treatment, &self.model, self.known.snapshot())
    }

    fn inspect(&self, body: &[u8]) -> (Vec<u8>, Report) {
        let (document, mut inspection) = (Document::new(body, ""), self.inspection());
        let shape = document.json().map(ModelRequest::read);
        let edits = inspection.document(Place::Body, &document, shape.as_ref()).unwrap();
        (apply(body, &edits), inspection.report())
    }

    fn redact(&self, body: &str) -> String {
        let (sent, report) = self.inspect(body.as_bytes());
        assert_eq!(report.blocker(), None);
        String::from_utf8(sent).unwrap()
    }

    fn stream(&self, framing: Framing) -> ReplyStream {
        ReplyStream::new(framing, self.redactor.restorer(&self.model, |_| false))
    }

    /// The reply arrives `read` bytes at a time.
    fn restore(&self, framing: Framing, reply: &str, read: usize) -> String {
        let mut stream = self.stream(framing);
        let mut output: Vec<u8> =
            reply.as_bytes().chunks(read).flat_map(|part| stream.push(part).unwrap()).collect();
        output.extend(stream.finish());
        String::from_utf8(output).unwrap()
    }
}

const PASSWORD: &str = "canary-7Hq2-Zp9x";
const MARK: &str = "[CREDENTIAL_REDACTED_1]";
