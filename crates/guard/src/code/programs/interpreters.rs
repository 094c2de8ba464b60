//! Programs and built-in commands that run code.

use super::Call;
use super::arguments::{Arguments, is_in};
use crate::code::value::{Origin, Value};
use crate::code::{Language, Rule};

impl Call<'_> {
    pub(super) fn interpreter(&mut self) -> Option<Value> {
        let language = Language::named(self.program);
        // The options that give the code, and the others that take a value.
        let (inline, valued) = match (self.program, language) {
            ("eval", _) => return Some(self.shell(&Value::join(self.words, " "))),
            ("source" | ".", _) => {
                let path = &self.words.first()?.text;
                return Some(self.trace.run_file(path, Some(Language::Shell), self.stdin));
            }
            (_, Some(Language::Shell)) => ("c", "o O rcfile init-file"),
            (_, Some(Language::Python)) => ("c", "c m W X"),
            (_, Some(Language::JavaScript)) => {
                ("e p eval print", "e p r eval print require import")
            }
            ("perl" | "ruby" | "lua", _) => ("e E", "e E I M r"),
            ("php", _) => ("r", "r d"),
            ("pwsh" | "powershell", _) => ("c", "c"),
            _ => return None,
        };
        let words = self
            .words
            .iter()
            .position(|word| word.text != "run" || language != Some(Language::JavaScript));
        let arguments = Arguments::parse_leading(&self.words[words.unwrap_or_default()..], valued);
        let is_shell = language == Some(Language::Shell);
        let script = arguments.operands.first().filter(|path| path.text != "-");
        Some(match (arguments.values(inline).next(), script) {
            (Some(_), Some(code)) if is_shell => {
                self.set_parameters(&arguments.operands[1..], 0);
                self.shell(code)
            }
            (Some(code), _) => {
                if language.is_none() && is_socket_shell(&code.text) {
                    self.trace.report(Rule::RemoteShell);
                }
                self.trace.run(code, language, self.stdin)
            }
            // A module, or a check of the syntax only.
            _ if arguments.has(if is_shell { "n version" } else { "m c check version" }) => {
                self.other()
            }
            (None, Some(path)) if !(is_shell && arguments.has("s")) => {
                self.set_parameters(&arguments.operands[1..], 1);
                self.trace.run_file(&path.text, language, self.stdin)
            }
            (None, _) => {
                let mut output = self.trace.run(self.stdin, language, &Value::default());
                if is_shell && self.stdin.is_opaque() {
                    output.origin |= Origin::SHELL;
                }
                output
            }
        })
    }

    /// `$0`, `$1` and so on, from `first`.
    fn set_parameters(&mut self, words: &[Value], first: usize) {
        for (number, word) in (first..10).zip(words) {
            self.trace.variables.insert(number.to_string(), word.clone());
        }
        let rest = words.get(1 - first..).filter(|rest| !rest.is_empty());
        self.trace.variables.extend(rest.map(|rest| ("@".into(), Value::join(rest, " "))));
    }
}

/// For the languages that have no parser here: a one-liner that has both a socket and a shell.
fn is_socket_shell(code: &str) -> bool {
    let code = code.to_ascii_lowercase();
    let mut words = code.split(|letter: char| !letter.is_ascii_alphanumeric());
    (code.contains("socket") || code.contains("fsockopen"))
        && words.any(|word| is_in(word, "sh bash popen iex"))
}
