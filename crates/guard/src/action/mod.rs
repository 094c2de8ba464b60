//! An action as the guardian sees it: what would be done, with nothing of why.

mod free_text;
mod http;

pub use http::{HttpAction, canonical_path};
use serde_json::{Map, Value, json};

use crate::code::{self, Doubtful};

/// Rules cannot be persuaded, so they are shown whatever might have an effect. A model is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Rules,
    Model,
}

impl Reader {
    fn doubtful(self) -> Doubtful {
        match self {
            Self::Rules => Doubtful::Kept,
            Self::Model => Doubtful::Removed,
        }
    }
}

/// `variables` are those that the command sets for itself.
pub fn command(words: &[String], variables: &[(String, String)], reader: Reader) -> Value {
    let words = code::words_without_comments(words, reader.doubtful());
    let line = code::shell_line(&words).map_or_else(|| quoted(&words), str::to_owned);
    let mut action = json!({ "kind": "command", "command": line });
    if reader == Reader::Rules {
        action["commands"] = json!(code::simple_commands_of(&words));
        action["argv"] = json!(words);
        let values = variables.iter().map(|(name, value)| (name.clone(), json!(value)));
        action["env"] = Map::from_iter(values).into();
    } else if !variables.is_empty() {
        action["env"] = variables.iter().map(|(name, _)| json!(name)).collect();
    }
    action
}

pub fn tool_call(tool: &str, arguments: &Value, reader: Reader) -> Value {
    let (mut arguments, mut commands) = (arguments.clone(), Vec::new());
    free_text::strip_arguments(tool, &mut arguments, reader, &mut commands);
    let mut action = json!({ "kind": "tool_call", "tool": tool, "arguments": arguments });
    if reader == Reader::Rules {
        action["commands"] = json!(commands);
    }
    action
}

fn quoted(words: &[String]) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || "-_./:=@%+,".contains(c);
    let words = words.iter().map(|word| match !word.is_empty() && word.chars().all(is_bare) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    });
    words.collect::<Vec<_>>().join(" ")
}
