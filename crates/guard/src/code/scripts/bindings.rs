//! The ways in which a script gives a name to a value.

use tree_sitter::Node;

use super::Script;
use crate::code::syntax::{children, fields};
use crate::code::value::Value;

impl Script<'_> {
    /// `None` if `node` binds nothing.
    pub(super) fn binding(&mut self, node: Node<'_>) -> Option<Value> {
        let field = |name| node.child_by_field_name(name);
        let (target, value) = match node.kind() {
            "assignment" | "assignment_expression" => {
                (field("left")?, self.field(node, &["right"]))
            }
            "variable_declarator" | "named_expression" => {
                (field("name")?, self.field(node, &["value"]))
            }
            "augmented_assignment" | "augmented_assignment_expression" => {
                let both = [self.field(node, &["left"]), self.field(node, &["right"])];
                (field("left")?, Value::join(&both, ""))
            }
            "as_pattern" => (field("alias")?, self.value(*children(node).first()?)),
            "for_statement" | "for_in_statement" => {
                let target = field("left")?;
                let items = self.field(node, &["right"]);
                self.bind(target, &Value::unknown(items.origin));
                return Some(self.field(node, &["body"]));
            }
            // A call gives whatever the body returns.
            "function_definition" | "function_declaration" => {
                let (name, body) = (field("name")?, field("body")?);
                self.value(body);
                (name, Value::unknown(std::mem::take(&mut self.returned)))
            }
            "return_statement" => {
                let value = self.anything(node);
                self.returned |= value.origin;
                return Some(value);
            }
            "import_statement" | "import_from_statement" => {
                self.import(node);
                return Some(Value::default());
            }
            _ => return None,
        };
        self.bind(target, &value);
        Some(value)
    }

    /// Each name in a pattern gets the member of that name, or else the whole value's origin.
    pub(super) fn bind(&mut self, target: Node<'_>, value: &Value) {
        let mut pending = vec![(target, value.clone())];
        while let Some((target, value)) =
            pending.pop().filter(|(_, value)| self.trace.spend(value.size()))
        {
            let (text, parts) = (self.text(target), children(target));
            match (target.kind(), &parts[..]) {
                ("identifier", _) | ("as_pattern_target", []) => {
                    _ = self.variables.insert(text, value)
                }
                ("shorthand_property_identifier_pattern", _) => {
                    self.variables.insert(text, self.property(&value, text));
                }
                ("pair_pattern" | "import_specifier", [key, ..]) => {
                    let alias = *parts.last().unwrap_or(key);
                    pending.push((alias, self.property(&value, self.text(*key))));
                }
                ("attribute" | "member_expression" | "subscript" | "subscript_expression", _) => {}
                _ => {
                    let parts = parts.into_iter().take_while(|_| self.trace.spend(value.size()));
                    pending.extend(parts.map(|part| (part, value.clone())));
                }
            }
        }
    }

    fn import(&mut self, node: Node<'_>) {
        if node.child_by_field_name("source").is_some() {
            let module = module(&self.field(node, &["source"]));
            return children(node)
                .into_iter()
                .take(1)
                .for_each(|clause| self.bind(clause, &module));
        }
        let package =
            node.child_by_field_name("module_name").map(|name| Value::named(self.text(name)));
        for import in fields(node, "name") {
            let name = self.text(import.child_by_field_name("name").unwrap_or(import));
            let alias = import.child_by_field_name("alias").map_or(name, |alias| self.text(alias));
            let value =
                package.as_ref().map_or(Value::named(name), |package| self.property(package, name));
            let value = self.trace.charged(value);
            self.variables.insert(alias, value);
        }
    }
}

/// What importing a name gives.
pub(super) fn module(name: &Value) -> Value {
    let plain = name.text.trim_start_matches("node:").trim_end_matches("/promises");
    Value::named(plain.trim_start_matches("node-"))
}
