//! Programs that print or transform text. Known text is followed through the usual disguises.

use super::Call;
use super::arguments::{Arguments, is_in};
use crate::code::value::{Origin, Value, unescape};

const READERS: &str = "head tail less more tac nl strings od hexdump sort uniq cut gzip bzip2 xz zstd \
    base32 bat sqlite3";

impl Call<'_> {
    pub(super) fn text_tool(&mut self) -> Option<Value> {
        let arguments = Arguments::parse(self.words, "");
        let operands = &arguments.operands;
        Some(match self.program {
            "echo" => {
                let arguments = Arguments::parse_leading(self.words, "");
                let line = Value::join(&arguments.operands, " ");
                let text =
                    if arguments.has("e") { unescape(&line.text) } else { line.text.clone() };
                line.with_text(text + if arguments.has("n") { "" } else { "\n" })
            }
            "printf" => printf(self.words)?,
            "printenv" | "set" if self.words.is_empty() => Value::unknown(Origin::SECRETS),
            "which" => Value::join(operands, "\n"),
            "read" => {
                for name in operands {
                    self.trace
                        .variables
                        .insert(name.text.clone(), Value::unknown(self.stdin.origin));
                }
                Value::default()
            }
            "cat" => self.input(operands),
            "base64" if arguments.has("d D decode") => self.input(operands).base64_decoded(),
            "xxd" if arguments.has("r") => self.input(operands).hex_decoded(),
            "rev" => {
                let input = self.input(operands);
                input.with_text(input.text.chars().rev().collect::<String>())
            }
            "sed" | "awk" | "jq" | "yq" => Value::unknown(self.input(operands.get(1..)?).origin),
            // The value of an option may be taken for a file, so the input counts too.
            program if is_in(program, "base64 xxd") || is_in(program, READERS) => {
                Value::unknown(self.input(operands).origin | self.stdin.origin)
            }
            _ => return None,
        })
    }
}

fn printf(words: &[Value]) -> Option<Value> {
    let (format, rest) = words.split_first()?;
    let format = unescape(&format.text);
    let (mut pieces, mut rest) = (format.split('%'), rest.iter());
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let argument = rest.next().map_or("", |argument| &argument.text);
        text += &if piece.starts_with('b') { unescape(argument) } else { argument.into() };
        text += piece.get(1..).unwrap_or_default();
    }
    rest.for_each(|argument| text.extend([&argument.text, "\n"]));
    Some(Value { origin: Origin::of(words), ..Value::text(text) })
}
