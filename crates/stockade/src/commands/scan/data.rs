//! `stockade scan data`

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use stockade_guard::detect::{DataType, Detector, Exception, Pattern, Settings, Span};
use stockade_runtime::models;
use stockade_store::{Home, escape};

use super::input;
use super::listing::{Position, conclude, to_json};
use crate::failure::{Failure, Outcome};
use crate::output;

/// No more of a value is shown than this, or than a quarter of it.
const MAX_SHOWN_CHARACTERS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input.
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// What to look for: secrets, pii or single types such as email. The default is all.
    #[arg(long, value_delimiter = ',', value_name = "T,...")]
    types: Vec<String>,
    /// Read {"text"} on each line, and answer each with {"spans"}.
    #[arg(long, conflicts_with = "json")]
    jsonl: bool,
    /// Print each find as a line of JSON.
    #[arg(long)]
    json: bool,
    /// Also look for a pattern of your own. Repeatable.
    #[arg(long, value_name = "NAME=REGEX")]
    pattern: Vec<String>,
    /// Leave out finds whose whole text matches. Repeatable.
    #[arg(long, value_name = "REGEX")]
    except: Vec<String>,
    /// The model for names in prose: an installed one, or a folder that starts with / or ./
    #[arg(long, value_name = "NAME|FOLDER")]
    model: Option<String>,
    /// Find names only by their field or column, which is far faster.
    #[arg(long, conflicts_with = "model")]
    no_model: bool,
}

pub fn run(args: Args) -> Outcome {
    let mut scanner = Scanner {
        detector: Detector::new(settings(&args)?),
        as_json: args.json,
        text: Vec::new(),
        finds: 0,
    };
    if args.jsonl {
        args.paths.iter().try_for_each(|path| scanner.rows(path))?;
        return Ok(ExitCode::from(u8::from(scanner.finds > 0)));
    }
    let walked = input::walk(&args.paths, |path| scanner.file(path));
    Ok(conclude(scanner.finds, walked))
}

fn settings(args: &Args) -> Result<Settings, Failure> {
    let mut settings = Settings::default();
    let mut built_in: Vec<_> = args.types.iter().map(|name| name.trim()).collect();
    for pattern in &args.pattern {
        let parts = pattern.split_once('=');
        let (name, regex) = parts.ok_or_else(|| {
            Failure::input("--pattern takes NAME=REGEX, as in 'badge=EMP-\\d{6}'")
        })?;
        settings.patterns.push(Pattern::new(name, regex).map_err(Failure::input)?);
        built_in.retain(|wanted| *wanted != name || DataType::named(name).is_some());
    }
    for regex in &args.except {
        settings.exceptions.push(Exception::new(regex).map_err(Failure::input)?);
    }
    settings.types = match args.types.is_empty() {
        true => DataType::built_in().collect(),
        false => DataType::select(built_in).map_err(Failure::input)?,
    };
    if settings.types.contains(&DataType::PersonName) && !args.no_model {
        let home = Home::discover().map_err(Failure::input)?;
        settings.names = models::names(&home, args.model.as_deref()).map_err(Failure::input)?;
        if settings.names.is_none() {
            output::say(
                "the names model is not installed, so names are found only in fields and columns. \
                 `stockade setup models` installs it",
            );
        }
    }
    Ok(settings)
}

struct Scanner {
    detector: Detector,
    as_json: bool,
    text: Vec<u8>,
    finds: usize,
}

/// Offsets count characters.
#[derive(Serialize)]
struct Place<'a> {
    start: usize,
    end: usize,
    #[serde(rename = "type")]
    kind: &'a str,
}

impl<'a> Place<'a> {
    fn of(span: &'a Span, Range { start, end }: Range<usize>) -> Self {
        Self { start, end, kind: span.kind.name() }
    }
}

impl Scanner {
    fn rows(&mut self, path: &Path) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Row {
            text: String,
        }
        #[derive(Serialize)]
        struct Answer<'a> {
            spans: Vec<Place<'a>>,
        }
        input::json_lines(path, r#"{"text": "..."}"#, |Row { text }| {
            let found = self.detector.find(&text, None);
            self.finds += found.len();
            let mut position = Position::default();
            let spans = found
                .iter()
                .map(|span| Place::of(span, position.pass(text.as_bytes(), span.range()).0))
                .collect();
            output::json(&Answer { spans })
        })
    }

    fn file(&mut self, path: &Path) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Find<'a> {
            file: &'a str,
            line: usize,
            column: usize,
            #[serde(flatten)]
            place: Place<'a>,
            rule: &'a str,
        }
        input::read(path, &mut self.text)?;
        let found = self.detector.find_bytes(&self.text, None);
        self.finds += found.len();
        let (file, mut position) = (path.to_string_lossy(), Position::default());
        let mut lines = Vec::new();
        for span in &found {
            let (characters, line, column) = position.pass(&self.text, span.range());
            let place = Place::of(span, characters);
            let Span { kind, rule, .. } = span;
            lines.push(match self.as_json {
                true => to_json(&Find { file: &file, line, column, place, rule })?,
                false => escape(&format!(
                    "{file}:{line}:{column}: {kind} ({rule}) {}",
                    hint(&self.text, span)
                )),
            });
        }
        if lines.is_empty() { Ok(()) } else { output::line(lines.join("\n")) }
    }
}

/// Enough to know a value by, and too little to use it. Nothing of a password is shown.
fn hint(text: &[u8], span: &Span) -> String {
    let value = String::from_utf8_lossy(&text[span.range()]);
    let shown = match span.kind {
        DataType::Credential | DataType::PrivateKey => 0,
        _ => MAX_SHOWN_CHARACTERS.min(value.chars().count() / 4),
    };
    value.chars().take(shown).chain("****".chars()).collect()
}
