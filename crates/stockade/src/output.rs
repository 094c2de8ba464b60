//! Writing to the terminal. Data goes to standard output, and Stockade talks on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use crate::failure::Failure;

pub fn line(text: impl Display) -> Result<(), Failure> {
    written(writeln!(io::stdout(), "{text}"))
}

/// A reader that has gone, as with `| head`, is no failure.
pub fn written(outcome: io::Result<()>) -> Result<(), Failure> {
    match outcome {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::check(format!("could not write the output: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Unlike `eprintln!`, it does not panic on a closed stream, which would change the exit status.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("stockade: {text}\n").as_bytes());
}

/// "1 event", "2 sandboxes".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = match noun.ends_with('x') {
        _ if count == "1" => "",
        true => "es",
        false => "s",
    };
    format!("{count} {noun}{ending}")
}

/// Rows with their columns lined up.
pub fn table<const COLUMNS: usize>(rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let format_row = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}
