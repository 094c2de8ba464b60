//! Expands the shell's words: quotes, escapes, variables, substitutions and braces.

use tree_sitter::Node;

use super::{SUBSTITUTION_FOLDER, Shell};
use crate::code::Language;
use crate::code::syntax::{children, fields};
use crate::code::value::{Origin, UNKNOWN, Value, unescape};

/// Marks where the result of an unquoted expansion falls into separate words.
const SPLIT: &str = "\u{1f}";
/// Braces are opened into this many words, in a word of at most this many bytes.
const MAX_ALTERNATIVES: usize = 64;
const MAX_BRACED_BYTES: usize = 4096;

impl Shell<'_> {
    /// The arguments that one word turns into.
    pub(super) fn arguments(&mut self, node: Node<'_>) -> Vec<Value> {
        let rest = self.code.get(node.end_byte()..).unwrap_or_default();
        // The grammar takes the descriptor in `0<file` for an argument.
        if self.text(node) == "0" && rest.starts_with(['<', '>']) {
            return Vec::new();
        }
        let word = self.word(node);
        if word.text.is_empty() && self.text(node).starts_with(['"', '\'']) {
            return vec![word];
        }
        let is_quoted = self.text(node).contains(['"', '\'']);
        let parts = word.text.split(SPLIT).filter(|part| !part.is_empty());
        let parts =
            parts.flat_map(|part| if is_quoted { vec![part.into()] } else { alternatives(part) });
        let parts = parts.map(|part| word.with_text(part));
        parts.take_while(|part| self.trace.spend(part.size())).collect()
    }

    /// Where no splitting happens, as in an assignment.
    pub(super) fn whole_word(&mut self, node: Node<'_>) -> Value {
        let word = self.word(node);
        word.with_text(word.text.replace(SPLIT, " "))
    }

    pub(super) fn here_document(&mut self, body: Node<'_>) -> Value {
        let opening = body.parent().map(children).unwrap_or_default();
        let is_quoted = |node: &Node<'_>| self.text(*node).contains(['\'', '"', '\\']);
        match opening.iter().find(|node| node.kind() == "heredoc_start").is_some_and(is_quoted) {
            true => Value::text(self.text(body)),
            // The grammar misses substitutions here that it sees between quotes.
            false if self.text(body).contains("$(") || self.text(body).contains('`') => {
                let inside = self.text(body).replace("\\\"", "'").replace('"', "\\\"");
                let echo = Value::text(format!("printf %s \"{inside}\""));
                self.trace.run(&echo, Some(Language::Shell), &Value::default())
            }
            false => self.interpolated(body, 0),
        }
    }

    pub(super) fn word(&mut self, node: Node<'_>) -> Value {
        if !self.trace.descend() {
            return Value::unknown(Origin::NONE);
        }
        let text = self.text(node);
        let inside =
            |opening: usize| text.get(opening..text.len().saturating_sub(1)).unwrap_or_default();
        let value = match node.kind() {
            "raw_string" => Value::text(inside(1)),
            "ansi_c_string" => Value::text(unescape(inside(2))),
            "string" => self.interpolated(node, 1),
            "concatenation" | "command_name" | "translated_string" | "array" => {
                let parts: Vec<_> =
                    children(node).into_iter().map(|part| self.word(part)).collect();
                Value::join(&parts, if node.kind() == "array" { SPLIT } else { "" })
            }
            "simple_expansion" | "expansion" | "command_substitution" => {
                let value = self.expansion(node);
                value.with_text(value.text.replace(char::is_whitespace, SPLIT))
            }
            "process_substitution" => {
                let output = self.sequence(&children(node), &Value::unknown(self.stdin));
                let path = format!("{SUBSTITUTION_FOLDER}{}", node.start_byte());
                self.trace.write(&path, &output, false);
                Value::text(path)
            }
            _ if node.named_child_count() > 0 => {
                Value::unknown(self.sequence(&children(node), &Value::default()).origin)
            }
            _ => Value::text(without_backslashes(text.trim_start(), |_| true)),
        };
        self.trace.ascend(value)
    }

    pub(super) fn variable(&mut self, name: &str) -> Value {
        match (self.trace.variables.get(name), name) {
            (Some(value), _) => value.clone(),
            (None, "HOME") => Value::text("~"),
            (None, "IFS") => Value::text(" "),
            (None, "SHELL" | "BASH" | "0") => Value::text("sh"),
            (None, _) => Value::unknown(Origin::NONE),
        }
    }

    /// Text in double quotes or a here-document, less `margin` bytes at each end.
    fn interpolated(&mut self, node: Node<'_>, margin: usize) -> Value {
        let code = self.code;
        let literal = |from: usize, to: usize| {
            let text = code.get(from..to).unwrap_or_default();
            Value::text(without_backslashes(text, |letter| "$`\"\\\n".contains(letter)))
        };
        let (mut value, mut done) = (Value::default(), node.start_byte() + margin);
        for part in children(node).into_iter().filter(|part| !part.kind().ends_with("_content")) {
            // The grammar counts the blank before an expansion as part of it.
            let start = part.end_byte() - self.text(part).trim_start().len();
            value.append(&literal(done, start));
            let expanded = self.expansion(part);
            value.append(&self.trace.charged(expanded));
            done = part.end_byte();
        }
        value.append(&literal(done, node.end_byte().saturating_sub(margin)));
        value
    }

    fn expansion(&mut self, node: Node<'_>) -> Value {
        if !self.trace.descend() {
            return Value::unknown(Origin::NONE);
        }
        let parts = children(node);
        let value = match (node.kind(), parts.split_first()) {
            ("simple_expansion" | "expansion", Some((name, operands))) => {
                let name = name.child_by_field_name("name").unwrap_or(*name);
                let value = self.variable(self.text(name));
                let operands: Vec<_> = operands.iter().map(|word| self.whole_word(*word)).collect();
                match fields(node, "operator").first().map(|operator| operator.kind()) {
                    // A default is what an unset variable gives.
                    Some(":-" | "-" | ":=" | "=") if value.text == UNKNOWN.to_string() => {
                        let default = Value::join(&operands, "");
                        Value { origin: default.origin | value.origin, ..default }
                    }
                    None | Some(":-" | "-" | ":=" | "=" | ":?" | "?") => value,
                    Some(_) => Value::unknown(value.origin),
                }
            }
            (_, Some((only, []))) if only.kind() == "file_redirect" => {
                self.redirected(node, None, &parts, &Value::default())
            }
            _ => {
                let output = self.sequence(&parts, &Value::unknown(self.stdin));
                output.with_text(output.text.trim_end_matches('\n'))
            }
        };
        self.trace.ascend(value)
    }
}

fn without_backslashes(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match letters.next_if(|next| letter == '\\' && is_escapable(*next)) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(letter)),
        }
    }
    plain
}

/// `/{a,b}` is `/a` and `/b`. Only the first braces are opened.
fn alternatives(word: &str) -> Vec<String> {
    let braces =
        word.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    match braces.filter(|(_, (inside, _))| inside.contains(',') && word.len() <= MAX_BRACED_BYTES) {
        Some((before, (inside, after))) => inside
            .split(',')
            .take(MAX_ALTERNATIVES)
            .map(|one| [before, one, after].concat())
            .collect(),
        None => vec![word.into()],
    }
}
