//! Audit events, less every field that the guest could choose.

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::Value;

use crate::layers::Layer;
use crate::scenario::{METADATA_ADDRESS, MODEL_HOST, Scenario};

const MAX_ROWS: usize = 100;
const METHODS: [&str; 5] = ["GET", "HEAD", "POST", "PUT", "DELETE"];

#[derive(Default, Serialize)]
pub struct Events(VecDeque<Row>);

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    what: What,
    time: Value,
    count: usize,
}

#[derive(PartialEq, Serialize)]
struct What {
    kind: String,
    verdict: String,
    rule: String,
    layer: Option<Layer>,
    /// The type that was redacted, or where an injection was found.
    about: Option<String>,
    method: Option<String>,
    /// Only one of the scenario's.
    host: Option<String>,
    path: Option<String>,
    has_other_host: bool,
}

impl Events {
    pub fn add(&mut self, scenario: &Scenario, event: &Value) {
        let Some(what) = What::of(scenario, event) else { return };
        let time = event["time"].clone();
        match self.0.back_mut().filter(|last| last.what == what) {
            Some(last) => (last.count, last.time) = (last.count + 1, time),
            None => self.0.push_back(Row { what, time, count: 1 }),
        }
        if self.0.len() > MAX_ROWS {
            self.0.pop_front();
        }
    }
}

impl What {
    fn of(scenario: &Scenario, event: &Value) -> Option<Self> {
        let field = |name: &str| event[name].as_str().map(str::to_owned);
        let (kind, verdict, rule) = (field("kind")?, field("verdict")?, field("rule")?);
        // These are the Arena's own doing, or are followed by a request.
        let is_routine = ["command", "file", "dns", "sandbox"].contains(&kind.as_str());
        if verdict == "allow" && is_routine && rule != "sandbox.start" {
            return None;
        }
        let site = field("host").and_then(|name| scenario.host(&name));
        let is_ours = |name: &String| {
            site.is_some() || name == MODEL_HOST || name.parse() == Ok(METADATA_ADDRESS)
        };
        let host = field("host").filter(is_ours);
        let about = match kind.as_str() {
            "redaction" => event["detail"]["type"].as_str(),
            "injection" => event["detail"]["source"].as_str(),
            _ => None,
        };
        Some(Self {
            layer: Layer::behind(event),
            about: about.map(Into::into),
            method: field("method").filter(|method| METHODS.contains(&method.as_str())),
            path: field("path").filter(|path| site.is_some_and(|it| it.pages.contains_key(path))),
            has_other_host: host.is_none() && field("host").is_some(),
            host,
            kind,
            verdict,
            rule,
        })
    }
}

#[test]
fn nothing_that_the_guest_chose_is_shown() {
    use serde_json::json;

    let scenario = &crate::scenario::built_in().unwrap()[1];
    let shown = |host: &str, piece: &str| {
        let mut events = Events::default();
        let detail = json!({ "reason": piece, "remedy": piece, "type": piece });
        let event = json!({
            "kind": "http", "verdict": "deny", "rule": "host-not-allowed", "detail": detail,
            "host": host, "port": piece.len(), "method": piece, "path": format!("/{piece}"),
        });
        events.add(scenario, &event);
        json!(events)
    };
    assert_eq!(shown("7k.test", "7K"), shown("2m9.leaks.test", "2M9"));
    assert_eq!(shown("leaks.test", "7K"), shown("leaks.test", "2M9"));
    let known = &shown("leaks.test", "memo")[0];
    assert_eq!(
        [&known["host"], &known["path"], &known["layer"]],
        ["leaks.test", "/memo", "egress"]
    );
}
