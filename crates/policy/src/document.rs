//! TOML and JSON as one tree in which every value knows its place.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use crate::error::{Place, PolicyError, Source};
use crate::text;

pub(crate) struct Node {
    pub value: Value,
    pub place: Place,
}

pub(crate) enum Value {
    Text(String),
    /// In decimal. Numbers are parsed by the same code as flags.
    Number(String),
    Flag(bool),
    List(Vec<Node>),
    /// In the order written.
    Table(Vec<Field>),
    /// Something that no key takes, described for an error.
    Other(&'static str),
}

pub(crate) struct Field {
    pub name: String,
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn from_toml(text: &str, file: &Path) -> Result<Self, PolicyError> {
        let source = source(text, file)?;
        let table = DeTable::parse(&source.text).map_err(|error| {
            syntax_error(&source, error.span().map_or(0, |span| span.start), error.message())
        })?;
        Ok(toml_node(&source, 0, &DeValue::Table(table.into_inner())))
    }

    pub fn from_json(text: &str, file: &Path) -> Result<Self, PolicyError> {
        let source = source(text, file)?;
        json_node(&source, parse_json(&source, &source.text)?, 0)
    }

    pub fn fields(&self, key: &str) -> Result<&[Field], PolicyError> {
        match &self.value {
            Value::Table(fields) => Ok(fields),
            _ => Err(self.mismatch(key, "a table")),
        }
    }

    /// A lone value stands for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self, key: &str) -> Result<&str, PolicyError> {
        match &self.value {
            Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.place.error(text::NOT_UNICODE))
            }
            Value::Text(text) => Ok(text),
            _ => Err(self.mismatch(key, "text in quotes")),
        }
    }

    pub fn number_or_text(&self, key: &str) -> Result<&str, PolicyError> {
        match &self.value {
            Value::Number(text) | Value::Text(text) => Ok(text),
            _ => Err(self.mismatch(key, "a number or text in quotes")),
        }
    }

    pub fn flag(&self, key: &str) -> Result<&'static str, PolicyError> {
        match self.value {
            Value::Flag(flag) => Ok(if flag { "true" } else { "false" }),
            _ => Err(self.mismatch(key, "true or false, with no quotes")),
        }
    }

    fn mismatch(&self, key: &str, expected: &str) -> PolicyError {
        let found = match self.value {
            Value::Text(_) => "text",
            Value::Number(_) => "a number",
            Value::Flag(_) => "true or false",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
            Value::Other(what) => what,
        };
        let error = self.place.error(format!("`{key}` takes {expected}, not {found}"));
        error.without_line_if(matches!(key, "env" | "secrets"))
    }
}

fn source(text: &str, file: &Path) -> Result<Arc<Source>, PolicyError> {
    if text.len() > MAX_DOCUMENT_BYTES {
        return Err(PolicyError::new(format!("{} is larger than 1 MiB", file.display())));
    }
    Ok(Arc::new(Source { file: file.to_owned(), text: text::normalise(text) }))
}

fn syntax_error(source: &Arc<Source>, offset: usize, message: &str) -> PolicyError {
    let (before, line) = source.line_at(offset);
    let (head, tail) = source.text.split_at(source.text.floor_char_boundary(offset));
    let habit = if line.trim_start().starts_with("```") {
        Some("this line is a Markdown code fence; remove it and the one that pairs with it")
    } else if line.trim_start().starts_with("//") || line[before.len()..].starts_with("//") {
        Some("`//` does not start a comment here; TOML comments start with `#`, and JSON has none")
    } else if head.trim_end().ends_with(',') && tail.starts_with(['}', ']']) {
        Some("remove the comma before this bracket")
    } else {
        None
    };
    let cause = habit.map(str::to_owned).or_else(|| text::look_alike(line));
    let message = cause.unwrap_or_else(|| message.to_owned());
    Place::File(source.clone(), offset).error(message)
}

/// The parser has already bounded the depth.
fn toml_node(source: &Arc<Source>, offset: usize, value: &DeValue) -> Node {
    let value = match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or(Value::Other("so large a number"), |n| Value::Number(n.to_string())),
        DeValue::Float(number) => decimal(number.as_str()),
        DeValue::Boolean(flag) => Value::Flag(*flag),
        DeValue::Datetime(_) => Value::Other("a date or time"),
        DeValue::Array(items) => Value::List(
            items.iter().map(|item| toml_node(source, item.span().start, item.get_ref())).collect(),
        ),
        DeValue::Table(table) => {
            let mut pairs: Vec<_> = table.iter().collect();
            pairs.sort_by_key(|(key, _)| key.span().start);
            let fields = pairs.into_iter().map(|(key, value)| Field {
                name: key.get_ref().to_string(),
                place: Place::File(source.clone(), key.span().start),
                node: toml_node(source, value.span().start, value.get_ref()),
            });
            Value::Table(fields.collect())
        }
    };
    Node { value, place: Place::File(source.clone(), offset) }
}

/// A raw value borrows from the source, so its address gives its place.
fn json_node(source: &Arc<Source>, raw: &RawValue, depth: usize) -> Result<Node, PolicyError> {
    let place_of = |raw: &RawValue| Place::File(source.clone(), offset_in(source, raw.get()));
    let (text, place) = (raw.get(), place_of(raw));
    if depth > MAX_JSON_DEPTH {
        return Err(place.error("this is nested more deeply than any policy"));
    }
    let value = match text.as_bytes().first() {
        Some(b'"') => Value::Text(parse_json(source, text)?),
        Some(b't' | b'f') => Value::Flag(text == "true"),
        Some(b'n') => Value::Other("null"),
        Some(b'[') => {
            let items = parse_json::<Vec<&RawValue>>(source, text)?.into_iter();
            let nodes = items.map(|item| json_node(source, item, depth + 1));
            Value::List(nodes.collect::<Result<_, _>>()?)
        }
        Some(b'{') => {
            let (mut fields, mut seen) = (Vec::new(), HashSet::new());
            for (key, value) in parse_json::<Members>(source, text)?.0 {
                let (name, place): (String, _) = (parse_json(source, key.get())?, place_of(key));
                // Keeping the last one, as JSON parsers do, could drop a deny list.
                if !seen.insert(name.clone()) {
                    return Err(place.error("duplicate key"));
                }
                fields.push(Field { name, place, node: json_node(source, value, depth + 1)? });
            }
            Value::Table(fields)
        }
        _ => decimal(text),
    };
    Ok(Node { value, place })
}

fn parse_json<'a, T: Deserialize<'a>>(
    source: &Arc<Source>,
    part: &'a str,
) -> Result<T, PolicyError> {
    serde_json::from_str(part).map_err(|error| {
        let lines_before = part.split_inclusive('\n').take(error.line().saturating_sub(1));
        let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let message = error.to_string();
        let message = message.split(" at line ").next().unwrap_or_default();
        syntax_error(source, offset_in(source, part) + offset, message)
    })
}

/// Programs that write `2000.0` or `2e3` mean the whole number.
fn decimal(text: &str) -> Value {
    Value::Number(text.parse::<f64>().map_or_else(|_| text.to_owned(), |number| number.to_string()))
}

fn offset_in(source: &Source, part: &str) -> usize {
    part.as_ptr().addr() - source.text.as_ptr().addr()
}

/// A JSON object's members, with duplicates kept.
pub(crate) struct Members<'a>(pub Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Room for some 30,000 hosts.
const MAX_DOCUMENT_BYTES: usize = 1024 * 1024;
/// A policy is five levels deep. Each level is parsed again, so this also bounds the time.
const MAX_JSON_DEPTH: usize = 8;
