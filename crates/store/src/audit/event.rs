//! What a caller puts on record.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

const MAX_RULE_BYTES: usize = 512;
/// A valid name has at most 253; an invalid one is worth seeing too.
const MAX_HOST_BYTES: usize = 512;
const MAX_METHOD_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 4096;
/// As JSON. The largest usual detail is a whole policy.
const MAX_DETAIL_BYTES: usize = 64 * 1024;
/// What is kept of each value when the details are over their limit.
const MAX_CUT_VALUE_BYTES: usize = 1024;
/// About what a row's numbers, hash and index entry take.
const ROW_OVERHEAD_BYTES: usize = 96;

/// Declares an enum whose variants are stored, parsed and shown as fixed words.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $noun:literal, { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("unknown {}; use one of {}", $noun, [$($word),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }
    };
}

words!(
    /// What an event is about.
    Kind, "kind", {
        Sandbox = "sandbox",
        Command = "command",
        Dns = "dns",
        Connect = "connect",
        Http = "http",
        Secret = "secret",
        Redaction = "redaction",
        Injection = "injection",
        Mcp = "mcp",
        Guardian = "guardian",
        Pause = "pause",
        Debrief = "debrief",
        Process = "process",
        File = "file",
        Audit = "audit",
    }
);

words!(
    /// What Stockade did about it.
    Verdict, "verdict", {
        Allow = "allow",
        Deny = "deny",
        Redact = "redact",
        Flag = "flag",
    }
);

/// It must hold no secret and no body: the log stores what it is given.
///
/// A refusal carries the details `reason` and `remedy`. An event that stands for several
/// carries `count`. Text over its limit is cut, and the detail `truncated` says so.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: Kind,
    pub verdict: Verdict,
    pub rule: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub detail: Map<String, Value>,
}

impl Event {
    pub fn new(kind: Kind, verdict: Verdict, rule: impl Into<String>) -> Self {
        let (rule, detail) = (rule.into(), Map::new());
        Self { kind, verdict, rule, host: None, port: None, method: None, path: None, detail }
    }

    pub fn host(self, host: impl ToString) -> Self {
        Self { host: Some(host.to_string()), ..self }
    }

    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    pub fn method(self, method: impl ToString) -> Self {
        Self { method: Some(method.to_string()), ..self }
    }

    pub fn path(self, path: impl ToString) -> Self {
        Self { path: Some(path.to_string()), ..self }
    }

    /// A null value, such as `None`, adds nothing.
    pub fn detail(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            self.detail.insert(key.to_owned(), value);
        }
        self
    }
}

/// An event within every limit, stamped with the time at which it was handed over.
pub(super) struct BoundedEvent {
    pub event: Event,
    pub time: i64,
    pub detail_json: Option<String>,
}

impl BoundedEvent {
    pub fn new(mut event: Event) -> Self {
        let mut was_cut = cut(&mut event.rule, MAX_RULE_BYTES);
        for (field, limit) in [
            (&mut event.host, MAX_HOST_BYTES),
            (&mut event.method, MAX_METHOD_BYTES),
            (&mut event.path, MAX_PATH_BYTES),
        ] {
            was_cut |= field.as_mut().is_some_and(|text| cut(text, limit));
        }
        if was_cut {
            event = event.detail("truncated", true);
        }
        let detail_json = (!event.detail.is_empty()).then(|| fit_details(&mut event.detail));
        Self { event, time: crate::database::now(), detail_json }
    }

    /// Its share of the queue and of the quota.
    pub fn bytes(&self) -> usize {
        let Event { rule, host, method, path, .. } = &self.event;
        let texts = [host, method, path, &self.detail_json].into_iter().flatten();
        ROW_OVERHEAD_BYTES + rule.len() + texts.map(String::len).sum::<usize>()
    }
}

/// Shortens `text` to at most `limit` bytes. True if it was longer.
pub(super) fn cut(text: &mut String, limit: usize) -> bool {
    let too_long = text.len() > limit;
    if too_long {
        text.truncate(text.floor_char_boundary(limit));
        text.shrink_to_fit();
    }
    too_long
}

/// Cuts long values first, so that a short `reason` or `remedy` outlives a huge neighbour.
fn fit_details(details: &mut Map<String, Value>) -> String {
    let json = |details: &Map<_, _>| serde_json::to_string(details).expect("its keys are strings");
    let whole = json(details);
    if whole.len() <= MAX_DETAIL_BYTES {
        return whole;
    }
    // Half, to leave room for punctuation and the marker.
    let mut room = MAX_DETAIL_BYTES / 2;
    details.retain(|key, value| {
        let mut text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        if cut(&mut text, MAX_CUT_VALUE_BYTES) {
            *value = text.into();
        }
        let size = Value::from(key.as_str()).to_string().len() + value.to_string().len();
        room.checked_sub(size).inspect(|left| room = *left).is_some()
    });
    details.insert("truncated".to_owned(), true.into());
    json(details)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> Event {
        Event::new(Kind::Http, Verdict::Deny, "rule")
    }

    #[test]
    fn an_event_within_the_limits_is_untouched() {
        let event = request().path("x".repeat(MAX_PATH_BYTES)).detail("reason", "why");
        assert_eq!(BoundedEvent::new(event.clone()).event, event);
    }

    #[test]
    fn long_text_is_cut_between_characters_and_marked() {
        let event = BoundedEvent::new(request().path("€".repeat(MAX_PATH_BYTES))).event;
        assert_eq!(event.path.unwrap(), "€".repeat(MAX_PATH_BYTES / 3));
        assert_eq!(event.detail["truncated"], true);
    }

    #[test]
    fn a_huge_detail_does_not_push_out_the_remedy() {
        let event = request().detail("a", "\0".repeat(1 << 20)).detail("remedy", "--allow x");
        let bounded = BoundedEvent::new(event);
        assert!(bounded.detail_json.unwrap().len() <= MAX_DETAIL_BYTES);
        assert_eq!(bounded.event.detail["remedy"], "--allow x");
        assert_eq!(bounded.event.detail["truncated"], true);
    }

    #[test]
    fn very_many_details_are_bounded() {
        let event = (0..20_000).fold(request(), |event, key| event.detail(&key.to_string(), 1));
        assert!(BoundedEvent::new(event).detail_json.unwrap().len() <= MAX_DETAIL_BYTES);
    }
}
