//! What a run starts from: the seeds in `seeds/`, and the words of the parsers themselves.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::targets::growth;
use crate::{TARGETS, Target};

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
/// libFuzzer takes no longer word.
const MAX_WORD_BYTES: usize = 64;

impl Target {
    /// A seed file has a `== check` heading for each check, and under it one input a line.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        if self.name == growth::TARGET.name {
            return growth::seeds();
        }
        let path = format!("{FOLDER}/seeds/{}.txt", self.name);
        let (mut seeds, mut selector) = (Vec::new(), 0);
        for line in fs::read_to_string(path).expect("each target has seeds").lines() {
            if let Some(name) = line.strip_prefix("== ") {
                let position = self.checks.iter().position(|(own, _)| *own == name);
                selector = position.expect("each heading names a check") as u8;
            } else if !line.is_empty() {
                let [cut, choice] = [seeds.len() % 7 + 1, seeds.len()].map(|number| number as u8);
                seeds.push([vec![selector, cut, choice], unescaped(line)].concat());
            }
        }
        seeds
    }

    /// Without a sanitizer, libFuzzer does not see strings being compared, and so must be told them.
    pub fn words(&self) -> Vec<Vec<u8>> {
        let mut words = BTreeSet::new();
        let mut paths = Vec::from_iter(
            self.sources.iter().map(|source| Path::new(FOLDER).join("../crates").join(source)),
        );
        while let Some(path) = paths.pop() {
            if let Ok(entries) = fs::read_dir(&path) {
                paths.extend(entries.flatten().map(|entry| entry.path()));
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                // The dictionary only helps, so a file that has moved is no fault.
                words.extend(literal_words(&fs::read_to_string(path).unwrap_or_default()));
            }
        }
        words.into_iter().filter(|word| (2..=MAX_WORD_BYTES).contains(&word.len())).collect()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}

/// `\xHH` is a byte. Any other backslash stands for itself, so that JSON reads as JSON.
fn unescaped(line: &str) -> Vec<u8> {
    let mut pieces = line.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        bytes.extend(hex::decode(&piece[..2]).expect("two hex digits follow"));
        bytes.extend(piece[2..].bytes());
    }
    bytes
}

/// Each string literal, and each word in it.
fn literal_words(source: &str) -> Vec<Vec<u8>> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = Vec::from_iter(code).join("\n").replace("'\"'", "").replace("\\\\", "\u{1}");
    let code = code.replace("\\\"", "\u{2}").replace("\\n", "\n").replace("\\r", "\r");
    let literals = code.split('"').skip(1).step_by(2);
    let words = literals.flat_map(|literal| literal.split([' ', '\n', '|']).chain([literal]));
    words.map(|word| word.replace('\u{1}', "\\").replace('\u{2}', "\"").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `growth` is left out, since it times what it runs.
    #[test]
    fn every_check_has_seeds_and_holds_for_them() {
        for target in growth::STRETCHED {
            let seeds = target.seeds();
            for (selector, (name, _)) in target.checks.iter().enumerate() {
                assert!(seeds.iter().any(|seed| usize::from(seed[0]) == selector), "{name}");
            }
            seeds.iter().for_each(|seed| target.run(seed));
        }
    }

    #[test]
    fn words_come_from_literals_and_not_from_comments() {
        let words = literal_words("// \"no\"\nlet a = ['\"', \"say \\\"hi\\\"\"];");
        assert_eq!(words, [&b"say"[..], b"\"hi\"", b"say \"hi\""]);
    }
}
