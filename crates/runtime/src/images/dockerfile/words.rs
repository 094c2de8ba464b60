//! Quotes and variables in a Dockerfile's arguments, which follow a small part of the shell's rules.

use std::iter::Peekable;
use std::str::Chars;

/// Linux's limit on one argument or variable. It stops a value that doubles on each line.
const MAX_WORD_BYTES: usize = 128 << 10;
const MAX_NESTING: usize = 16;

/// Splits at the spaces outside quotes and `${…}`. The words keep their quotes.
pub(super) fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut words, mut start) = (Vec::new(), 0);
    let (mut quote, mut braces, mut is_escaped) = (None, 0, false);
    for (at, character) in text.char_indices() {
        match (character, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            _ if Some(character) == quote => quote = None,
            (_, None | Some('"')) if character == escape => is_escaped = true,
            ('"' | '\'', None) => quote = Some(character),
            ('{', None) if text[..at].ends_with('$') => braces += 1,
            ('}', None) if braces > 0 => braces -= 1,
            (' ' | '\t', None) if braces == 0 => {
                words.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    words
}

pub(super) struct Expander<'a> {
    pub escape: char,
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Word,
    DoubleQuotes,
    Braces,
    /// A here-document, where quotes are ordinary characters.
    Document,
}

type Input<'a> = Peekable<Chars<'a>>;

impl Expander<'_> {
    /// Replaces variables, and removes quotes.
    pub fn word(&self, text: &str) -> Result<String, String> {
        self.read(&mut text.chars().peekable(), Within::Word, 0)
    }

    pub fn document(&self, text: &str) -> Result<String, String> {
        self.read(&mut text.chars().peekable(), Within::Document, 0)
    }

    fn read(&self, input: &mut Input<'_>, within: Within, depth: usize) -> Result<String, String> {
        if depth > MAX_NESTING {
            return Err("its variables are nested too deeply".into());
        }
        let mut out = String::new();
        while let Some(character) = input.next() {
            match (character, within) {
                ('"', Within::DoubleQuotes) | ('}', Within::Braces) => return Ok(out),
                ('"', Within::Word | Within::Braces) => {
                    out += &self.read(input, Within::DoubleQuotes, depth + 1)?;
                }
                ('\'', Within::Word | Within::Braces) => loop {
                    match input.next().ok_or("a ' is never closed")? {
                        '\'' => break,
                        quoted => out.push(quoted),
                    }
                },
                ('$', _) => out += &self.variable(input, depth)?,
                _ if character == self.escape => {
                    let is_quotable = |next: &char| match within {
                        Within::Word | Within::Braces => true,
                        Within::DoubleQuotes => ['"', '$', self.escape].contains(next),
                        Within::Document => ['$', self.escape].contains(next),
                    };
                    out.push(input.next_if(is_quotable).unwrap_or(character));
                }
                _ => out.push(character),
            }
            if out.len() > MAX_WORD_BYTES {
                return Err(format!("a value is over {} KiB", MAX_WORD_BYTES >> 10));
            }
        }
        match within {
            Within::Word | Within::Document => Ok(out),
            Within::DoubleQuotes => Err("a \" is never closed".into()),
            Within::Braces => Err("a ${ is never closed".into()),
        }
    }

    /// What follows a `$`.
    fn variable(&self, input: &mut Input<'_>, depth: usize) -> Result<String, String> {
        let has_braces = input.next_if_eq(&'{').is_some();
        let next = || input.next_if(|c| c.is_ascii_alphanumeric() || *c == '_');
        let name: String = std::iter::from_fn(next).collect();
        if name.is_empty() {
            return if has_braces { Err("a ${ has no name".into()) } else { Ok("$".into()) };
        }
        let value = (self.lookup)(&name);
        if !has_braces || input.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default());
        }
        let empty_is_unset = input.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = input.next();
        let word = self.read(input, Within::Braces, depth + 1)?;
        match operator {
            Some('-') => Ok(value.unwrap_or(word)),
            Some('+') => Ok(value.map(|_| word).unwrap_or_default()),
            Some('?') => value.ok_or_else(|| format!("{name} must be set. {word}")),
            _ => Err(format!(
                "only :-, :+ and :? are supported after ${{{name}. Use the shell, in RUN"
            )),
        }
    }
}
