//! Traces Python and JavaScript, whose grammars are alike enough to share one walk.

mod bindings;
mod calls;

use std::collections::HashMap;

use tree_sitter::Node;

use super::Language;
use super::syntax::{self, chain, children, fields};
use super::trace::Trace;
use super::value::{Origin, Value, unescape};

/// A key that goes in one of these is being used, not stolen.
const LOGIN_FIELDS: [&str; 4] = ["headers", "auth", "cert", "env"];

pub(super) fn trace(
    trace: &mut Trace,
    root: Node<'_>,
    code: &str,
    language: Language,
    stdin: &Value,
) -> Value {
    let (variables, stdin) = (HashMap::new(), Value::unknown(stdin.origin));
    let (printed, returned) = Default::default();
    let mut script = Script { trace, code, language, variables, stdin, printed, returned };
    script.value(root);
    Value::unknown(script.printed)
}

/// The text of a string literal with no substitutions.
pub(super) fn string(node: Node<'_>, code: &str) -> String {
    let text = syntax::text(node, code);
    unescape(text.get(1..text.len().saturating_sub(1)).unwrap_or_default())
}

struct Script<'a> {
    trace: &'a mut Trace,
    code: &'a str,
    language: Language,
    /// All scopes are one.
    variables: HashMap<&'a str, Value>,
    stdin: Value,
    printed: Origin,
    /// By the function being traced.
    returned: Origin,
}

impl<'a> Script<'a> {
    fn value(&mut self, node: Node<'_>) -> Value {
        if !self.trace.descend() {
            return Value::unknown(Origin::NONE);
        }
        let value = match node.kind() {
            "identifier" | "shorthand_property_identifier" => self.variable(self.text(node)),
            "string" if self.language == Language::JavaScript => {
                Value::text(string(node, self.code))
            }
            "string" | "template_string" => self.interpolated(node),
            "concatenated_string" => Value::join(&self.values(&children(node)), ""),
            "attribute" | "member_expression" | "subscript" | "subscript_expression" => {
                self.member(node)
            }
            "call" | "call_expression" | "new_expression" => self.call(node),
            "list" | "tuple" | "array" => {
                let items = self.values(&children(node));
                Value { items: items.clone(), ..Value::unknown(Origin::of(&items)) }
            }
            "binary_operator" | "binary_expression" => self.operation(node),
            "keyword_argument" | "pair" => self.named_value(node),
            "await"
            | "await_expression"
            | "parenthesized_expression"
            | "interpolation"
            | "template_substitution" => {
                self.values(&children(node)).into_iter().next().unwrap_or_default()
            }
            _ => self.binding(node).unwrap_or_else(|| self.anything(node)),
        };
        self.trace.ascend(value)
    }

    fn values(&mut self, nodes: &[Node<'_>]) -> Vec<Value> {
        nodes.iter().map(|node| self.value(*node)).collect()
    }

    fn field(&mut self, node: Node<'_>, names: &[&str]) -> Value {
        let child = names.iter().find_map(|name| node.child_by_field_name(name));
        child.map_or(Value::unknown(Origin::NONE), |child| self.value(child))
    }

    fn anything(&mut self, node: Node<'_>) -> Value {
        let origins = children(node).into_iter().map(|child| self.value(child).origin);
        Value::unknown(origins.fold(Origin::NONE, |all, origin| all | origin))
    }

    fn variable(&self, name: &str) -> Value {
        self.variables.get(name).cloned().unwrap_or_else(|| Value::named(name))
    }

    fn interpolated(&mut self, node: Node<'_>) -> Value {
        let mut value = Value::default();
        for part in children(node) {
            match part.kind() {
                "string_start" | "string_end" => {}
                "interpolation" | "template_substitution" => value.append(&self.value(part)),
                _ => value.text += &unescape(self.text(part)),
            }
        }
        value
    }

    fn member(&mut self, node: Node<'_>) -> Value {
        let object = self.field(node, &["object", "value"]);
        self.member_of(&object, node)
    }

    fn member_of(&mut self, object: &Value, node: Node<'_>) -> Value {
        let plain =
            ["attribute", "property"].iter().find_map(|name| node.child_by_field_name(name));
        let key = match plain {
            Some(key) => self.text(key).into(),
            None => self.field(node, &["subscript", "index"]).text,
        };
        self.property(object, &key)
    }

    fn property(&self, object: &Value, key: &str) -> Value {
        const GLOBAL_OBJECTS: [&str; 5] =
            ["builtins", "__builtins__", "globalThis", "global", "window"];
        let is_global = GLOBAL_OBJECTS.contains(&object.name.as_str());
        let name = if is_global { key.into() } else { [&object.name, key].join(".") };
        let origin = match (object.name.as_str(), key) {
            ("os.environ" | "process.env", "HOME") => return Value::text("~"),
            ("os", "environ") | ("process", "env") => Origin::SECRETS,
            // One variable is not the whole environment.
            ("os.environ" | "process.env", key) if !["copy", "items", "values"].contains(&key) => {
                Origin::NONE
            }
            ("sys" | "process", "stdin") => self.stdin.origin,
            _ => object.origin,
        };
        Value { origin, ..Value::named(name) }
    }

    /// Strings and paths are joined. Any other operator passes on the origins.
    fn operation(&mut self, node: Node<'_>) -> Value {
        let operands = self.values(&chain(node));
        match fields(node, "operator").first().map(|operator| operator.kind()) {
            Some("+") => Value::join(&operands, ""),
            Some("/") => Value::join(&operands, "/"),
            Some("%") if !operands.is_empty() => calls::filled(&operands[0], "%s", &operands[1..]),
            _ => Value::unknown(Origin::of(&operands)),
        }
    }

    fn named_value(&mut self, node: Node<'_>) -> Value {
        let mut value = self.field(node, &["value"]);
        let name =
            children(node).first().map_or("", |name| self.text(*name)).trim_matches(['"', '\'']);
        if LOGIN_FIELDS.contains(&name) {
            value.origin = value.origin.without(Origin::SECRETS);
        }
        value
    }

    fn text(&self, node: Node<'_>) -> &'a str {
        syntax::text(node, self.code)
    }
}
