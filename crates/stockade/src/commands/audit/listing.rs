//! `stockade audit` with no subcommand: the events, one to a line.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;
use stockade_store::audit::{Filter, Reader, StoredEvent};
use stockade_store::{Home, Kind, Verdict, escape, escape_json};

use super::{failure, parse_moment};
use crate::failure::Outcome;
use crate::output::{host_and_port, tell, written};

const FOLLOW_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A detail can be a whole policy. `--json` has all of it.
const MAX_SHOWN_DETAIL_BYTES: usize = 200;
const GUEST_REPORTED: &str = "guest_reported";

#[derive(clap::Args)]
#[group(id = "listing")]
pub struct Options {
    /// Only the runs with this name, or the run with this id
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Only events from then on: an age (30d), a date or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Only this kind of event, such as http, dns, process, file or secret
    #[arg(long)]
    kind: Option<Kind>,
    /// Only this verdict: allow, deny, redact or flag
    #[arg(long)]
    verdict: Option<Verdict>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Keep printing events as they are recorded
    #[arg(long, short)]
    follow: bool,
}

pub fn run(home: &Home, options: Options) -> Outcome {
    let Options { sandbox, since, kind, verdict, json, follow } = options;
    let mut reader =
        Reader::new(home, Filter { sandbox, since, kind, verdict }).map_err(failure)?;
    let zone = TimeZone::system();
    let mut output = BufWriter::new(io::stdout().lock());
    let is_coloured = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let mut any_shown = false;
    loop {
        while let Some(page) = reader.next_page().map_err(failure)? {
            any_shown = true;
            let printed = page.iter().try_for_each(|event| match json {
                true => writeln!(output, "{}", escape_json(&serde_json::to_string(event)?)),
                false => {
                    let style = if is_coloured { style(event) } else { Style::new() };
                    writeln!(output, "{style}{}{style:#}", line(event, &zone))
                }
            });
            if let Err(error) = printed.and_then(|()| output.flush()) {
                return written(Err(error)).map(|()| ExitCode::SUCCESS);
            }
        }
        if !follow || output_closes_while_waiting() {
            break;
        }
    }
    if !any_shown && !json && !follow {
        tell("No events.");
    }
    Ok(ExitCode::SUCCESS)
}

/// Without this, `audit --follow | head` would hang until the next event.
fn output_closes_while_waiting() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&FOLLOW_INTERVAL)).is_ok_and(|ready| ready > 0)
}

fn style(event: &StoredEvent) -> Style {
    match event.verdict.parse() {
        Ok(Verdict::Deny) => AnsiColor::Red.on_default(),
        Ok(Verdict::Flag) => AnsiColor::Yellow.on_default(),
        Ok(Verdict::Redact) => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}

fn line(event: &StoredEvent, zone: &TimeZone) -> String {
    let StoredEvent { sandbox, kind, verdict, rule, .. } = event;
    let time = zone.to_datetime(event.time).strftime("%F %T");
    let place = host_and_port(event.host.as_deref().unwrap_or_default(), event.port);
    let target = place + event.path.as_deref().unwrap_or_default();
    let words = [event.method.clone().unwrap_or_default(), target, format!("[{rule}]")];
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let mut line =
        escape(&format!("{time}  {sandbox:<13}  {kind:<9} {verdict:<6} {}", words.join(" ")));
    // Said in words, and before any of the details that the guest chose.
    if event.detail.contains_key(GUEST_REPORTED) {
        line += " (guest-reported)";
    }
    for (key, value) in event.detail.iter().filter(|(key, _)| *key != GUEST_REPORTED) {
        line += &format!(" {}={}", escape(key), shown(value));
    }
    line
}

/// As JSON, whose quotes keep one value from posing as several.
fn shown(value: &Value) -> String {
    let mut json = escape_json(&value.to_string());
    if json.len() > MAX_SHOWN_DETAIL_BYTES {
        json.truncate(json.floor_char_boundary(MAX_SHOWN_DETAIL_BYTES));
        json.push('…');
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_is_set_apart_from_its_port() {
        let shown = |host: &str| {
            let event = StoredEvent {
                seq: 1,
                time: Timestamp::UNIX_EPOCH,
                sandbox: "box".into(),
                sandbox_id: "0".into(),
                kind: "http".into(),
                verdict: "allow".into(),
                rule: "rule".into(),
                host: Some(host.into()),
                port: Some(443),
                method: Some("GET".into()),
                path: Some("/a".into()),
                detail: Default::default(),
                position: 1,
            };
            line(&event, &TimeZone::UTC)
        };
        assert!(shown("2001:db8::1").ends_with(" GET [2001:db8::1]:443/a [rule]"));
        assert!(shown("a.test").ends_with(" GET a.test:443/a [rule]"));
    }
}
