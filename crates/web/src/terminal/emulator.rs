//! The screen, and what the page has not seen of it.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use vt100::{Callbacks, Parser, Screen};

use super::row::{self, Row};

const MIN_SIDE: u16 = 4;
const MAX_ROWS: u16 = 150;
const MAX_COLUMNS: u16 = 400;
/// Of the lines that scroll away between two frames, the latest are kept.
const MAX_SCROLLED: usize = 1000;
/// The page makes an element of each run, and a line may have one for each column.
const MAX_SCROLLED_RUNS: usize = 10_000;
/// Each panic writes to the server's log.
const MAX_FAULTS: u8 = 3;
const MAX_ANSWER_BYTES: usize = 256;

pub struct Emulator {
    parser: Parser<Answers>,
    shown: Vec<Row>,
    faults: u8,
}

#[derive(Serialize)]
pub struct Frame {
    /// Lines that have left the top. The page keeps them.
    pub scrolled: Vec<Row>,
    height: usize,
    changed: Vec<(usize, Row)>,
    application_cursor: bool,
    bracketed_paste: bool,
}

/// To a program's questions. None repeats the program's own text, as a title report would.
#[derive(Default)]
struct Answers(String);

impl Default for Emulator {
    fn default() -> Self {
        let parser = blank((side(24, MAX_ROWS), side(80, MAX_COLUMNS)));
        Self { parser, shown: Vec::new(), faults: 0 }
    }
}

impl Emulator {
    /// vt100 panics on some output, such as a letter over an emoji that widened in the last
    /// column. The screen is then cleared.
    pub fn print(&mut self, bytes: &[u8]) {
        if catch_unwind(AssertUnwindSafe(|| self.parser.process(bytes))).is_err() {
            self.parser = blank(self.parser.screen().size());
            self.faults = self.faults.saturating_add(1);
        }
    }

    pub fn is_worn_out(&self) -> bool {
        self.faults > MAX_FAULTS
    }

    /// Returns the size that it took.
    pub fn resize(&mut self, rows: u16, columns: u16) -> (u16, u16) {
        let (rows, columns) = (side(rows, MAX_ROWS), side(columns, MAX_COLUMNS));
        self.parser.set_size(rows, columns);
        (rows.get(), columns.get())
    }

    pub fn take_answers(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.parser.callbacks_mut().0)).filter(|text| !text.is_empty())
    }

    pub fn frame(&mut self) -> Frame {
        let screen = self.parser.screen_mut();
        let (mut scrolled, mut runs) = (Vec::new(), 0);
        while scrolled.len() < screen.scrollback_len() && runs < MAX_SCROLLED_RUNS {
            screen.set_scrollback(scrolled.len() + 1);
            let line = row::read(screen, 0, None);
            runs += line.len();
            scrolled.push(line);
        }
        scrolled.reverse();
        screen.set_scrollback(0);
        screen.clear_scrollback();

        let (height, width) = screen.size();
        let (line, column) = screen.cursor_position();
        let cursor = (!screen.hide_cursor()).then_some(column.min(width.get() - 1));
        let read = |index| row::read(screen, index, cursor.filter(|_| index == line));
        let rows: Vec<Row> = (0..height.get()).map(read).collect();
        let is_new = |(index, row): &(usize, &Row)| self.shown.get(*index) != Some(*row);
        let changed = rows.iter().enumerate().filter(is_new);
        let frame = Frame {
            scrolled,
            height: rows.len(),
            changed: changed.map(|(index, row)| (index, row.clone())).collect(),
            application_cursor: screen.application_cursor(),
            bracketed_paste: screen.bracketed_paste(),
        };
        self.shown = rows;
        frame
    }
}

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let (line, column) = screen.cursor_position();
        let answer = match (prefix, parameters, action) {
            (None, [[5]], 'n') => "\x1b[0n".into(),
            (None, [[6]], 'n') => format!("\x1b[{};{}R", line + 1, column + 1),
            (None, [] | [[0]], 'c') => "\x1b[?1;2c".into(),
            _ => return,
        };
        if self.0.len() < MAX_ANSWER_BYTES {
            self.0.push_str(&answer);
        }
    }
}

fn blank((rows, columns): (NonZeroU16, NonZeroU16)) -> Parser<Answers> {
    Parser::new_with_callbacks(rows, columns, MAX_SCROLLED, Answers::default())
}

fn side(wanted: u16, most: u16) -> NonZeroU16 {
    NonZeroU16::new(wanted.clamp(MIN_SIDE, most)).unwrap_or(NonZeroU16::MIN)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn frame_after(emulator: &mut Emulator, text: &str) -> Value {
        emulator.print(text.as_bytes());
        json!(emulator.frame())
    }

    #[test]
    fn a_frame_holds_only_the_rows_that_changed_as_styled_runs() {
        let mut emulator = Emulator::default();
        assert_eq!(frame_after(&mut emulator, "")["changed"].as_array().unwrap().len(), 24);
        let frame = frame_after(&mut emulator, "a \x1b[1;31m<b>\x1b[m界\x1b]0;title\x07");
        let runs = json!([
            { "text": "a " },
            { "text": "<b>", "fg": 1, "marks": ["bold"] },
            { "text": "界", "marks": ["wide"] },
            { "text": " ", "marks": ["cursor"] },
        ]);
        assert_eq!(frame["changed"], json!([[0, runs]]));
    }

    #[test]
    fn lines_that_scroll_away_are_sent_once_and_in_order_up_to_a_limit() {
        let mut emulator = Emulator::default();
        emulator.resize(4, 10);
        let scrolled = json!([[{ "text": "1" }], [{ "text": "2" }]]);
        assert_eq!(frame_after(&mut emulator, "1\r\n2\r\n3\r\n4\r\n5\r\n")["scrolled"], scrolled);
        assert_eq!(frame_after(&mut emulator, "")["scrolled"], json!([]));
        let flood = frame_after(&mut emulator, &"y\r\n".repeat(3 * MAX_SCROLLED));
        assert_eq!(flood["scrolled"].as_array().unwrap().len(), MAX_SCROLLED);

        emulator.resize(4, 100);
        let stripes = "\x1b[31ma\x1b[32mb".repeat(50 * MAX_SCROLLED);
        let flood = frame_after(&mut emulator, &stripes);
        assert_eq!(flood["scrolled"].as_array().unwrap().len(), MAX_SCROLLED_RUNS / 100);
    }

    #[test]
    fn sizes_and_answers_are_bounded() {
        let mut emulator = Emulator::default();
        assert_eq!(emulator.resize(0, u16::MAX), (MIN_SIDE, MAX_COLUMNS));
        emulator.print(b"ab\x1b[6n\x1b[21t\x1b]52;c;?\x07");
        assert_eq!(emulator.take_answers().unwrap(), "\x1b[1;3R");
        emulator.print(&b"\x1b[c".repeat(1000));
        assert!(emulator.take_answers().unwrap().len() < 2 * MAX_ANSWER_BYTES);
    }
}
