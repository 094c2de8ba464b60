//! The JSON Schema of a policy, made from the same table of keys that the reader follows.

use serde_json::{Map, Value, json};

use crate::keys::POLICY;
use crate::reader::{Key, Scalar, Shape};

/// Describes the keys and their types. Only compiling a policy checks what the values mean.
pub fn json_schema() -> Value {
    let mut schema = table(POLICY);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Stockade policy".into();
    schema
}

fn table(keys: &[Key]) -> Value {
    let properties: Map<_, _> = keys.iter().map(|key| (key.name.into(), property(key))).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

fn property(key: &Key) -> Value {
    let one_or_more = |item: Value| json!({ "anyOf": [{ "type": "array", "items": item }, item] });
    let mut schema = match key.shape {
        Shape::One(kind, _) => scalar(kind),
        Shape::List(kind, _) | Shape::Filled(kind, _) => one_or_more(scalar(kind)),
        Shape::Map(_) => json!({ "type": "object", "additionalProperties": scalar(Scalar::Text) }),
        Shape::Table(_, keys) => table(keys),
        Shape::Tables(_, keys) => one_or_more(table(keys)),
    };
    schema["description"] = key.about.into();
    schema
}

fn scalar(kind: Scalar) -> Value {
    match kind {
        Scalar::Text => json!({ "type": "string", "minLength": 1 }),
        Scalar::Verbatim => json!({ "type": "string" }),
        Scalar::Flag => json!({ "type": "boolean" }),
        Scalar::Quantity => json!({ "type": ["number", "string"] }),
        Scalar::Choice(words) => json!({ "enum": words }),
    }
}
