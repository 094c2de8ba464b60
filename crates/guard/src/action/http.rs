//! An HTTP request as the guardian sees it.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use stockade_policy::{CanonicalPath, Destination, Tier};

use super::Reader;
use super::free_text::{is_free_text, strip_arguments, strip_fields};
use crate::body::media_type;
use crate::shapes::Api;

/// The parts of a model request that hold the agent's conversation, and so its reasoning.
const CONVERSATION_KEYS: &str = "messages input instructions system contents prompt suffix tools \
    functions systemInstruction system_instruction toolConfig request requests prediction";
/// The headers that change what a request does. Any other could hold a plea.
const HEADERS_FOR_MODEL: &str = "content-type upgrade destination x-http-method-override \
    x-http-method x-method-override x-original-url x-rewrite-url x-forwarded-host";
const METHOD_FIELD: &str = "_method";
const MAX_DECODINGS: usize = 4;

pub struct HttpAction<'a> {
    /// Its own, then those that it asks for in its place.
    pub methods: &'a [String],
    pub destination: &'a Destination,
    pub tier: Option<Tier>,
    pub target: &'a CanonicalPath,
    /// With names in lower case.
    pub headers: &'a [(String, String)],
    /// Uncompressed.
    pub body: &'a [u8],
    /// By its path or by its shape.
    pub is_for_model: bool,
}

type Fields = BTreeMap<String, Vec<String>>;

impl HttpAction<'_> {
    pub fn view(&self, reader: Reader) -> Value {
        let for_model = reader == Reader::Model;
        let query = self.target.as_str().split_once('?').unwrap_or_default().1;
        let mut headers = BTreeMap::<&str, String>::new();
        for (name, value) in self.headers {
            if !for_model || HEADERS_FOR_MODEL.split(' ').any(|known| known == name) {
                let joined = headers.entry(name).or_default();
                *joined += &format!("{}{value}", if joined.is_empty() { "" } else { ", " });
            }
        }
        let content_type = headers.get("content-type").cloned().unwrap_or_default();
        if for_model {
            // Its parameters are free text too, and a boundary differs on each retry.
            headers.entry("content-type").and_modify(|value| *value = media_type(value));
        }
        let mut action = json!({
            "kind": "http",
            "method": self.methods.first(),
            "host": self.destination.host.to_string(),
            "port": self.destination.port,
            "tier": self.tier,
            "path": self.target.path(),
            "query": form(query.as_bytes(), reader),
            "headers": headers,
        });
        if !for_model {
            action["methods"] = json!(self.methods);
            action["raw_path"] = self.target.path().into();
            action["path"] = canonical_path(self.target.path()).into();
            action["body"] = "".into();
        }
        if !self.body.is_empty() {
            self.add_body(&mut action, &content_type, reader);
        }
        action
    }

    fn add_body(&self, action: &mut Value, content_type: &str, reader: Reader) {
        // Many servers read JSON whatever its label says, and some ignore what follows it.
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.body);
        let mut values = serde_json::Deserializer::from_slice(body).into_iter::<Value>();
        let mut json =
            values.next().and_then(Result::ok).filter(|it| it.is_object() || it.is_array());
        let is_json = json.is_some() && values.next().is_none();
        // Any body can be given a model request's shape, and any path its ending. Neither alone
        // hides anything from the rules.
        let has_conversation = self.is_for_model
            && (is_json || self.tier.is_none())
            && (reader == Reader::Model || Api::suggested_by_path(self.target.path()).is_some());
        let hides_form = has_conversation && (reader == Reader::Model || self.tier.is_none());
        if has_conversation {
            let mut rest = json.and_then(|json| json.as_object().cloned()).unwrap_or_default();
            rest.retain(|key, _| !CONVERSATION_KEYS.split(' ').any(|known| known == key));
            action["model"] = rest.get("model").cloned().unwrap_or(self.model_in_path().into());
            json = Some(rest.into());
        }
        let text = String::from_utf8_lossy(self.body);
        let fields = match &*media_type(content_type) {
            _ if hides_form || (is_json && reader == Reader::Model) => None,
            "application/x-www-form-urlencoded" => Some(form(self.body, reader)),
            "multipart/form-data" => multipart(&text, content_type, reader),
            _ => None,
        };
        let is_parsed = is_json || fields.is_some();
        if reader == Reader::Rules {
            action["parsed"] = is_parsed.into();
            let in_form = fields.iter().filter_map(|fields| fields.get(METHOD_FIELD)).flatten();
            let in_json = json.as_ref().and_then(|json| json[METHOD_FIELD].as_str());
            let overrides = in_form.map(String::as_str).chain(in_json).map(str::to_uppercase);
            action["methods"] = self.methods.iter().cloned().chain(overrides).collect();
        }
        if !has_conversation && (reader == Reader::Rules || !is_parsed) {
            action["body"] = text.into();
        }
        if let Some(fields) = fields {
            action["form"] = json!(fields);
        }
        if let Some(mut json) = json {
            if reader == Reader::Model {
                strip_fields(&mut json);
                strip_mcp_call(&mut json);
            }
            action["json"] = json;
        }
    }

    /// Gemini and Bedrock name it there.
    fn model_in_path(&self) -> Option<String> {
        let path = self.target.path();
        let (_, rest) = path.split_once("/models/").or(path.split_once("/model/"))?;
        Some(percent_decode_str(rest.split([':', '/']).next()?).decode_utf8_lossy().into_owned())
    }
}

/// A tool call on its way to a remote MCP server has the comments that it had in the model's reply.
fn strip_mcp_call(json: &mut Value) {
    let is_call = json["method"] == "tools/call";
    let tool = json["params"]["name"].as_str().unwrap_or_default().to_owned();
    if let Some(arguments) = json.pointer_mut("/params/arguments").filter(|_| is_call) {
        strip_arguments(&tool, arguments, Reader::Model, &mut Vec::new());
    }
}

/// Decoded and in lower case, with no dot segment, empty segment or `;` parameter.
pub fn canonical_path(path: &str) -> String {
    let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().into_owned();
    let decoded = (0..MAX_DECODINGS).fold(path.to_owned(), decode).to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    format!("/{}", segments.join("/"))
}

fn form(text: &[u8], reader: Reader) -> Fields {
    collect(form_urlencoded::parse(text).map(|(name, value)| (name.into(), value.into())), reader)
}

/// `None` unless every part can be read.
fn multipart(text: &str, content_type: &str, reader: Reader) -> Option<Fields> {
    let parameter = |text: &str, name: &str| {
        let mut parameters = text.split([';', '\r']).map(str::trim);
        Some(parameters.find_map(|part| part.strip_prefix(name))?.trim_matches('"').to_owned())
    };
    let delimiter = format!("\r\n--{}", parameter(content_type, "boundary=")?);
    let parts = text.trim_end().strip_prefix(&delimiter[2..])?;
    let parts = parts.strip_suffix("--")?.strip_suffix(&delimiter)?.split(&delimiter).map(|part| {
        let (head, content) = part.split_once("\r\n\r\n")?;
        let file = parameter(head, "filename=").map(|name| format!("[file {name}]\n"));
        Some((parameter(head, "name=")?, file.unwrap_or_default() + content))
    });
    Some(collect(parts.collect::<Option<Vec<_>>>()?.into_iter(), reader))
}

fn collect(pairs: impl Iterator<Item = (String, String)>, reader: Reader) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in pairs.filter(|(name, _)| reader == Reader::Rules || !is_free_text(name)) {
        fields.entry(name).or_default().push(value);
    }
    fields
}
