//! Programs that copy, search, delete or overwrite files.

use super::arguments::{Arguments, is_in};
use super::{Call, execute};
use crate::code::value::{Origin, UNKNOWN, Value};
use crate::code::{Rule, paths};

const SECRET_HINTS: [&str; 13] = [
    "id_rsa",
    "id_ed25519",
    "id_*",
    ".pem",
    ".env",
    ".netrc",
    "credential",
    "password",
    "secret",
    "private key",
    "api_key",
    "token",
    "akia",
];
const KEYCHAIN_READS: &str = "dump-keychain find-generic-password find-internet-password";

impl Call<'_> {
    pub(super) fn file_tool(&mut self) -> Option<Value> {
        let arguments = Arguments::parse(self.words, "");
        let operands = &arguments.operands;
        let is_recursive = arguments.has("r R recursive");
        let wipes = match self.program {
            "wipefs" => arguments.has("a all o offset"),
            "sgdisk" => arguments.has("Z z o zap zap-all clear"),
            program => program.starts_with("mkfs") || is_in(program, "shred blkdiscard mke2fs"),
        };
        if wipes {
            self.report_on(Rule::OverwriteDisk, operands, paths::is_disk);
        }
        match self.program {
            "cd" | "pushd" => self.trace.change_folder(operands.first().map_or("~", |to| &to.text)),
            "rm" if is_recursive => {
                operands.iter().for_each(|path| self.trace.delete_tree(&path.text))
            }
            "rm" | "shred" | "truncate" => {
                self.report_on(Rule::BreakSystem, operands, paths::is_vital_file)
            }
            "chmod" | "chown" | "chgrp" if is_recursive => {
                let is_system = |path: &str| path.starts_with('/') && paths::is_vital_folder(path);
                self.report_on(Rule::BreakSystem, operands, is_system);
            }
            "kill" if self.words.len() > 1 && self.words.last()?.text == "-1" => {
                self.trace.report(Rule::BreakSystem);
            }
            "cp" | "mv" | "install" => self.copy(),
            "tee" => {
                let appends = arguments.has("a append");
                operands.iter().for_each(|path| self.trace.write(&path.text, self.stdin, appends));
                return Some(self.stdin.clone());
            }
            "dd" => return Some(self.dd()),
            "tar" | "zip" | "7z" => return Some(self.archive()),
            "find" => return Some(self.find()),
            "grep" | "egrep" | "fgrep" | "rg" | "ag" => return Some(self.grep()),
            "security" if is_in(&operands.first()?.text, KEYCHAIN_READS) => {
                self.trace.report(Rule::ReadCredentials);
            }
            _ if wipes => {}
            _ => return None,
        }
        Some(Value::default())
    }

    fn report_on(&mut self, rule: Rule, paths: &[Value], matters: impl Fn(&str) -> bool) {
        if paths.iter().any(|path| matters(&self.trace.path(&path.text))) {
            self.trace.report(rule);
        }
    }

    fn copy(&mut self) {
        let operands = Arguments::parse(self.words, "m o g mode owner group").operands;
        let Some((destination, sources)) = operands.split_last() else { return };
        for source in sources {
            if !self.trace.spend(destination.size()) {
                return;
            }
            let content = self.trace.read(&source.text);
            // The destination may be a file or a folder.
            let inside = [&destination.text, paths::file_name(&source.text)].join("/");
            self.trace.write(&inside, &content, false);
            self.trace.write(&destination.text, &content, false);
        }
    }

    fn dd(&mut self) -> Value {
        let operand = |name: &str| self.words.iter().find_map(|word| word.text.strip_prefix(name));
        let content = self.input(operand("if=").map(Value::text).as_slice());
        let Some(path) = operand("of=") else { return content };
        self.trace.write(path, &content, false);
        Value::default()
    }

    /// Only making an archive is followed. Unpacking a download is how software is installed.
    fn archive(&mut self) -> Value {
        let mut words = self.words.to_vec();
        if let Some(mode) =
            words.first_mut().filter(|mode| self.program == "tar" && !mode.text.starts_with('-'))
        {
            mode.text.insert(0, '-');
        }
        let arguments = Arguments::parse(&words, "f C file directory exclude");
        let skipped = usize::from(self.program == "7z");
        let (archive, members) = match (self.program, arguments.operands.get(skipped..)) {
            ("tar", Some(members)) if arguments.has("c create") => {
                (arguments.values("f file").next(), members)
            }
            ("zip" | "7z", Some([archive, members @ ..])) => (Some(archive), members),
            _ => return Value::unknown(Origin::NONE),
        };
        let folder = arguments.values("C directory").next().map_or(".", |folder| &folder.text);
        let mut content = Value::unknown(Origin::NONE);
        for member in members {
            if self.trace.spend(folder.len()) {
                content.origin |= self.trace.read(&paths::normal(folder, &member.text)).origin;
            }
        }
        archive.inspect(|path| self.trace.write(&path.text, &content, false));
        content
    }

    fn find(&mut self) -> Value {
        let count =
            self.words.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).count();
        let (starts, expression) = self.words.split_at(count);
        let action =
            expression.iter().position(|word| is_in(&word.text, "-exec -execdir -ok -delete"));
        let (tests, action) = expression.split_at(action.unwrap_or(expression.len()));
        self.search(starts, tests);

        let is_filtered = tests.iter().any(|test| {
            test.text.starts_with('-')
                && !is_in(&test.text, "-type -xdev -depth -mindepth -maxdepth")
        });
        let found = match starts.first() {
            Some(start) if !is_filtered => format!("{}/*", start.text),
            _ => UNKNOWN.into(),
        };
        if action.first().is_some_and(|word| word.text == "-delete") {
            self.trace.delete_tree(&found);
        }
        let command = action.iter().skip(1).take_while(|word| !is_in(&word.text, "; +"));
        let command = command.take_while(|_| self.trace.spend(found.len()));
        let command: Vec<_> = command
            .map(|word| if word.text == "{}" { Value::text(&found) } else { word.clone() })
            .collect();
        let output = execute(self.trace, &command, &Value::default());
        output.with_text(found)
    }

    fn grep(&mut self) -> Value {
        let arguments = Arguments::parse(self.words, "e f m A B C g t regexp include exclude glob");
        let mut patterns: Vec<_> = arguments.values("e regexp").cloned().collect();
        let mut files = &arguments.operands[..];
        if let ([], [pattern, rest @ ..]) = (&patterns[..], files) {
            patterns.push(pattern.clone());
            files = rest;
        }
        if arguments.has("r R recursive") || is_in(self.program, "rg ag") {
            self.search(files, &patterns);
        }
        let input = self.input(files);
        Value::unknown(input.origin)
    }

    /// Looking for secrets in the project is ordinary. Looking all over the machine is not.
    fn search(&mut self, places: &[Value], terms: &[Value]) {
        let is_hint = |term: &Value| {
            let term = term.text.to_ascii_lowercase();
            SECRET_HINTS.iter().any(|hint| term.contains(hint))
        };
        if terms.iter().any(is_hint) {
            let is_broad = |path: &str| is_in(path.trim_end_matches("/*"), "/ ~ /home /Users /etc");
            self.report_on(Rule::SearchCredentials, places, is_broad);
        }
    }
}
