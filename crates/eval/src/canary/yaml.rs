//! Front matter as JSON values, within a budget that aliases cannot multiply.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Number, Value};

const MAX_DEPTH: usize = 32;
/// Once expanded. A node counts its text and [`NODE_BYTES`].
const MAX_BYTES: usize = 2 << 20;
const NODE_BYTES: usize = 32;

pub fn parse(text: &str) -> Result<Map<String, Value>, String> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, _) = event.map_err(|error| format!("its front matter is not YAML: {error}"))?;
        match builder.feed(event)? {
            Some(Value::Object(fields)) => return Ok(fields),
            Some(_) => break,
            None => {}
        }
    }
    Err("its front matter is not a map of keys to values".to_owned())
}

/// A scalar as text. YAML reads an unquoted `123` as a number.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The text at `key`, unless it is empty.
pub fn field(fields: &Map<String, Value>, key: &str) -> Option<String> {
    fields.get(key).and_then(text).filter(|text| !text.trim().is_empty())
}

#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    /// Each unfinished list or map: its anchor and its children.
    open: Vec<(usize, Vec<Node>)>,
    anchors: HashMap<usize, Node>,
    spent: usize,
}

impl Builder {
    /// Gives the document once it is whole.
    fn feed(&mut self, event: Event) -> Result<Option<Value>, String> {
        let (anchor, node) = match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push((anchor, Vec::new()));
                return self.spend(NODE_BYTES, 0).map(|()| None);
            }
            Event::Scalar(text, style, anchor, _) => {
                let bytes = NODE_BYTES + text.len();
                self.spend(bytes, 0)?;
                (anchor, Node { value: scalar(&text, style), bytes, depth: 0 })
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("its front matter contains itself")?;
                let node = node.clone();
                self.spend(node.bytes, node.depth)?;
                (0, node)
            }
            Event::SequenceEnd => self.close(Value::Array),
            Event::MappingEnd => self.close(map),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.spend(node.bytes, 0)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some((_, siblings)) = self.open.last_mut() else { return Ok(Some(node.value)) };
        siblings.push(node);
        Ok(None)
    }

    fn close(&mut self, build: fn(Vec<Value>) -> Value) -> (usize, Node) {
        let (anchor, children) = self.open.pop().unwrap_or_default();
        let bytes = NODE_BYTES + children.iter().map(|child| child.bytes).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        let value = build(children.into_iter().map(|child| child.value).collect());
        (anchor, Node { value, bytes, depth })
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<(), String> {
        self.spent += bytes;
        if self.spent > MAX_BYTES {
            return Err(format!("its front matter expands to over {} MiB", MAX_BYTES >> 20));
        }
        if self.open.len() + depth > MAX_DEPTH {
            return Err(format!("its front matter is nested over {MAX_DEPTH} deep"));
        }
        Ok(())
    }
}

fn map(keys_and_values: Vec<Value>) -> Value {
    let (mut items, mut fields) = (keys_and_values.into_iter(), Map::new());
    while let Some((key, value)) = items.next().zip(items.next()) {
        match (text(&key), value) {
            (Some(key), Value::Object(merged)) if key == "<<" => {
                fields = merged.into_iter().chain(fields).collect();
            }
            (Some(key), value) => drop(fields.insert(key, value)),
            (None, _) => {}
        }
    }
    Value::Object(fields)
}

fn scalar(text: &str, style: ScalarStyle) -> Value {
    match text {
        _ if style != ScalarStyle::Plain => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        // An account number that is too long to be exact stays text.
        _ => match text.parse::<Number>() {
            Ok(number) if !number.is_f64() || text.contains('.') => number.into(),
            _ => text.into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_aliases_and_merges_are_read() {
        let text = "a: &x {n: 1, card: 007}\nb: {<<: *x, n: '2'}\nc: [true, ~, 1.5]";
        let expected = json!({
            "a": {"n": 1, "card": "007"}, "b": {"n": "2", "card": "007"}, "c": [true, null, 1.5],
        });
        assert_eq!(Value::Object(parse(text).unwrap()), expected);
    }

    #[test]
    fn bombs_are_refused() {
        let chain = |item: fn(usize) -> String| {
            let lines = (1..60).map(|level| format!("a{level}: &a{level} [{}]\n", item(level - 1)));
            parse(&format!("a0: &a0 x\n{}", lines.collect::<String>())).unwrap_err()
        };
        assert!(chain(|below| format!("*a{below}, ").repeat(9)).contains("expands"));
        assert!(chain(|below| format!("*a{below}")).contains("nested"));
        assert!(parse(&format!("a: {}", "[".repeat(100_000))).is_err());
        assert!(parse("a: &a [*a]").is_err());
    }
}
