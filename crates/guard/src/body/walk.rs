//! Takes a body apart, layer by layer, down to its texts.

use std::ops::Range;

use memchr::memmem;

use super::nesting::MAX_LAYERS;
use super::{Edit, Escaping, Json, Nesting, Outline, Value, apply, media_type, opaque_content};

/// A shorter number is no phone, card or password.
const MIN_NUMBER_DIGITS: usize = 7;
/// The longest that RFC 2046 allows.
const MAX_BOUNDARY_BYTES: usize = 70;

/// One text, decoded.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub text: &'a str,
    /// The JSON key or form field that holds it.
    pub field: Option<&'a str>,
    /// It is a JSON number, which an edit turns into a string.
    pub is_number: bool,
}

pub trait Visitor {
    /// Called before each string and number of a JSON body. False passes it over.
    fn enter(&mut self, _range: Range<usize>, _field: Option<&str>) -> bool {
        true
    }

    /// Called after the last text of a string or number that was entered.
    fn leave(&mut self) {}

    /// Returns edits that are in order, do not overlap, and lie on character boundaries.
    fn visit(&mut self, text: Text) -> Vec<Edit>;

    /// Something was passed over because it is not text.
    fn opaque(&mut self, _what: &'static str) {}
}

/// A body whose format has been worked out. What it holds counts for more than its label.
pub struct Document<'a> {
    bytes: &'a [u8],
    format: Format<'a>,
}

enum Format<'a> {
    Json(Json<'a>),
    Form,
    Multipart { delimiter: String },
    Events,
    Text,
    Opaque(&'static str),
}

impl<'a> Document<'a> {
    pub fn new(bytes: &'a [u8], content_type: &str) -> Self {
        let media = media_type(content_type);
        let format = if let Some(json) = str::from_utf8(bytes).ok().and_then(Json::parse) {
            Format::Json(json)
        } else if let Some(delimiter) = delimiter(&media, content_type) {
            Format::Multipart { delimiter }
        } else if let Some(what) = opaque_content(&media, bytes) {
            Format::Opaque(what)
        } else if media == "text/event-stream" {
            Format::Events
        // curl gives this label to any file that it is told to send.
        } else if media == Self::FORM && bytes.iter().all(u8::is_ascii_graphic) {
            Format::Form
        } else {
            Format::Text
        };
        Self { bytes, format }
    }

    /// `outline` is of these very bytes.
    pub fn outlined(bytes: &'a [u8], outline: &'a Outline) -> Self {
        let json = str::from_utf8(bytes).ok().map(|source| outline.over(source));
        Self { bytes, format: json.map_or(Format::Text, Format::Json) }
    }

    /// Spares parsing the same bytes again. `None` unless they are JSON.
    pub fn into_outline(self) -> Option<Outline> {
        match self.format {
            Format::Json(json) => Some(json.into_outline()),
            _ => None,
        }
    }

    pub const FORM: &'static str = "application/x-www-form-urlencoded";

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn json(&self) -> Option<&Json<'a>> {
        match &self.format {
            Format::Json(json) => Some(json),
            _ => None,
        }
    }

    /// Shows `visitor` each text, and returns its edits as edits of the body.
    pub fn walk(&self, visitor: &mut dyn Visitor) -> Vec<Edit> {
        let mut walker = Walker { visitor, layer: 0 };
        match &self.format {
            Format::Json(json) => walker.json(json, None),
            Format::Form => walker.form(self.bytes),
            Format::Multipart { delimiter } => walker.multipart(self.bytes, delimiter),
            Format::Events => walker.events(self.bytes),
            Format::Text => walker.bytes(self.bytes, None),
            Format::Opaque(what) => {
                walker.visitor.opaque(what);
                Vec::new()
            }
        }
    }
}

/// Each method returns edits of the input that it was given.
struct Walker<'a> {
    visitor: &'a mut dyn Visitor,
    layer: usize,
}

impl Walker<'_> {
    fn json(&mut self, json: &Json, field: Option<&str>) -> Vec<Edit> {
        let mut edits = Vec::new();
        json.roots().for_each(|root| self.value(root, field, &mut edits));
        edits
    }

    fn value(&mut self, value: Value, field: Option<&str>, edits: &mut Vec<Edit>) {
        for item in value.items() {
            self.value(item, field, edits);
        }
        let mut label = None;
        for (key, member) in value.members() {
            self.value(key, None, edits);
            let key = key.text();
            // In `{"name": "DB_PASSWORD", "value": "..."}` it is the name that says what the value is.
            let named = match key.as_deref() {
                Some("value") => label.get_or_insert_with(|| value.text_at("name")).as_deref(),
                _ => None,
            };
            self.value(member, named.or(key.as_deref()), edits);
        }
        let (range, raw) = (value.range(), value.raw());
        let is_long_number =
            raw.len() >= MIN_NUMBER_DIGITS && raw.bytes().all(|byte| byte.is_ascii_digit());
        if !(value.is_string() || is_long_number)
            || (self.layer == 0 && !self.visitor.enter(range.clone(), field))
        {
            return;
        }
        if value.is_string() {
            let inside = self.escaped(Escaping::Json, raw.as_bytes(), field);
            edits.extend(inside.into_iter().map(|edit| edit.shifted(range.start)));
        } else {
            let inside = self.visitor.visit(Text { text: raw, field, is_number: true });
            if !inside.is_empty() {
                let edited = apply(raw.as_bytes(), &inside);
                let text = serde_json::Value::from(String::from_utf8_lossy(&edited)).to_string();
                edits.push(Edit { range, text });
            }
        }
        if self.layer == 0 {
            self.visitor.leave();
        }
    }

    fn escaped(&mut self, escaping: Escaping, raw: &[u8], field: Option<&str>) -> Vec<Edit> {
        self.layer += 1;
        let edits = self.bytes(&escaping.decode(raw), field);
        self.layer -= 1;
        escaping.lift(raw, edits)
    }

    /// Text in an older character set is read between its bytes that are not UTF-8.
    fn bytes(&mut self, bytes: &[u8], field: Option<&str>) -> Vec<Edit> {
        if let Ok(text) = str::from_utf8(bytes) {
            return self.text(text, field);
        }
        let runs = bytes.utf8_chunks().map(|chunk| chunk.valid());
        runs.flat_map(|run| within(bytes, run.as_bytes(), self.text(run, field))).collect()
    }

    fn text(&mut self, text: &str, field: Option<&str>) -> Vec<Edit> {
        if text.is_empty() {
            return Vec::new();
        }
        if self.layer <= MAX_LAYERS {
            if let Some(json) = Json::parse(text) {
                return self.json(&json, field);
            }
            // JSON that is cut short, or that only a lenient parser takes, still has escapes.
            if Nesting::opens_like_json(text) {
                let decoded = Escaping::Json.decode(text.as_bytes());
                let decoded = String::from_utf8_lossy(&decoded);
                let edits = self.visitor.visit(Text { text: &decoded, field, is_number: false });
                return Escaping::Json.lift(text.as_bytes(), edits);
            }
        }
        self.visitor.visit(Text { text, field, is_number: false })
    }

    fn form(&mut self, bytes: &[u8]) -> Vec<Edit> {
        let mut edits = Vec::new();
        for pair in bytes.split(|byte| *byte == b'&') {
            let mut field = None;
            for half in pair.splitn(2, |byte| *byte == b'=') {
                let inside = self.escaped(Escaping::Form, half, field.as_deref());
                edits.extend(within(bytes, half, inside));
                field.get_or_insert_with(|| {
                    String::from_utf8_lossy(&Escaping::Form.decode(half)).into_owned()
                });
            }
        }
        edits
    }

    fn multipart(&mut self, bytes: &[u8], delimiter: &str) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut start = 0;
        for end in memmem::find_iter(bytes, delimiter).chain([bytes.len()]) {
            let part = &bytes[start..end];
            start = end + delimiter.len();
            let head_end = memmem::find(part, b"\r\n\r\n").map_or(0, |at| at + 4);
            let (head, content) = part.split_at(head_end);
            let content = content.strip_suffix(b"\r\n").unwrap_or(content);
            edits.extend(within(bytes, head, self.bytes(head, None)));
            match opaque_content("", content) {
                Some(what) => self.visitor.opaque(what),
                None => edits.extend(within(bytes, content, self.bytes(content, part_name(head)))),
            }
        }
        edits
    }

    fn events(&mut self, bytes: &[u8]) -> Vec<Edit> {
        let lines = bytes.split(|byte| matches!(byte, b'\r' | b'\n'));
        let contents = lines.map(|line| line.strip_prefix(b"data:").unwrap_or(line));
        contents.flat_map(|content| within(bytes, content, self.bytes(content, None))).collect()
    }
}

/// Turns edits of `part`, a slice of `whole`, into edits of `whole`.
fn within(whole: &[u8], part: &[u8], edits: Vec<Edit>) -> impl Iterator<Item = Edit> + use<> {
    let offset = part.as_ptr().addr() - whole.as_ptr().addr();
    edits.into_iter().map(move |edit| edit.shifted(offset))
}

fn delimiter(media: &str, content_type: &str) -> Option<String> {
    let mut parameters = content_type.split(';').filter_map(|part| part.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    let boundary = value.trim().trim_matches('"');
    (media.starts_with("multipart/") && (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()))
        .then(|| format!("--{boundary}"))
}

/// The name of a plain field. That of a file's field says nothing about what the file holds.
fn part_name(head: &[u8]) -> Option<&str> {
    let head = str::from_utf8(head).ok().filter(|head| !head.contains("filename"))?;
    head.split_once("name=\"")?.1.split('"').next()
}
