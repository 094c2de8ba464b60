//! The simple commands in a shell line, as they are written: nothing is expanded.

use std::cell::Cell;
use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::syntax::{self, fields};
use super::{Language, paths};

/// Shells within shells.
const MAX_DEPTH: usize = 4;
const FUEL_FOR_EACH_BYTE: usize = 256;
const LEAST_FUEL: usize = 1 << 20;
const MAX_PARSED_BYTES: usize = 1 << 20;
/// They run the command that follows their own options.
const WRAPPERS: [&str; 11] = [
    "env", "sudo", "doas", "exec", "command", "nohup", "time", "timeout", "nice", "xargs",
    "busybox",
];

/// The words of each command that `line` holds, at any depth. One behind a wrapper such as `sudo`
/// is listed both with and without it. Programs are given by their base names.
pub fn simple_commands(line: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    add_line(line, 0, &mut found);
    found
}

/// The same for a command's words. A shell that is only there to run a line is not listed itself.
pub fn simple_commands_of(words: &[String]) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    match shell_line(words) {
        Some(line) => add_line(line, 0, &mut found),
        None => add_command(words.to_vec(), 0, &mut found),
    }
    found
}

/// The `LINE` of `sh -c LINE`.
pub fn shell_line(words: &[String]) -> Option<&str> {
    let is_plain = interpreter(words)? == (0, Language::Shell);
    (is_plain && script_in(words)?.0 == words.len() - 1).then(|| words[words.len() - 1].as_str())
}

fn add_line(line: &str, depth: usize, found: &mut Vec<Vec<String>>) {
    let tree = parsed(line, Language::Shell).filter(|_| depth < MAX_DEPTH);
    for node in tree.iter().flat_map(nodes).filter(|node| node.kind() == "command") {
        add_command(words(node, line), depth, found);
    }
    // What the grammar cannot follow is cut wherever a command might start.
    if tree.is_none_or(|tree| tree.root_node().has_error()) {
        for part in line.replace(['"', '\'', '\\'], "").split([';', '&', '|', '\n', '(', ')', '`'])
        {
            let words = part.split_whitespace().skip_while(|word| word.contains('='));
            add_unwrapped(words.map(str::to_owned).collect(), found);
        }
    }
}

fn add_command(words: Vec<String>, depth: usize, found: &mut Vec<Vec<String>>) {
    let inner = match script_in(&words) {
        Some((at, Language::Shell)) => Some(words[at].clone()),
        _ => words.first().is_some_and(|name| name == "eval").then(|| words[1..].join(" ")),
    };
    add_unwrapped(words, found);
    inner.into_iter().for_each(|line| add_line(&line, depth + 1, found));
}

fn add_unwrapped(words: Vec<String>, found: &mut Vec<Vec<String>>) {
    let wrapped = Some(program_at(&words)).filter(|at| *at > 0).map(|at| words[at..].to_vec());
    for mut words in [words].into_iter().chain(wrapped).filter(|words| !words.is_empty()) {
        words[0] = paths::file_name(&words[0]).to_owned();
        found.push(words);
    }
}

/// Past any wrappers, and their options, variables and numbers.
fn program_at(words: &[String]) -> usize {
    let is_wrapper = |word: &String| WRAPPERS.contains(&paths::file_name(word));
    let is_option = |word: &String| {
        word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=')
    };
    match words.first().is_some_and(is_wrapper) {
        true => words.iter().take_while(|word| is_wrapper(word) || is_option(word)).count(),
        false => 0,
    }
}

pub(super) fn interpreter(words: &[String]) -> Option<(usize, Language)> {
    let at = program_at(words);
    Some((at, Language::named(paths::file_name(words.get(at)?))?))
}

/// Which word is a script, as in `bash -lc SCRIPT` or `node -e SCRIPT`.
pub(super) fn script_in(words: &[String]) -> Option<(usize, Language)> {
    let (at, language) = interpreter(words)?;
    let mut options = words[at + 1..].iter().take_while(|word| word.starts_with('-'));
    let option = options.position(|option| match language {
        Language::JavaScript => ["-e", "-p", "--eval"].contains(&option.as_str()),
        _ => !option.starts_with("--") && option.ends_with('c'),
    })?;
    Some((at + option + 2, language)).filter(|(script, _)| *script < words.len())
}

pub(super) fn parsed(code: &str, language: Language) -> Option<Tree> {
    let fuel = Cell::new(LEAST_FUEL + code.len() * FUEL_FOR_EACH_BYTE);
    (code.len() <= MAX_PARSED_BYTES).then(|| syntax::parse(code, language, &fuel))?
}

/// In the order of the text, with no recursion.
pub(super) fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut pending = vec![tree.root_node()];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(node.children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev());
        Some(node)
    })
}

/// The grammar cuts some words in two, as in `'r'\m`.
pub(super) fn word_ranges(command: Node<'_>, code: &str) -> Vec<Range<usize>> {
    let name = command.child_by_field_name("name");
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for node in name.into_iter().chain(fields(command, "argument")) {
        let start = node.end_byte() - syntax::text(node, code).trim_start().len();
        let is_joined = |gap: &str| !gap.replace("\\\n", "").contains(char::is_whitespace);
        match ranges.last_mut() {
            Some(last) if code.get(last.end..start).is_some_and(is_joined) => {
                last.end = node.end_byte();
            }
            _ => ranges.push(start..node.end_byte()),
        }
    }
    ranges
}

pub(super) fn words(command: Node<'_>, code: &str) -> Vec<String> {
    let ranges = word_ranges(command, code).into_iter();
    ranges.map(|range| unquoted(code.get(range).unwrap_or_default())).collect()
}

fn unquoted(word: &str) -> String {
    let (mut text, mut quote, mut rest) = (String::new(), None, word.chars().peekable());
    while let Some(character) = rest.next() {
        match (character, quote) {
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            ('$', None) if matches!(rest.peek(), Some('\'' | '"')) => {}
            ('\\', None) => text.extend(rest.next().filter(|next| *next != '\n')),
            ('\\', Some('"')) => text.push(rest.next_if(|c| "\"\\$`".contains(*c)).unwrap_or('\\')),
            _ => text.push(character),
        }
    }
    text
}
