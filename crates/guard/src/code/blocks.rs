//! The fenced code blocks of a text. They share one trace, as they would one terminal.

use super::Language;
use super::trace::Trace;

const MIN_FENCE: usize = 3;

struct Block<'a> {
    fence: &'a str,
    tag: &'a str,
    start: usize,
}

pub(super) fn trace(trace: &mut Trace, text: &str) {
    let (mut open, mut offset) = (None::<Block>, 0);
    for line in text.split_inclusive('\n') {
        match (&open, fence(line)) {
            (None, Some((fence, tag))) => {
                open = Some(Block { fence, tag, start: offset + line.len() })
            }
            (Some(block), Some((fence, ""))) if fence.starts_with(block.fence) => {
                block.trace(trace, &text[block.start..offset]);
                open = None;
            }
            _ => {}
        }
        offset += line.len();
    }
    open.inspect(|block| block.trace(trace, &text[block.start..]));
}

impl Block<'_> {
    fn trace(&self, trace: &mut Trace, code: &str) {
        let language = match self.tag.to_ascii_lowercase().as_str() {
            "" | "dockerfile" => Language::of_script(code).or(Some(Language::Shell)),
            tag => Language::named(tag),
        };
        let is_session = language == Some(Language::Shell) && code.trim_start().starts_with("$ ");
        match language {
            Some(language) if is_session => {
                trace.source(&commands_only(code), language, self.start)
            }
            Some(language) => trace.source(code, language, self.start),
            None => {}
        }
    }
}

/// The fence that a line starts with, and the word after it.
fn fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start_matches([' ', '\t', '-', '*']);
    let mark = line.chars().next().filter(|mark| "`~".contains(*mark))?;
    let info = line.trim_start_matches(mark);
    let fence = &line[..line.len() - info.len()];
    let tag = info.trim().split([' ', ',', ':', '{']).next().unwrap_or_default();
    (fence.len() >= MIN_FENCE && !info.contains('`')).then_some((fence, tag))
}

/// Blanks out the prompts and the output of a terminal session, and keeps every offset.
fn commands_only(session: &str) -> String {
    let mut goes_on = false;
    let keep = |line: &str| {
        let is_prompt = line.trim_start().starts_with("$ ");
        let is_command = goes_on || is_prompt;
        goes_on = is_command && line.trim_end().ends_with(['\\', '|', '&']);
        match is_command {
            true => line.replacen('$', " ", usize::from(is_prompt)),
            false => " ".repeat(line.len() - 1) + "\n",
        }
    };
    session.split_inclusive('\n').map(keep).collect()
}
