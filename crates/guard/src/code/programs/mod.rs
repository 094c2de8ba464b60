//! What running a program does, given its arguments and its input.

mod arguments;
mod files;
mod interpreters;
mod network;
mod text;
mod wrappers;

use super::trace::Trace;
use super::value::{Origin, UNKNOWN, Value};
use super::{Language, paths};

/// One run of a program.
struct Call<'a> {
    trace: &'a mut Trace,
    /// Without its folder.
    program: &'a str,
    words: &'a [Value],
    stdin: &'a Value,
}

/// `words` starts with the program. Returns its output.
pub(super) fn execute(trace: &mut Trace, words: &[Value], stdin: &Value) -> Value {
    let Some((first, words)) = words.split_first() else { return Value::default() };
    if !trace.spend(words.iter().map(Value::size).sum()) || !trace.descend() {
        return Value::unknown(stdin.origin);
    }
    // An unset variable in the middle of a name is an old disguise.
    let path = first.text.replace(UNKNOWN, "");
    let output = if path.is_empty() {
        trace.run(first, None, stdin);
        // It may be nothing at all, or `sudo`.
        execute(trace, words, stdin)
    } else if let Some(output) = trace.functions.get(&path) {
        // It may pass its arguments on to the program of the same name.
        let origin = output.origin;
        let output = Call { trace, program: &path, words, stdin }.run();
        Value { origin: origin | output.origin, ..output }
    } else if let Some(script) = own_script(trace, &first.text) {
        trace.run_file(&script, Some(Language::Shell), stdin)
    } else {
        Call { trace, program: paths::file_name(&path), words, stdin }.run()
    };
    trace.ascend(output)
}

/// The file behind a command, if the code itself made it.
fn own_script(trace: &mut Trace, command: &str) -> Option<String> {
    const SEARCH_PATH: [&str; 4] = ["/usr/local/bin/", "/usr/bin/", "~/.local/bin/", "~/bin/"];
    let folders = if command.contains('/') { &[""][..] } else { &SEARCH_PATH };
    folders
        .iter()
        .map(|folder| [folder, command].concat())
        .find(|path| trace.written(path).is_some())
}

impl Call<'_> {
    fn run(mut self) -> Value {
        let families: [fn(&mut Self) -> Option<Value>; 5] =
            [Self::wrapper, Self::interpreter, Self::network, Self::file_tool, Self::text_tool];
        let output = families.iter().find_map(|family| family(&mut self));
        output.unwrap_or_else(|| self.other())
    }

    /// An unknown program may pass on whatever it is given.
    fn other(&mut self) -> Value {
        let files: Vec<_> =
            self.words.iter().filter_map(|word| self.trace.written(&word.text)).collect();
        Value::unknown(self.stdin.origin | Origin::of(&files))
    }

    /// The files joined, or the standard input if there are none.
    fn input(&mut self, files: &[Value]) -> Value {
        let mut content = Value::default();
        for file in files.iter().filter(|file| !paths::is_standard_input(&file.text)) {
            content.append(&self.trace.read(&file.text));
        }
        if files.is_empty() || files.iter().any(|file| paths::is_standard_input(&file.text)) {
            content.append(self.stdin);
        }
        content
    }
}
