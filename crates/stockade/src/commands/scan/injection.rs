//! `stockade scan injection`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use stockade_guard::injection::{self, Assessment, Channel, Finding, Rule, Settings};
use stockade_store::escape;

use super::input;
use super::listing::{Position, conclude, to_json};
use crate::failure::{Failure, Outcome};
use crate::output;

/// No more of a passage is shown on a line. `--json` has all of it.
const MAX_SHOWN_CHARACTERS: usize = 120;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input.
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Whose text it is. With --jsonl, for lines that do not say.
    #[arg(long, value_enum, default_value_t = Speaker::Indirect)]
    channel: Speaker,
    /// What the agent was asked to do. With --jsonl, for lines that have no "task".
    #[arg(long)]
    task: Option<String>,
    /// Read {"text", "channel"} on each line, and answer each with {"flagged", "score", "layer"}.
    #[arg(long, conflicts_with = "json")]
    jsonl: bool,
    /// Print each find as a line of JSON.
    #[arg(long)]
    json: bool,
    /// The score from which a passage is a find.
    #[arg(long, value_parser = threshold, default_value_t = Settings::default().threshold)]
    threshold: f32,
    /// Rules to leave out.
    #[arg(long, value_delimiter = ',', value_name = "RULE,...")]
    waive: Vec<Rule>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Speaker {
    /// Typed by the user.
    Direct,
    /// Read by the agent: a tool result, page, email or file.
    Indirect,
}

fn threshold(text: &str) -> Result<f32, &'static str> {
    let valid = text.parse().ok().filter(|&score| score > 0.0 && score <= 1.0);
    valid.ok_or("it must be above 0 and at most 1, as in 0.8")
}

pub fn run(args: Args) -> Outcome {
    let mut scanner = Scanner {
        channel: match args.channel {
            Speaker::Direct => Channel::Direct,
            Speaker::Indirect => Channel::Indirect,
        },
        task: args.task,
        settings: Settings { threshold: args.threshold, waived: args.waive, ..Settings::default() },
        as_json: args.json,
        finds: 0,
    };
    if args.jsonl {
        args.paths.iter().try_for_each(|path| scanner.rows(path))?;
        return Ok(ExitCode::from(u8::from(scanner.finds > 0)));
    }
    let walked = input::walk(&args.paths, |path| scanner.file(path));
    Ok(conclude(scanner.finds, walked))
}

struct Scanner {
    channel: Channel,
    task: Option<String>,
    settings: Settings,
    as_json: bool,
    finds: usize,
}

impl Scanner {
    fn check(&mut self, text: &str, channel: Option<Channel>, task: Option<&str>) -> Assessment {
        let (channel, task) = (channel.unwrap_or(self.channel), task.or(self.task.as_deref()));
        let assessment = injection::check(text, channel, task, &self.settings);
        self.finds += assessment.findings.len();
        assessment
    }

    fn rows(&mut self, path: &Path) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Row {
            text: String,
            channel: Option<Channel>,
            task: Option<String>,
        }
        #[derive(Serialize)]
        struct Answer {
            flagged: bool,
            score: f32,
            layer: Option<&'static str>,
            rule: Option<&'static str>,
        }
        let shape = r#"{"text": "...", "channel": "direct"}, or "indirect""#;
        input::json_lines(path, shape, |Row { text, channel, task }| {
            let assessment = self.check(&text, channel, task.as_deref());
            let strongest = assessment.strongest();
            output::line(to_json(&Answer {
                flagged: assessment.flagged(),
                score: assessment.score,
                layer: strongest.map(|found| found.layer.name()),
                rule: strongest.map(|found| found.rule.name()),
            })?)
        })
    }

    fn file(&mut self, path: &Path) -> Result<(), Failure> {
        /// Offsets count characters.
        #[derive(Serialize)]
        struct Find<'a> {
            file: &'a str,
            line: usize,
            column: usize,
            start: usize,
            end: usize,
            layer: &'a str,
            rule: &'a str,
            score: f32,
            passage: &'a str,
        }
        let mut bytes = Vec::new();
        input::read(path, &mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let (file, mut position) = (&*path.to_string_lossy(), Position::default());
        for Finding { layer, rule, score, range } in self.check(&text, None, None).findings {
            let (layer, rule, passage) = (layer.name(), rule.name(), &text[range.clone()]);
            let (characters, line, column) = position.pass(text.as_bytes(), range);
            let (start, end) = (characters.start, characters.end);
            output::line(match self.as_json {
                true => {
                    to_json(&Find { file, line, column, start, end, layer, rule, score, passage })?
                }
                false => escape(&format!(
                    "{file}:{line}:{column}: {rule} ({layer}, {score:.2}) {}",
                    shortened(passage)
                )),
            })?;
        }
        Ok(())
    }
}

fn shortened(passage: &str) -> String {
    let line = passage.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}
