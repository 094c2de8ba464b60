//! Reads the envelope of a JSON-RPC message, strictly enough that its receiver reads the same. No I/O.

use std::collections::HashSet;

use serde_json::json;
use stockade_guard::body::{Json, Value};

use crate::rejection::Rejection;

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
/// Of an id, a method, or the name of a tool or prompt.
pub const MAX_NAME_BYTES: usize = 256;
const MAX_BATCH: usize = 256;
/// Some parsers match fields in any case. This many levels hold the fields that policy goes by.
const STEERING_LEVELS: usize = 2;
/// In the range that JSON-RPC leaves to implementations, and that MCP does not use.
const REFUSED: i32 = -32090;

/// As JSON in one spelling, so that `1` and `"1"` differ and `"a"` and `"\u0061"` do not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(String);

pub struct Envelope {
    pub id: Option<Id>,
    /// Absent in a response.
    pub method: Option<String>,
}

impl Id {
    pub fn read(value: Value) -> Option<Self> {
        let raw = Some(value.raw()).filter(|raw| raw.len() <= MAX_NAME_BYTES)?;
        match value.text() {
            Some(text) => Some(Self(json!(text).to_string())),
            None => raw.parse::<f64>().is_ok().then(|| Self(raw.into())),
        }
    }
}

impl Envelope {
    /// It takes what it can, so that even a message that fails [`check`] can be answered.
    pub fn read(message: Value) -> Self {
        let method = message.text_at("method").filter(|name| name.len() <= MAX_NAME_BYTES);
        Self { id: message.get("id").and_then(Id::read), method: method.map(Into::into) }
    }
}

/// The messages of a line: one, or those of a batch.
pub fn split(line: &[u8]) -> Result<Vec<String>, &'static str> {
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8")?;
    let json = Json::parse(text).ok_or("it is not JSON, or has too many values or levels")?;
    let root = json.root();
    if json.roots().count() > 1 || root.items().count() > MAX_BATCH {
        return Err("it holds too many messages");
    }
    let messages = root.items().chain(root.is_object().then_some(root));
    // To a reader that ends lines at a carriage return too, what follows one would be a message.
    let one_line = |message: Value| message.is_object().then(|| message.raw().replace('\r', " "));
    let messages: Option<Vec<_>> = messages.map(one_line).collect();
    messages.ok_or("it is a list of something other than messages")
}

pub fn check(message: Value, envelope: &Envelope) -> Result<(), &'static str> {
    let is_known = |key: Value| key.text().is_some_and(|key| ENVELOPE_KEYS.contains(&&*key));
    if message.text_at("jsonrpc").as_deref() != Some("2.0") {
        return Err("it is not JSON-RPC 2.0");
    }
    if !message.members().all(|(key, _)| is_known(key)) {
        return Err("it has a field that JSON-RPC does not");
    }
    if message.get("id").is_some() != envelope.id.is_some()
        || message.get("method").is_some() != envelope.method.is_some()
    {
        return Err("its id or method is too long, or of the wrong type");
    }
    if envelope.method.is_some() && message.get("result").or(message.get("error")).is_some() {
        return Err("it is both a request and a response");
    }
    if repeats_a_key(message, 1) { Err("it repeats a key") } else { Ok(()) }
}

/// The response that tells of a refusal.
pub fn error(id: Option<&Id>, Rejection { rule, reason, remedy, .. }: &Rejection) -> Vec<u8> {
    let message = format!("Stockade ({rule}): {reason}");
    let error =
        json!({ "code": REFUSED, "message": message, "data": { "rule": rule, "remedy": remedy } });
    let id = id.map_or("null", |Id(id)| id);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into_bytes()
}

/// The parser has already bounded the depth.
fn repeats_a_key(value: Value, level: usize) -> bool {
    let mut keys = HashSet::new();
    value.items().any(|item| repeats_a_key(item, level + 1))
        || value.members().any(|(key, member)| {
            let key = key.text().unwrap_or_default();
            let key = if level <= STEERING_LEVELS {
                key.to_uppercase().to_lowercase().into()
            } else {
                key
            };
            !keys.insert(key) || repeats_a_key(member, level + 1)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(fields: &str) -> Result<(), &'static str> {
        let text = format!(r#"{{"jsonrpc":"2.0",{fields}}}"#);
        let json = Json::parse(&text).unwrap();
        check(json.root(), &Envelope::read(json.root()))
    }

    #[test]
    fn what_two_parsers_could_read_differently_is_refused() {
        assert_eq!(checked(r#""id":1,"result":{"a":{"k":1,"K":2}},"error":null"#), Ok(()));
        for fields in [
            r#""id":1,"id":2,"result":{}"#,
            r#""id":1,"Result":{}"#,
            r#""id":1,"result":{"tools":[],"toolſ":[]}"#,
            r#""id":1,"result":{"tools":[{"name":"a","n\u0061me":"b"}]}"#,
            r#""id":1,"method":"ping","result":{}"#,
            r#""id":[1],"result":{}"#,
            r#""id":1,"method":7"#,
        ] {
            assert!(checked(fields).is_err(), "{fields}");
        }
    }

    #[test]
    fn a_line_gives_whole_messages_of_one_line_each() {
        assert_eq!(split(b"[{\"a\":\r{}}, {}]\r").unwrap(), ["{\"a\": {}}", "{}"]);
        for line in [&b"{}{}"[..], b"[1]", b"ready", b"{\"a\":\"\xff\"}"] {
            assert!(split(line).is_err());
        }
    }
}
