//! Sorts a command's words into options and operands, as `getopt` would.

use crate::code::value::Value;

#[derive(Default)]
pub(super) struct Arguments {
    /// Each name without its dashes, and its value if it takes one.
    options: Vec<(String, Value)>,
    pub operands: Vec<Value>,
}

impl Arguments {
    /// `valued` lists the options that take a value, with spaces between. So do all lists below.
    pub fn parse(words: &[Value], valued: &str) -> Self {
        Self::read(words, valued, false)
    }

    /// For a program that runs another: the first operand ends the options.
    pub fn parse_leading(words: &[Value], valued: &str) -> Self {
        Self::read(words, valued, true)
    }

    pub fn has(&self, names: &str) -> bool {
        self.values(names).next().is_some()
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Value> {
        self.options.iter().filter(move |(name, _)| is_in(name, names)).map(|(_, value)| value)
    }

    fn read(words: &[Value], valued: &str, stops_at_operand: bool) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let mut add = |name: &str, attached: Option<&str>| {
                let value = match attached {
                    Some(attached) => Some(word.with_text(attached)),
                    None => is_in(name, valued).then(|| words.next().cloned()).flatten(),
                };
                parsed.options.push((name.into(), value.unwrap_or_default()));
            };
            if word.text == "--" {
                break;
            } else if let Some(long) = word.text.strip_prefix("--") {
                let (name, value) = long.split_once('=').unzip();
                add(name.unwrap_or(long), value);
            } else if let Some(letters) =
                word.text.strip_prefix('-').filter(|rest| !rest.is_empty())
            {
                const MAX_LETTERS: usize = 32;
                for (at, letter) in letters.char_indices().take(MAX_LETTERS) {
                    let (name, rest) = letters[at..].split_at(letter.len_utf8());
                    let takes_rest = is_in(name, valued) && !rest.is_empty();
                    add(name, takes_rest.then_some(rest));
                    if takes_rest {
                        break;
                    }
                }
            } else {
                parsed.operands.push(word.clone());
                if stops_at_operand {
                    break;
                }
            }
        }
        parsed.operands.extend(words.cloned());
        parsed
    }
}

pub(super) fn is_in(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}
