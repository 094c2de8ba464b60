//! A line of the screen, as runs of text in one style.

use serde::ser::{Serialize, Serializer};
use vt100::{Cell, Color, Screen};

pub type Row = Vec<Run>;

#[derive(Clone, PartialEq, serde::Serialize)]
pub struct Run {
    text: String,
    #[serde(flatten)]
    style: Style,
}

#[derive(Clone, Default, PartialEq, serde::Serialize)]
struct Style {
    #[serde(skip_serializing_if = "Ink::is_default")]
    fg: Ink,
    #[serde(skip_serializing_if = "Ink::is_default")]
    bg: Ink,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    marks: Vec<&'static str>,
}

/// A number of xterm's palette, or `[red, green, blue]`.
#[derive(Clone, Default, PartialEq)]
struct Ink(Color);

/// `cursor` is a column.
pub fn read(screen: &Screen, line: u16, cursor: Option<u16>) -> Row {
    let mut runs = Row::new();
    let cells = (0..).map_while(|column| Some((column, screen.cell(line, column)?)));
    for (column, cell) in cells.filter(|(_, cell)| !cell.is_wide_continuation()) {
        let style = Style::of(cell, cursor == Some(column));
        let text = if cell.has_contents() { cell.contents() } else { " " };
        match runs.last_mut() {
            // The page gives each wide character a box of two columns, whatever its font does.
            Some(run) if run.style == style && !cell.is_wide() => run.text.push_str(text),
            _ => runs.push(Run { text: text.into(), style }),
        }
    }
    if let Some(last) = runs.last_mut().filter(|run| run.style == Style::default()) {
        last.text.truncate(last.text.trim_end_matches(' ').len());
    }
    runs.retain(|run| !run.text.is_empty());
    runs
}

impl Style {
    fn of(cell: &Cell, has_cursor: bool) -> Self {
        let marks = [
            (cell.bold(), "bold"),
            (cell.dim(), "dim"),
            (cell.italic(), "italic"),
            (cell.underline(), "underline"),
            (cell.inverse(), "inverse"),
            (cell.is_wide(), "wide"),
            (has_cursor, "cursor"),
        ];
        let marks = marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark));
        Self { fg: Ink(cell.fgcolor()), bg: Ink(cell.bgcolor()), marks: marks.collect() }
    }
}

impl Ink {
    fn is_default(&self) -> bool {
        self.0 == Color::Default
    }
}

impl Serialize for Ink {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Color::Default => serializer.serialize_none(),
            Color::Idx(index) => index.serialize(serializer),
            Color::Rgb(red, green, blue) => [red, green, blue].serialize(serializer),
        }
    }
}
