//! Takes the comments out of commands and code, so that nobody who judges them reads a plea.

use std::ops::Range;

use tree_sitter::Node;

use super::Language;
use super::commands::{interpreter, nodes, parsed, script_in, word_ranges, words};

/// Interpreters within interpreters.
const MAX_DEPTH: usize = 4;

/// What becomes of text that might be a comment and might be code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubtful {
    Kept,
    Removed,
}

/// With no `language`, only what is a comment in each language that the code is valid in.
pub fn without_comments(code: &str, language: Option<Language>, doubtful: Doubtful) -> String {
    let ranges = match language {
        _ if !code.contains(['#', '/']) => Vec::new(),
        Some(language) => comments(code, language, doubtful, 0),
        None => {
            let all = [Language::Shell, Language::Python, Language::JavaScript].into_iter();
            let is_valid = |language: &Language| {
                parsed(code, *language).is_some_and(|tree| !tree.root_node().has_error())
            };
            let readings = all.filter(is_valid).map(|at| comments(code, at, doubtful, 0));
            let common = |one: Vec<Range<usize>>, other: Vec<Range<usize>>| match doubtful {
                Doubtful::Kept => {
                    let is_common = |range: &Range<usize>| {
                        let found = other.binary_search_by_key(&range.start, |at| at.start);
                        found.is_ok_and(|at| other[at] == *range)
                    };
                    one.into_iter().filter(is_common).collect()
                }
                Doubtful::Removed => [one, other].concat(),
            };
            readings.reduce(common).unwrap_or_default()
        }
    };
    remove(code, ranges)
}

/// The same for the script in a command's words, as in `sh -c SCRIPT`.
pub fn words_without_comments(words: &[String], doubtful: Doubtful) -> Vec<String> {
    let mut words = words.to_vec();
    if let Some((at, language)) = script_in(&words) {
        words[at] = without_comments(&words[at], Some(language), doubtful);
    }
    words
}

/// In order.
fn comments(code: &str, language: Language, doubtful: Doubtful, depth: usize) -> Vec<Range<usize>> {
    let Some(tree) = parsed(code, language).filter(|_| depth < MAX_DEPTH) else {
        return Vec::new();
    };
    // The shell ends a comment at a closing backtick, and the grammar does not.
    let has_backticks = || nodes(&tree).any(|node| node.kind() == "`");
    let is_shell = language == Language::Shell;
    if doubtful == Doubtful::Kept && (tree.root_node().has_error() || (is_shell && has_backticks()))
    {
        return Vec::new();
    }
    let mut found = Vec::new();
    for node in nodes(&tree) {
        if node.kind() == "comment" && (!is_shell || starts_word(&code[..node.start_byte()])) {
            found.push(node.byte_range());
        } else if let Some((range, language)) = is_shell.then(|| inner_script(node, code)).flatten()
        {
            let inner = comments(&code[range.clone()], language, doubtful, depth + 1);
            found.extend(inner.iter().map(|at| range.start + at.start..range.start + at.end));
        }
    }
    found.sort_by_key(|range| range.start);
    found
}

/// Only there does `#` open a comment in the shell.
fn starts_word(before: &str) -> bool {
    let rest = before.strip_suffix([' ', '\t', '\n', ';', '&', '|']);
    before.is_empty() || rest.is_some_and(|rest| !rest.ends_with('\\'))
}

/// A quoted script or a here-document that an interpreter gets exactly as it stands here.
fn inner_script(node: Node<'_>, code: &str) -> Option<(Range<usize>, Language)> {
    let is_literal = |text: &str| !text.contains(['$', '`', '\\']);
    match node.kind() {
        "command" => {
            let (at, language) = script_in(&words(node, code))?;
            let script = word_ranges(node, code).into_iter().nth(at)?;
            let quoted_by = |quote: char| {
                let inside = code.get(script.clone())?.strip_prefix(quote)?.strip_suffix(quote);
                inside.filter(|inside| !inside.contains(quote))
            };
            let is_quoted = quoted_by('\'').is_some() || quoted_by('"').is_some_and(is_literal);
            is_quoted.then(|| (script.start + 1..script.end - 1, language))
        }
        "redirected_statement" => {
            let words = words(node.child_by_field_name("body")?, code);
            let (at, language) = interpreter(&words)?;
            let redirect = node.child_by_field_name("redirect")?;
            let part = |kind| redirect.children(&mut node.walk()).find(|part| part.kind() == kind);
            let (opening, body) = (part("heredoc_start")?, part("heredoc_body")?);
            let is_quoted = code[opening.byte_range()].contains(['\'', '"']);
            let reads_input = words[at + 1..].iter().all(|word| word == "-");
            (reads_input && (is_quoted || is_literal(&code[body.byte_range()])))
                .then(|| (body.byte_range(), language))
        }
        _ => None,
    }
}

/// Leaves no trace, so that a command is the same with a comment as without one.
fn remove(code: &str, mut comments: Vec<Range<usize>>) -> String {
    comments.sort_by_key(|range| range.start);
    let (mut kept, mut done) = (String::new(), 0);
    for Range { start, end } in comments {
        if start < done {
            continue;
        }
        kept += code[done..start].trim_end_matches([' ', '\t']);
        let fills_line = (kept.is_empty() || kept.ends_with('\n')) && code[end..].starts_with('\n');
        done = end + usize::from(fills_line);
        if code[start..].starts_with("/*") && !fills_line {
            kept.push(if code[start..end].contains('\n') { '\n' } else { ' ' });
        }
    }
    (kept + &code[done..]).trim_end_matches('\n').to_owned()
}
