//! Reads and changes the strings in a JSON value.

use serde_json::Value;

/// The strings and numbers in a value, a line each and unescaped.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => lines(items),
        Value::Object(fields) => lines(fields.values()),
        other => other.to_string(),
    }
}

pub fn lines<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(plain).collect::<Vec<_>>().join("\n")
}

/// Changes every string in a value.
pub fn rewrite(value: &mut Value, change: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite(field, change)),
        _ => {}
    }
}
