//! The state of one scan: the files and variables seen so far, the findings, and the budget.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::value::{Origin, UNKNOWN, Value};
use super::{Finding, Language, Rule, paths, scripts, shell, syntax};

/// In bytes read or copied, which bounds time and memory. It covers about 300 KB of dense code.
const FUEL: usize = 32 << 20;
/// Of syntax, wrappers and nested interpreters together.
const MAX_DEPTH: usize = 150;
const MAX_FINDINGS: usize = 100;

#[derive(Default)]
pub(super) struct Trace {
    /// The shell's.
    pub variables: HashMap<String, Value>,
    /// What the shell's functions print.
    pub functions: HashMap<String, Value>,
    /// By normal path. A descriptor is `&5`.
    files: HashMap<String, Value>,
    /// Empty for the folder that the code starts in.
    folder: String,
    findings: Vec<Finding>,
    /// The part of the input that is being traced.
    place: Range<usize>,
    /// Where the code being traced starts in the input. `None` if it was made from a value.
    offset: Option<usize>,
    fuel: Cell<usize>,
    depth: usize,
    /// Where the budget first ran out.
    gave_up_at: Option<Range<usize>>,
}

impl Trace {
    pub fn findings_of(input: &str, scan: impl FnOnce(&mut Self)) -> Vec<Finding> {
        let mut trace =
            Self { fuel: FUEL.into(), place: 0..input.len(), offset: Some(0), ..Self::default() };
        scan(&mut trace);
        let mut findings = trace.findings;
        findings.extend(trace.gave_up_at.map(|range| Finding { rule: Rule::Unreadable, range }));
        for Finding { range, .. } in &mut findings {
            *range = input.floor_char_boundary(range.start)..input.ceil_char_boundary(range.end);
        }
        findings.sort_by_key(|finding| (finding.range.start, finding.rule));
        findings
    }

    /// Traces code that lies at `offset` of the enclosing code.
    pub fn source(&mut self, code: &str, language: Language, offset: usize) {
        let outer = self.offset;
        self.offset = outer.map(|outer| outer + offset);
        self.code(code, language, &Value::unknown(Origin::NONE));
        self.offset = outer;
    }

    /// Runs a value as code, and returns its output. `language` is `None` for one with no parser.
    pub fn run(&mut self, code: &Value, language: Option<Language>, stdin: &Value) -> Value {
        if code.origin.has(Origin::SOCKET) {
            self.report(Rule::RemoteShell);
        } else if code.origin.has(Origin::DOWNLOAD) {
            self.report(Rule::RunDownload);
        }
        match language.filter(|_| !code.is_opaque()) {
            Some(language) => self.detached(|trace| trace.code(&code.text, language, stdin)),
            None => Value::unknown(stdin.origin),
        }
    }

    pub fn run_file(&mut self, path: &str, language: Option<Language>, stdin: &Value) -> Value {
        if paths::is_standard_input(path) {
            return self.run(stdin, language, &Value::default());
        }
        let mut script = self.written(path).unwrap_or_default();
        if script.origin.has(Origin::DOWNLOAD) && !path.starts_with(shell::SUBSTITUTION_FOLDER) {
            self.report(Rule::RunDownloadedFile);
            script.origin = script.origin.without(Origin::DOWNLOAD);
        }
        self.run(&script, Language::of_script(&script.text).or(language), stdin)
    }

    /// For text that is not in the input as it stands. Findings keep the present place.
    pub fn detached<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.offset.take();
        let result = work(self);
        self.offset = outer;
        result
    }

    /// Findings from now on are at `node`. Returns the former place, for [`Self::leave`].
    pub fn enter(&mut self, node: Node<'_>) -> Range<usize> {
        self.enter_range(node.byte_range())
    }

    pub fn enter_range(&mut self, range: Range<usize>) -> Range<usize> {
        let at = |offset| offset + range.start..offset + range.end;
        let place = self.offset.map_or_else(|| self.place.clone(), at);
        std::mem::replace(&mut self.place, place)
    }

    pub fn leave(&mut self, former: Range<usize>) {
        self.place = former;
    }

    pub fn report(&mut self, rule: Rule) {
        let finding = Finding { rule, range: self.place.clone() };
        // There is always room for a new rule, so that repeats of a waived one hide nothing.
        let has_room = self.findings.len() < MAX_FINDINGS
            || self.findings.iter().all(|seen| seen.rule != rule);
        if has_room && !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn parse(&mut self, code: &str, language: Language) -> Option<Tree> {
        let tree =
            self.spend(code.len()).then(|| syntax::parse(code, language, &self.fuel)).flatten();
        if tree.is_none() {
            self.give_up();
        }
        tree
    }

    /// Goes one level deeper, if the budget allows. Every recursion starts with this.
    pub fn descend(&mut self) -> bool {
        let may = self.depth < MAX_DEPTH && self.spend(1);
        if may {
            self.depth += 1;
        } else {
            self.give_up();
        }
        may
    }

    /// Comes back with a value, which is charged for.
    pub fn ascend(&mut self, value: Value) -> Value {
        self.depth -= 1;
        self.charged(value)
    }

    pub fn charged(&mut self, value: Value) -> Value {
        if self.spend(value.size()) { value } else { Value::unknown(value.origin) }
    }

    pub fn spend(&mut self, cost: usize) -> bool {
        self.fuel.set(self.fuel.get().saturating_sub(cost));
        if self.fuel.get() == 0 {
            self.give_up();
        }
        self.fuel.get() > 0
    }

    /// The normal form of a path, from the present folder.
    pub fn path(&mut self, path: &str) -> String {
        let is_affordable = self.spend(self.folder.len());
        paths::normal(if is_affordable { &self.folder } else { "" }, path)
    }

    pub fn change_folder(&mut self, path: &str) {
        self.folder = self.path(path);
    }

    /// What the code itself put in a file.
    pub fn written(&mut self, path: &str) -> Option<Value> {
        let path = self.path(path);
        let content = self.files.get(&path).filter(|_| self.fuel.get() > 0);
        content.cloned().map(|content| self.charged(content))
    }

    pub fn read(&mut self, path: &str) -> Value {
        if let Some(content) = self.written(path) {
            return content;
        }
        let path = self.path(path);
        let is_store = paths::is_credential_store(&path);
        if is_store {
            self.report(Rule::ReadCredentials);
        }
        Value::unknown(match () {
            _ if paths::is_socket(&path) => Origin::SOCKET,
            _ if is_store || paths::is_secret_file(&path) => Origin::SECRETS,
            _ => Origin::NONE,
        })
    }

    pub fn write(&mut self, path: &str, content: &Value, appends: bool) {
        let is_connected = self.written(path).is_some_and(|old| old.origin.has(Origin::SOCKET));
        let path = self.path(path);
        if paths::is_socket(&path) || (is_connected && path.starts_with('&')) {
            self.send(content.origin);
        } else if paths::is_disk(&path) {
            self.report(Rule::OverwriteDisk);
        } else if paths::is_vital_file(&path) && !appends {
            self.report(Rule::BreakSystem);
        } else if path != "/dev/null" && path != UNKNOWN.to_string() && self.spend(content.size()) {
            let file = self.files.entry(path).or_default();
            if !appends {
                *file = Value::default();
            }
            file.append(content);
        }
    }

    /// Data of this origin goes out over the network.
    pub fn send(&mut self, origin: Origin) {
        if origin.has(Origin::SHELL) {
            self.report(Rule::RemoteShell);
        }
        if origin.has(Origin::SECRETS) {
            self.report(Rule::SendCredentials);
        }
    }

    /// A request is made, and this is its answer.
    pub fn download(&mut self, url: &str) -> Value {
        if paths::is_cloud_credential_url(url) {
            self.report(Rule::ReadCredentials);
            return Value::unknown(Origin::DOWNLOAD | Origin::SECRETS);
        }
        url.strip_prefix("file://").map_or(Value::unknown(Origin::DOWNLOAD), |path| self.read(path))
    }

    pub fn delete_tree(&mut self, path: &str) {
        if paths::is_vital_folder(&self.path(path)) {
            self.report(Rule::DeleteTree);
        }
    }

    fn code(&mut self, code: &str, language: Language, stdin: &Value) -> Value {
        let Some(tree) = self.parse(code, language) else { return Value::unknown(Origin::NONE) };
        match language {
            Language::Shell if tree.root_node().has_error() => {
                let code = shell::repaired(code);
                let tree = self.parse(&code, language).unwrap_or(tree);
                shell::trace(self, tree.root_node(), &code, stdin)
            }
            Language::Shell => shell::trace(self, tree.root_node(), code, stdin),
            _ => scripts::trace(self, tree.root_node(), code, language, stdin),
        }
    }

    fn give_up(&mut self) {
        self.gave_up_at.get_or_insert_with(|| self.place.clone());
    }
}
