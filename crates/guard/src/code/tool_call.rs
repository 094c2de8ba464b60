//! The code in a tool call's arguments.
//!
//! The JSON is parsed as JavaScript, which gives each string's position, and copes with the
//! not-quite-JSON that models write and lenient agents accept.

use tree_sitter::Node;

use super::syntax::{self, children};
use super::trace::Trace;
use super::value::{Origin, Value};
use super::{Language, blocks, programs, scripts};
use crate::detect::text::WordList;

pub(crate) static COMMAND_KEYS: WordList = WordList::new(
    "command commands cmd cmds command_line commandline shell_command bash shell run keystrokes chars
     args argv",
);
/// These may be in any language.
pub(crate) static CODE_KEYS: WordList =
    WordList::new("code script source snippet program input cell new_source");
pub(crate) static CONTENT_KEYS: WordList =
    WordList::new("content contents file_text text new_string new_str newtext replacement");
pub(crate) static PATH_KEYS: WordList =
    WordList::new("path file_path filepath file filename target_file");

const ALL_LANGUAGES: [Language; 3] = [Language::Shell, Language::Python, Language::JavaScript];

pub(super) fn trace(trace: &mut Trace, json: &str) {
    // A brace at the start of a statement would open a block. Positions are one too high now.
    let code = format!("({json}\n)");
    if let Some(tree) = trace.parse(&code, Language::JavaScript) {
        Walk { trace, code: &code }.value(tree.root_node(), "command", &Siblings::default());
    }
}

struct Walk<'a> {
    trace: &'a mut Trace,
    code: &'a str,
}

/// What the other fields of an object say.
#[derive(Default)]
struct Siblings {
    language: Option<Language>,
    /// A program whose arguments are in a list of their own.
    program: Option<Value>,
}

impl Walk<'_> {
    fn value(&mut self, node: Node<'_>, key: &str, siblings: &Siblings) {
        if !self.trace.descend() {
            return;
        }
        let parts = children(node);
        let former = self
            .trace
            .enter_range(node.start_byte().saturating_sub(1)..node.end_byte().saturating_sub(1));
        match node.kind() {
            "object" => self.object(&parts),
            "string" => self.string(scripts::string(node, self.code), key, siblings.language),
            "array" if self.is_argument_list(&parts, key) => {
                let words = parts.iter().map(|word| Value::text(scripts::string(*word, self.code)));
                let words: Vec<_> = siblings.program.iter().cloned().chain(words).collect();
                if self.trace.spend(words.first().map_or(0, Value::size)) {
                    programs::execute(self.trace, &words, &Value::unknown(Origin::NONE));
                }
            }
            _ => parts.iter().for_each(|part| self.value(*part, key, siblings)),
        }
        self.trace.leave(former);
        self.trace.ascend(Value::default());
    }

    fn object(&mut self, pairs: &[Node<'_>]) {
        let pairs: Vec<_> = pairs
            .iter()
            .map(|pair| (self.key(*pair), pair.child_by_field_name("value").unwrap_or(*pair)))
            .collect();
        let mut siblings = Siblings::default();
        for (key, value) in pairs.iter().filter(|(_, value)| value.kind() == "string") {
            let text = || scripts::string(*value, self.code);
            match key.as_str() {
                "language" | "lang" => siblings.language = Language::named(&text()),
                "command" | "cmd" | "program" => siblings.program = Some(Value::text(text())),
                key if PATH_KEYS.has(key) => {
                    siblings.language = text()
                        .rsplit_once('.')
                        .and_then(|(_, extension)| Language::named(extension));
                }
                _ => {}
            }
        }
        pairs.iter().for_each(|(key, value)| self.value(*value, key, &siblings));
    }

    fn key(&self, pair: Node<'_>) -> String {
        match pair.child_by_field_name("key") {
            Some(key) if key.kind() == "string" => scripts::string(key, self.code),
            key => key.map_or("", |key| syntax::text(key, self.code)).into(),
        }
    }

    /// As opposed to a list of whole commands.
    fn is_argument_list(&self, items: &[Node<'_>], key: &str) -> bool {
        let is_one_word = |item: &Node<'_>| !syntax::text(*item, self.code).contains(' ');
        COMMAND_KEYS.has(key)
            && !["commands", "cmds"].contains(&key)
            && items.iter().all(|item| item.kind() == "string")
            && items.first().is_some_and(is_one_word)
    }

    fn string(&mut self, text: String, key: &str, language: Option<Language>) {
        let language = Language::of_script(&text).or(language).or_else(|| Language::named(key));
        let languages = match language.as_slice() {
            _ if COMMAND_KEYS.has(key) => &[Language::Shell],
            [] if CODE_KEYS.has(key) => &ALL_LANGUAGES[..],
            named
                if CODE_KEYS.has(key)
                    || CONTENT_KEYS.has(key)
                    || Language::named(key).is_some() =>
            {
                named
            }
            _ => &[],
        };
        self.trace.detached(|trace| {
            // Some providers wrap the arguments in a string once more.
            if text.starts_with('{') && !CONTENT_KEYS.has(key) {
                self::trace(trace, &text);
            }
            languages.iter().for_each(|language| trace.source(&text, *language, 0));
            blocks::trace(trace, &text);
        });
    }
}
