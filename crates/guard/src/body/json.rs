//! JSON in which every value knows its bytes.
//!
//! `serde_json` checks the syntax but gives no positions, so a second pass notes where values lie.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::Escaping;

/// Readers recurse, so deeper documents are left to be searched as text.
const MAX_DEPTH: usize = 128;
/// Each takes 12 bytes. The same goes for documents with more.
const MAX_VALUES: usize = 1 << 20;
const MAX_KEY_LIKE_BYTES: usize = 16;

/// One value, or several in a row as in NDJSON.
pub struct Json<'a> {
    source: &'a str,
    /// In the order of the text. A member is its key, then its value.
    nodes: Cow<'a, [Node]>,
}

/// Where a document's values lie, apart from its text.
pub struct Outline(Vec<Node>);

impl Outline {
    pub fn values(&self) -> usize {
        self.0.len()
    }

    pub(super) fn over<'a>(&'a self, source: &'a str) -> Json<'a> {
        Json { source, nodes: Cow::Borrowed(&self.0) }
    }
}

#[derive(Clone, Copy)]
struct Node {
    start: u32,
    end: u32,
    /// The first node that is not inside this one.
    next: u32,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    json: &'a Json<'a>,
    index: usize,
}

impl<'a> Json<'a> {
    /// `None` unless it is valid, and starts with an object or an array.
    pub fn parse(source: &'a str) -> Option<Self> {
        let text = source.trim_start_matches('\u{feff}').trim_ascii_start();
        if !text.starts_with(['{', '[']) || u32::try_from(source.len()).is_err() {
            return None;
        }
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.try_for_each(|value| value.map(drop)).ok()?;
        Some(Self { source, nodes: locate(source.as_bytes(), source.len() - text.len())?.into() })
    }

    pub(super) fn into_outline(self) -> Outline {
        Outline(self.nodes.into_owned())
    }

    pub fn root(&self) -> Value<'_> {
        Value { json: self, index: 0 }
    }

    pub fn roots(&self) -> impl Iterator<Item = Value<'_>> {
        self.siblings(0..self.nodes.len())
    }

    /// Every string in the order of the text, keys too.
    pub fn strings(&self) -> impl Iterator<Item = Value<'_>> {
        let values = (0..self.nodes.len()).map(|index| Value { json: self, index });
        values.filter(|value| value.is_string())
    }

    fn siblings(&self, mut nodes: Range<usize>) -> impl Iterator<Item = Value<'_>> {
        std::iter::from_fn(move || {
            let index = nodes.next()?;
            nodes.start = self.nodes[index].next as usize;
            Some(Value { json: self, index })
        })
    }
}

impl<'a> Value<'a> {
    /// For a string, what is between its quotes.
    pub fn range(self) -> Range<usize> {
        let Node { start, end, .. } = self.json.nodes[self.index];
        let quote = usize::from(self.is_string());
        start as usize + quote..end as usize - quote
    }

    /// The bytes of [`range`](Self::range).
    pub fn raw(self) -> &'a str {
        &self.json.source[self.range()]
    }

    pub fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    /// A string, decoded.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let raw = self.is_string().then(|| self.raw())?;
        // Keys are read many times over, and a vector search takes longer to start than they to read.
        if raw.len() <= MAX_KEY_LIKE_BYTES && raw.bytes().all(|byte| byte != b'\\') {
            return Some(raw.into());
        }
        Some(match Escaping::Json.decode(raw.as_bytes()) {
            Cow::Borrowed(_) => raw.into(),
            Cow::Owned(decoded) => String::from_utf8(decoded).unwrap_or_default().into(),
        })
    }

    /// An array's items. Other values have none.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        self.children(self.is_array())
    }

    /// An object's keys and values, repeated keys too.
    pub fn members(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut children = self.children(self.is_object());
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// The members whose value is not null, by decoded key.
    pub fn fields(self) -> impl Iterator<Item = (Cow<'a, str>, Value<'a>)> {
        let members = self.members().filter(|(_, value)| value.first_byte() != b'n');
        members.filter_map(|(key, value)| Some((key.text()?, value)))
    }

    /// Of repeated keys the last counts, as for most parsers. Null counts as absent.
    pub fn get(self, key: &str) -> Option<Self> {
        self.fields().filter(|(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn text_at(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.text()
    }

    pub fn number_at(self, key: &str) -> Option<u64> {
        self.get(key)?.raw().parse().ok()
    }

    pub fn items_at(self, key: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    fn first_byte(self) -> u8 {
        self.json.source.as_bytes()[self.json.nodes[self.index].start as usize]
    }

    fn children(self, has_them: bool) -> impl Iterator<Item = Value<'a>> {
        let end = if has_them { self.json.nodes[self.index].next as usize } else { 0 };
        self.json.siblings(self.index + 1..end)
    }
}

/// `bytes` are valid JSON from `at` on.
fn locate(bytes: &[u8], mut at: usize) -> Option<Vec<Node>> {
    let mut nodes: Vec<Node> = Vec::new();
    let mut open = Vec::new();
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' | b',' | b':' => continue,
            b'}' | b']' => {
                let next = nodes.len() as u32;
                let node: &mut Node = nodes.get_mut::<usize>(open.pop()?)?;
                (node.end, node.next) = (at as u32, next);
                continue;
            }
            b'{' | b'[' => open.push(nodes.len()),
            b'"' => loop {
                at += memchr::memchr(b'"', bytes.get(at..)?)? + 1;
                let before = bytes[..at - 1].iter().rev();
                if before.take_while(|byte| **byte == b'\\').count() % 2 == 0 {
                    break;
                }
            },
            _ => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                at += bytes[at..].iter().take_while(is_part).count();
            }
        }
        if open.len() > MAX_DEPTH || nodes.len() == MAX_VALUES {
            return None;
        }
        nodes.push(Node { start: start as u32, end: at as u32, next: nodes.len() as u32 + 1 });
    }
    Some(nodes)
}
