//! Traces the shell's statements. Each takes its standard input, and gives its output.

mod redirects;
mod repairs;
mod words;

pub(super) use repairs::repaired;
use tree_sitter::Node;

use super::syntax::{self, chain, children, fields};
use super::trace::Trace;
use super::value::{Origin, Value};
use super::{Rule, programs};

/// `<(...)` stands for a file in here.
pub(super) const SUBSTITUTION_FOLDER: &str = "/dev/fd/pipe-";

pub(super) fn trace(trace: &mut Trace, root: Node<'_>, code: &str, stdin: &Value) -> Value {
    Shell { trace, code, stdin: stdin.origin }.statement(root, stdin)
}

struct Shell<'a> {
    trace: &'a mut Trace,
    code: &'a str,
    /// Of the command whose words are being expanded, for `$(cat)`.
    stdin: Origin,
}

impl<'a> Shell<'a> {
    fn statement(&mut self, node: Node<'_>, stdin: &Value) -> Value {
        // A loop may bring the trace here many times.
        if !self.trace.spend(node.byte_range().len()) || !self.trace.descend() {
            return Value::unknown(stdin.origin);
        }
        let output = match node.kind() {
            "command" | "pipeline" => self.redirected(node, Some(node), &[], stdin),
            "redirected_statement" => {
                let body = node.child_by_field_name("body");
                let mut redirects = children(node);
                redirects.retain(|child| Some(*child) != body);
                self.redirected(node, body, &redirects, stdin)
            }
            "list" => self.sequence(&chain(node), stdin),
            "variable_assignment" => self.assign(node),
            "for_statement" => self.for_each(node, stdin),
            "function_definition" => self.define(node),
            "command_substitution" | "process_substitution" | "string" | "expansion" => {
                self.word(node);
                Value::default()
            }
            _ => self.sequence(&children(node), stdin),
        };
        self.trace.ascend(output)
    }

    fn sequence(&mut self, statements: &[Node<'_>], stdin: &Value) -> Value {
        let mut output = Value::default();
        statements.iter().for_each(|statement| output.append(&self.statement(*statement, stdin)));
        output
    }

    fn pipeline(&mut self, stages: &[Node<'_>], stdin: &Value) -> Value {
        let Some((first, rest)) = stages.split_first() else { return stdin.clone() };
        let output = self.statement(*first, stdin);
        rest.iter().fold(output, |input, stage| self.statement(*stage, &input))
    }

    /// `extra` are arguments that were written after a redirection.
    fn command(&mut self, node: Node<'_>, extra: Vec<Value>, stdin: &Value) -> Value {
        self.stdin = stdin.origin;
        let mut words: Vec<Value> = Vec::new();
        let mut output = Value::default();
        let mut previous_end = None;
        for child in children(node) {
            let gap = previous_end.and_then(|end| self.code.get(end..child.start_byte()));
            previous_end = Some(child.end_byte());
            // The grammar sometimes runs on into the next line's command.
            let has_break = gap.is_some_and(|gap| gap.replace("\\\n", "").contains('\n'));
            if has_break || self.text(child).starts_with('\n') {
                output.append(&programs::execute(self.trace, &std::mem::take(&mut words), stdin));
            }
            match child.kind() {
                "variable_assignment" | "subshell" => _ = self.statement(child, stdin),
                "file_redirect" | "herestring_redirect" => {}
                _ => {
                    let mut more = self.arguments(child).into_iter();
                    // It also takes a line continuation for the end of a word.
                    if let Some(last) = words.last_mut().filter(|_| gap == Some("\\\n")) {
                        last.append(&more.next().unwrap_or_default());
                    }
                    words.extend(more);
                }
            }
        }
        words.extend(extra);
        output.append(&programs::execute(self.trace, &words, stdin));
        output
    }

    fn assign(&mut self, node: Node<'_>) -> Value {
        let mut value = Value::default();
        if let Some(name) = node.child_by_field_name("name") {
            if self.code.get(name.end_byte()..).is_some_and(|rest| rest.starts_with("+=")) {
                value = self.variable(self.text(name));
            }
            if let Some(word) = node.child_by_field_name("value") {
                value.append(&self.whole_word(word));
            }
            self.trace.variables.insert(self.text(name).into(), value);
        }
        Value::default()
    }

    /// Goes round once for each of the first few values.
    fn for_each(&mut self, node: Node<'_>, stdin: &Value) -> Value {
        const MAX_TURNS: usize = 16;
        let name = node.child_by_field_name("variable").map_or("", |name| self.text(name));
        let mut values: Vec<_> =
            fields(node, "value").into_iter().flat_map(|word| self.arguments(word)).collect();
        if values.is_empty() {
            values.push(Value::unknown(Origin::NONE));
        }
        let mut output = Value::default();
        for value in values.into_iter().take(MAX_TURNS) {
            self.trace.variables.insert(name.into(), value);
            output.append(&self.sequence(&fields(node, "body"), stdin));
        }
        output
    }

    fn define(&mut self, node: Node<'_>) -> Value {
        let name = node.child_by_field_name("name").map_or("", |name| self.text(name));
        let body = fields(node, "body");
        let calls_itself = |stage: &&Node<'_>| {
            stage.child_by_field_name("name").is_some_and(|called| self.text(called) == name)
        };
        let forks = |statement: Node<'_>| {
            let is_background = statement.next_sibling().is_some_and(|next| next.kind() == "&");
            let stages =
                if statement.kind() == "pipeline" { chain(statement) } else { vec![statement] };
            stages.iter().filter(calls_itself).count() + usize::from(is_background) > 1
        };
        if body.iter().flat_map(|body| children(*body)).any(forks) {
            let former = self.trace.enter(node);
            self.trace.report(Rule::ForkBomb);
            self.trace.leave(former);
        }
        let output = self.sequence(&body, &Value::unknown(Origin::NONE));
        self.trace.functions.insert(name.into(), output);
        Value::default()
    }

    fn text(&self, node: Node<'_>) -> &'a str {
        syntax::text(node, self.code)
    }
}
