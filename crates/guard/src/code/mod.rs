//! Finds dangerous code in commands, tool calls and code blocks. This is a guardrail, not a wall.
//!
//! The code is parsed, and then traced without being run. Each value carries what is known of its
//! text and where it came from, through pipes, variables, files and nested interpreters. A finding
//! is a value from the wrong origin arriving at a dangerous use, such as a download at a shell.
//!
//! Every branch is taken once, and a function is traced where it is defined.

mod blocks;
mod commands;
mod comments;
mod hazards;
mod paths;
mod programs;
mod rule;
mod scripts;
mod shell;
mod syntax;
mod tool_call;
mod trace;
mod value;

use std::ops::Range;

pub use commands::{shell_line, simple_commands, simple_commands_of};
pub use comments::{Doubtful, without_comments, words_without_comments};
pub use rule::{Family, Rule, UnknownRule};
pub(crate) use tool_call::{CODE_KEYS, COMMAND_KEYS, CONTENT_KEYS, PATH_KEYS};
use trace::Trace;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub rule: Rule,
    /// Bytes of the input: the command or call, or the JSON string that holds it.
    pub range: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Shell,
    Python,
    /// Most TypeScript passes for it.
    JavaScript,
}

impl Language {
    /// From a code block's tag, a file's extension or an interpreter's name.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        match name.to_ascii_lowercase().as_str() {
            "sh" | "bash" | "zsh" | "dash" | "ash" | "ksh" | "mksh" | "fish" | "csh" | "tcsh"
            | "shell" | "shellscript" | "shell-session" | "console" | "terminal" => {
                Some(Self::Shell)
            }
            "python" | "py" | "pypy" | "ipython" => Some(Self::Python),
            "javascript" | "js" | "mjs" | "cjs" | "jsx" | "node" | "nodejs" | "bun" | "deno"
            | "typescript" | "ts" | "tsx" | "ts-node" => Some(Self::JavaScript),
            _ => None,
        }
    }

    /// From a script's first line.
    fn of_script(text: &str) -> Option<Self> {
        let line = text.strip_prefix("#!")?.lines().next()?;
        line.split_whitespace().find_map(|word| Self::named(paths::file_name(word)))
    }
}

pub fn scan_command(command: &str) -> Vec<Finding> {
    scan_code(command, Language::Shell)
}

/// Findings are in order of position, here and below.
pub fn scan_code(code: &str, language: Language) -> Vec<Finding> {
    Trace::findings_of(code, |trace| trace.source(code, language, 0))
}

/// Looks in the fenced code blocks of a text. Prose that mentions a command is left alone.
pub fn scan_text(text: &str) -> Vec<Finding> {
    Trace::findings_of(text, |trace| blocks::trace(trace, text))
}

/// Looks in a tool call's arguments: commands, code, scripts being written, and code blocks.
pub fn scan_tool_call(arguments_json: &str) -> Vec<Finding> {
    Trace::findings_of(arguments_json, |trace| tool_call::trace(trace, arguments_json))
}
