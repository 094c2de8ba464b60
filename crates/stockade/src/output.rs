//! Writing to the terminal. Data goes to standard output, and Stockade talks on standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use stockade_store::{escape, escape_json};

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

/// One line of JSON, with whatever a terminal would act on escaped.
pub fn json(value: &impl Serialize) -> Result<(), Failure> {
    line(escape_json(&serde_json::to_string(value).map_err(Failure::check)?))
}

/// A table under its headings.
pub fn listing<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<(), Failure> {
    line(table([headings.map(String::from)].into_iter().chain(rows)))
}

/// With the program's name in front, as other output may surround it.
pub fn say(text: impl Display) {
    tell(format_args!("stockade: {text}"));
}

/// Unlike `eprintln!`, it does not panic on a closed stream, which would change the exit status.
pub fn tell(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Whether someone is there to answer [`confirm`].
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn confirm(question: &str) -> Result<bool, Failure> {
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Failure::check)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// An agent may have chosen the name.
pub fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

/// With brackets round an IPv6 address that has a port.
pub fn host_and_port(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.into(),
    }
}

/// To the second.
pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%F %T").to_string()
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
