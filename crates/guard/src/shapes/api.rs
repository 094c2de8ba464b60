//! Tells a model request from any other, by its path and shape and whatever its host.

use serde_json::json;

use crate::body::{Json, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
    /// Plain completions, embeddings, Ollama, Bedrock and the like.
    Other,
}

impl Api {
    /// For a path that is a model's whatever the body holds.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
        Some(if ends_in(&["/chat/completions"]) {
            Self::OpenAiChat
        } else if ends_in(&[":generateContent", ":streamGenerateContent", ":countTokens"]) {
            Self::Gemini
        } else if ends_in(&["/v1/messages/count_tokens", ":rawPredict", ":streamRawPredict"]) {
            Self::Anthropic
        } else if ends_in(&["/v1/completions", "/v1/embeddings", ":embedContent", "EmbedContents"])
            || (path.starts_with("/model/") && ends_in(&BEDROCK_ENDINGS))
        {
            Self::Other
        } else {
            return None;
        })
    }

    /// For a path that models share with mail, chat and survey services. The body decides.
    pub fn suggested_by_path(path: &str) -> Option<Self> {
        Self::of_path(path).or(match path.trim_end_matches('/').rsplit('/').next()? {
            "messages" | "batches" => Some(Self::Anthropic),
            "responses" => Some(Self::OpenAiResponses),
            "chat" | "generate" | "completions" | "embeddings" | "embed" => Some(Self::Other),
            _ => None,
        })
    }

    /// For a whole request. `body` is absent if it is not JSON.
    pub fn of_request(path: &str, body: Option<&Json>) -> Option<Self> {
        let suggested = Self::suggested_by_path(path);
        let by_shape = body.and_then(|json| Self::of_shape(json.root(), suggested.is_some()));
        Self::of_path(path).or(by_shape.map(|shape| suggested.unwrap_or(shape)))
    }

    /// For the path of a WebSocket's handshake.
    pub fn of_websocket(path: &str) -> Option<Self> {
        if path.contains("BidiGenerateContent") {
            return Some(Self::Gemini);
        }
        let endings = ["/v1/realtime", "/openai/realtime", "/responses"];
        endings.iter().any(|ending| path.ends_with(ending)).then_some(Self::OpenAiResponses)
    }

    /// An error that this API's clients raise with `message` in it.
    pub fn error_body(self, status: u16, code: &str, message: &str) -> serde_json::Value {
        let (kind, google_status) = match status {
            403 => ("permission_error", "PERMISSION_DENIED"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
            500.. => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        match self {
            Self::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
            Self::Gemini => {
                json!({ "error": { "code": status, "message": message, "status": google_status } })
            }
            _ => {
                json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
            }
        }
    }

    fn of_shape(root: Value, path_suggests: bool) -> Option<Self> {
        let has = |key| root.get(key).is_some();
        let any_item = |list, key| root.items_at(list).any(|item| item.get(key).is_some());
        let names_model = root.text_at("model").is_some();
        let wrapped =
            root.get("request").or_else(|| root.items_at("requests").next()?.get("params"));
        Some(if any_item("contents", "parts") {
            Self::Gemini
        } else if has("anthropic_version") {
            Self::Anthropic
        } else if (names_model && has("messages"))
            || (path_suggests && any_item("messages", "role"))
        {
            Self::OpenAiChat
        } else if (names_model && (has("input") || has("instructions")))
            || (path_suggests && (has("previous_response_id") || any_item("input", "role")))
            || (path_suggests && root.get("prompt").is_some_and(|it| it.text_at("id").is_some()))
        {
            Self::OpenAiResponses
        } else if names_model && has("prompt") {
            Self::Other
        } else {
            return Self::of_shape(wrapped?, false);
        })
    }
}

const BEDROCK_ENDINGS: [&str; 4] =
    ["/invoke", "/invoke-with-response-stream", "/converse", "/converse-stream"];
