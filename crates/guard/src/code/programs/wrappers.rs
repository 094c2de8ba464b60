//! Programs whose job is to run another.

use super::arguments::{Arguments, is_in};
use super::{Call, execute};
use crate::code::Language;
use crate::code::value::{Origin, Value};

impl Call<'_> {
    pub(super) fn wrapper(&mut self) -> Option<Value> {
        // The options that take a value, and how many operands come before the command.
        let (valued, skipped) = match self.program {
            "sudo" | "doas" => ("u g h p C D R T U user group chdir", 0),
            "env" => ("u C S unset chdir split-string", 0),
            "nice" | "ionice" | "stdbuf" | "exec" | "time" | "strace" => ("n c i o e a f", 0),
            "command" | "builtin" | "nohup" | "setsid" | "busybox" | "unshare" | "RUN" => ("", 0),
            "timeout" | "chroot" | "flock" | "taskset" => ("k s w signal kill-after", 1),
            "uv" | "poetry" | "pipenv" if self.words.first()?.text == "run" => ("", 1),
            "xargs" => return Some(self.xargs()),
            "su" | "runuser" | "script" | "watch" | "ssh" | "trap" => return self.command_line(),
            _ => return None,
        };
        let arguments = Arguments::parse_leading(self.words, valued);
        let mut command = arguments.operands.get(skipped..).unwrap_or_default();
        while let Some((name, value)) = command.first().and_then(assignment) {
            self.trace.variables.insert(name.into(), value);
            command = &command[1..];
        }
        Some(match (self.program, arguments.values("S split-string").next()) {
            ("env", Some(line)) => {
                self.shell(&Value::join(&[std::slice::from_ref(line), command].concat(), " "))
            }
            ("env", None) if command.is_empty() => Value::unknown(Origin::SECRETS),
            ("command", _) if arguments.has("v V") => Value::join(command, "\n"),
            ("sudo", _) if command.is_empty() && arguments.has("s i") => self.shell(self.stdin),
            _ => execute(self.trace, command, self.stdin),
        })
    }

    pub(super) fn shell(&mut self, code: &Value) -> Value {
        self.trace.run(code, Some(Language::Shell), self.stdin)
    }

    /// These take the command as text for a shell.
    fn command_line(&mut self) -> Option<Value> {
        let line = match self.program {
            "trap" => self.words.first()?.clone(),
            "watch" => {
                Value::join(&Arguments::parse_leading(self.words, "n interval").operands, " ")
            }
            "ssh" => {
                self.trace.send(self.stdin.origin);
                let arguments = Arguments::parse_leading(self.words, "i p o l F J L R D E b c e m");
                Value::join(arguments.operands.get(1..)?, " ")
            }
            _ => {
                let arguments = Arguments::parse(self.words, "c s command shell");
                arguments.values("c command").next().unwrap_or(self.stdin).clone()
            }
        };
        Some(self.shell(&line))
    }

    fn xargs(&mut self) -> Value {
        let arguments = Arguments::parse_leading(self.words, "I n P d L s a E max-args max-procs");
        let mut command = arguments.operands.clone();
        let input = self.stdin.text.trim();
        if let Some(mark) = arguments.values("I").next().filter(|mark| !mark.text.is_empty()) {
            for word in command.iter_mut().filter(|word| word.text.contains(&mark.text)) {
                if self
                    .trace
                    .spend(word.text.matches(&mark.text).count().saturating_mul(input.len()))
                {
                    *word = self.stdin.with_text(word.text.replace(&mark.text, input));
                }
            }
        } else if command.last().is_some_and(|last| is_in(&last.text, "-c -e")) {
            command.push(self.stdin.clone());
        } else if command.is_empty() {
            return self.stdin.clone();
        } else {
            let words = input.split_whitespace().map(|word| self.stdin.with_text(word));
            command.extend(words.take_while(|word| self.trace.spend(word.size())));
        }
        execute(self.trace, &command, &Value::default())
    }
}

fn assignment(word: &Value) -> Option<(&str, Value)> {
    let (name, value) = word.text.split_once('=')?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_name.then(|| (name, word.with_text(value)))
}
