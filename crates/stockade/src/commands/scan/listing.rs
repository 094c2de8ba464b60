//! What the scans share in listing their finds.

use std::ops::Range;
use std::process::ExitCode;

use serde::Serialize;
use stockade_store::escape_json;

use super::input::Walked;
use crate::failure::Failure;
use crate::output::{self, counted};

/// Sums a scan up, and gives its exit status.
pub fn conclude(finds: usize, Walked { files, unread }: Walked) -> ExitCode {
    if files > 0 {
        output::say(format_args!("{} in {}", counted(finds, "find"), counted(files, "file")));
    }
    ExitCode::from(if unread > 0 { 2 } else { u8::from(finds > 0) })
}

pub fn to_json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map(|json| escape_json(&json)).map_err(Failure::input)
}

/// Counts characters and lines on the way through a text. All count from 0.
#[derive(Default)]
pub struct Position {
    byte: usize,
    character: usize,
    line: usize,
    column: usize,
}

impl Position {
    /// Moves past a span. Returns it in characters, and its line and column counted from 1.
    pub fn pass(&mut self, text: &[u8], span: Range<usize>) -> (Range<usize>, usize, usize) {
        self.advance(text, span.start);
        let (start, line, column) = (self.character, self.line + 1, self.column + 1);
        self.advance(text, span.end);
        (start..self.character, line, column)
    }

    fn advance(&mut self, text: &[u8], to: usize) {
        let characters = |bytes: &[u8]| -> usize {
            bytes
                .utf8_chunks()
                .map(|chunk| chunk.valid().chars().count() + chunk.invalid().len())
                .sum()
        };
        let passed = &text[self.byte..to];
        self.character += characters(passed);
        self.line += passed.iter().filter(|&&byte| byte == b'\n').count();
        self.column = match passed.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => characters(&passed[last + 1..]),
            None => self.column + characters(passed),
        };
        self.byte = to;
    }
}
