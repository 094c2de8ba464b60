//! Parses hostile code within a budget.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::{Language, hazards};

/// The parser is fed in small pieces, so that going over the same text again is charged too.
const PIECE_BYTES: usize = 256;
/// The parser reports once in a hundred steps, which take about as long as reading this much.
const PROGRESS_COST: usize = 2048;
/// At a syntax error in a pipeline, the shell grammar takes memory by the square of its length, in
/// one step that cannot be stopped. This many take about 20 MiB.
const MAX_PIPES: usize = 1024;
/// A pipe and its command take two steps at least. Any more bars between two reports are text.
const PIPES_PER_REPORT: usize = 50;

/// `None` if `fuel` runs out, or there are too many pipes or indents. Syntax errors give error nodes.
pub(super) fn parse(code: &str, language: Language, fuel: &Cell<usize>) -> Option<Tree> {
    let code = &*hazards::parsable(code, language)?;
    let grammar = match language {
        Language::Shell => tree_sitter_bash::LANGUAGE,
        Language::Python => tree_sitter_python::LANGUAGE,
        Language::JavaScript => tree_sitter_javascript::LANGUAGE,
    };
    let mut parser = Parser::new();
    parser.set_language(&grammar.into()).ok()?;
    let spend = |cost: usize| {
        fuel.set(fuel.get().saturating_sub(cost));
        fuel.get() > 0
    };
    let mut read = |offset: usize, _| {
        // The parser asks again for a character that was cut, and crashes if it then gets nothing.
        let end = code.ceil_char_boundary(offset + PIECE_BYTES);
        code.as_bytes().get(offset..end).filter(|_| spend(PIECE_BYTES)).unwrap_or_default()
    };
    let (mut reached, mut pipes) = (0, 0);
    let mut progress = |state: &ParseState| {
        let passed = code.as_bytes().get(reached..state.current_byte_offset()).unwrap_or_default();
        reached += passed.len();
        if language == Language::Shell {
            let bars =
                passed.split(|byte| *byte != b'|').filter(|run| !run.is_empty() && run.len() != 2);
            pipes += bars.take(PIPES_PER_REPORT).count();
        }
        match spend(PROGRESS_COST) && pipes <= MAX_PIPES {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    parser.parse_with_options(&mut read, None, Some(options)).filter(|_| fuel.get() > 0)
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

pub(super) fn fields<'tree>(node: Node<'tree>, field: &str) -> Vec<Node<'tree>> {
    node.children_by_field_name(field, &mut node.walk()).collect()
}

/// The members of a chain such as `a && b && c`, which the grammars nest to the left.
pub(super) fn chain(node: Node<'_>) -> Vec<Node<'_>> {
    let (mut members, mut pending) = (Vec::new(), vec![node]);
    while let Some(next) = pending.pop() {
        match next.kind_id() == node.kind_id() {
            true => pending.extend(children(next).into_iter().rev()),
            false => members.push(next),
        }
    }
    members
}

pub(super) fn text<'code>(node: Node<'_>, code: &'code str) -> &'code str {
    code.get(node.byte_range()).unwrap_or_default()
}
