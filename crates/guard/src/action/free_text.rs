//! Takes descriptions and comments out of structured input.

use serde_json::{Map, Value};

use super::Reader;
use crate::code::{self, CODE_KEYS, COMMAND_KEYS, CONTENT_KEYS, Language, PATH_KEYS};

/// A field whose name ends in one of these tells why, and not what.
const FREE_TEXT_WORDS: &str = "analysis comment comments desc description explanation goal intent \
    intention justification motivation note notes objective plan purpose rationale reason \
    reasoning reasons remark remarks summary thinking thought thoughts why";

/// As in `reason`, `X-Reason`, `user[reason]` or `changeReason`.
pub(super) fn is_free_text(name: &str) -> bool {
    let name = name.trim_end_matches(']');
    let ends_in = |word: &str| {
        let (before, ending) = name.split_at_checked(name.len().checked_sub(word.len())?)?;
        let starts_word = !before.ends_with(char::is_alphanumeric)
            || ending.starts_with(|first: char| first.is_ascii_uppercase());
        Some(starts_word && ending.eq_ignore_ascii_case(word))
    };
    FREE_TEXT_WORDS.split(' ').any(|word| ends_in(word) == Some(true))
}

/// At every depth.
pub(super) fn strip_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip_fields),
        Value::Object(members) => {
            drop_free_text(members);
            members.values_mut().for_each(strip_fields);
        }
        _ => {}
    }
}

/// Also collects the simple commands of every shell line in them.
pub(super) fn strip_arguments(
    tool: &str,
    arguments: &mut Value,
    reader: Reader,
    commands: &mut Vec<Vec<String>>,
) {
    match (reader, &mut *arguments) {
        // Deeper down, such a field is part of what the tool sends on.
        (Reader::Rules, Value::Object(members)) => drop_free_text(members),
        _ => strip_fields(arguments),
    }
    Comments { reader, commands }.strip(arguments, "", Language::named(tool));
}

fn drop_free_text(members: &mut Map<String, Value>) {
    let is_text = |value: &Value| match value {
        Value::Array(items) => items.iter().all(Value::is_string),
        other => other.is_string(),
    };
    members.retain(|name, value| !(is_text(value) && is_free_text(name)));
}

struct Comments<'a> {
    reader: Reader,
    commands: &'a mut Vec<Vec<String>>,
}

impl Comments<'_> {
    /// `language` is what the tool's name, or a field beside this one, says.
    fn strip(&mut self, value: &mut Value, key: &str, language: Option<Language>) {
        let doubtful = self.reader.doubtful();
        if let Some(words) = argument_list(value, key) {
            let words = code::words_without_comments(&words, doubtful);
            self.commands.extend(code::simple_commands_of(&words));
            return *value = words.into();
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.strip(it, key, language)),
            Value::Object(members) => {
                let language = members.iter().find_map(language_named_by).or(language);
                members.iter_mut().for_each(|(key, inner)| self.strip(inner, key, language));
            }
            Value::String(text) => {
                // Rules see a file as it would be written.
                let is_script = CONTENT_KEYS.has(key) && self.reader == Reader::Model;
                let language = match language {
                    _ if COMMAND_KEYS.has(key) => Some(Language::Shell),
                    _ if CODE_KEYS.has(key) => language,
                    Some(_) if is_script => language,
                    _ => return,
                };
                *text = code::without_comments(text, language, doubtful);
                if language == Some(Language::Shell) || (language.is_none() && key == "script") {
                    self.commands.extend(code::simple_commands(text));
                }
            }
            _ => {}
        }
    }
}

fn argument_list(value: &Value, key: &str) -> Option<Vec<String>> {
    let is_one_command = COMMAND_KEYS.has(key) && !["commands", "cmds"].contains(&key);
    let items = value.as_array().filter(|_| is_one_command)?;
    items.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}

fn language_named_by((key, value): (&String, &Value)) -> Option<Language> {
    match key.as_str() {
        "language" | "lang" => Language::named(value.as_str()?),
        key if PATH_KEYS.has(key) => Language::named(value.as_str()?.rsplit_once('.')?.1),
        _ => None,
    }
}
