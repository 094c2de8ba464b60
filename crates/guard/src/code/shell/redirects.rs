//! Files, descriptors and here-documents as a command's input and output.

use tree_sitter::Node;

use super::Shell;
use crate::code::paths;
use crate::code::syntax::{chain, children, fields};
use crate::code::value::{Origin, Value};

#[derive(Default)]
struct Plumbing<'tree> {
    input: Option<Value>,
    /// Each path, and whether it is appended to.
    outputs: Vec<(String, bool)>,
    /// The grammar takes words after a redirection for part of it.
    arguments: Vec<Value>,
    /// And the rest of a here-document's first line too.
    piped_to: Vec<Node<'tree>>,
    followed_by: Vec<Node<'tree>>,
    substitutions: Vec<Node<'tree>>,
}

impl Shell<'_> {
    pub(super) fn redirected<'tree>(
        &mut self,
        whole: Node<'tree>,
        mut body: Option<Node<'tree>>,
        redirects: &[Node<'tree>],
        stdin: &Value,
    ) -> Value {
        // The grammar hangs a redirection on a whole list or pipeline. It belongs to the last command.
        let (mut earlier, mut piped) = (Value::default(), None);
        let mut start = whole.start_byte();
        while let Some(node) = body.filter(|node| matches!(node.kind(), "list" | "pipeline")) {
            let mut members = chain(node);
            body = members.pop();
            match node.kind() {
                "list" => {
                    earlier.append(&self.sequence(&members, stdin));
                    start = body.map_or(start, |last| last.start_byte());
                }
                _ => piped = Some(self.pipeline(&members, stdin)),
            }
        }
        let former = self.trace.enter_range(start..whole.end_byte());
        let mut plumbing = Plumbing::default();
        let command = body.filter(|node| node.kind() == "command");
        let own = command.map(|command| fields(command, "redirect")).unwrap_or_default();
        own.iter().chain(redirects).for_each(|redirect| self.connect(*redirect, &mut plumbing));

        let input = plumbing.input.as_ref().or(piped.as_ref()).unwrap_or(stdin);
        let mut output = match (command, body) {
            (Some(command), _) => self.command(command, plumbing.arguments, input),
            (None, Some(body)) => self.statement(body, input),
            // `$(< file)`
            (None, None) => plumbing.input.clone().unwrap_or_default(),
        };
        for (path, appends) in &plumbing.outputs {
            self.trace.write(path, &output, *appends);
        }
        self.trace.leave(former);
        for substitution in plumbing.substitutions {
            self.sequence(&children(substitution), &output);
        }
        if !plumbing.outputs.is_empty() {
            output = Value::default();
        }
        for rest in plumbing.piped_to {
            output = self.statement(rest, &output);
        }
        earlier.append(&output);
        earlier.append(&self.sequence(&plumbing.followed_by, stdin));
        earlier
    }

    fn connect<'tree>(&mut self, redirect: Node<'tree>, plumbing: &mut Plumbing<'tree>) {
        match redirect.kind() {
            "file_redirect" => self.connect_file(redirect, plumbing),
            "herestring_redirect" => {
                plumbing.input = children(redirect).pop().map(|word| self.whole_word(word));
            }
            "heredoc_redirect" => {
                for child in children(redirect) {
                    match child.kind() {
                        "heredoc_body" => plumbing.input = Some(self.here_document(child)),
                        "file_redirect" => self.connect_file(child, plumbing),
                        "pipeline" => plumbing.piped_to.push(child),
                        _ => {}
                    }
                }
                plumbing.followed_by.extend(fields(redirect, "right"));
                for word in fields(redirect, "argument") {
                    plumbing.arguments.extend(self.arguments(word));
                }
            }
            _ => plumbing.followed_by.push(redirect),
        }
    }

    fn connect_file<'tree>(&mut self, redirect: Node<'tree>, plumbing: &mut Plumbing<'tree>) {
        let words = fields(redirect, "destination");
        let Some((target, others)) = words.split_first() else { return };
        others.iter().for_each(|word| plumbing.arguments.extend(self.arguments(*word)));
        if self.text(*target).starts_with(">(") {
            return plumbing.substitutions.push(*target);
        }
        let before =
            self.code.get(redirect.start_byte()..target.start_byte()).unwrap_or_default().trim();
        let operator = before.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let descriptor = &before[..before.len() - operator.len()];
        let earlier = self.code.get(..redirect.start_byte()).unwrap_or_default();
        let is_input = operator.starts_with('<') || descriptor == "0" || earlier.ends_with(" 0");
        let mut path = self.whole_word(*target).text;
        if operator.ends_with('&') && path.bytes().all(|byte| byte.is_ascii_digit()) {
            path.insert(0, '&');
        }
        let is_socket = paths::is_socket(&path);
        if is_socket && !["", "0", "1", "2"].contains(&descriptor) {
            self.trace.write(&format!("&{descriptor}"), &Value::unknown(Origin::SOCKET), false);
        } else if is_input {
            // `0<&1`, once the output is a connection.
            let is_looped =
                path == "&1" && plumbing.outputs.iter().any(|(to, _)| paths::is_socket(to));
            let input =
                if is_looped { Value::unknown(Origin::SOCKET) } else { self.trace.read(&path) };
            plumbing.input = Some(input);
        } else if descriptor != "2" && !["&1", "&2"].contains(&path.as_str()) {
            plumbing.outputs.push((path, operator.ends_with(">>")));
        }
    }
}
