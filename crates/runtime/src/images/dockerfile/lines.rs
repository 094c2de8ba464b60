//! Cuts a Dockerfile into instructions: directives, comments, continued lines and here-documents.

use super::Fault;
use super::words::split;

pub(super) struct Source {
    /// The character that continues a line and quotes the next character.
    pub escape: char,
    pub instructions: Vec<Instruction>,
}

pub(super) struct Instruction {
    pub line: usize,
    /// In upper case.
    pub keyword: String,
    pub arguments: String,
    pub here_documents: Vec<HereDocument>,
}

pub(super) struct HereDocument {
    /// As written, such as `<<-"EOF"`.
    pub marker: String,
    pub name: String,
    pub body: String,
    /// False if the name was quoted.
    pub expands: bool,
}

pub(super) fn read(text: &str) -> Result<Source, Fault> {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let escape = escape_directive(&text)?;
    let mut lines = (1..).zip(text.lines());
    let mut instructions = Vec::new();
    while let Some((line, first)) = lines.find(has_content) {
        let mut joined = String::new();
        let mut piece = first;
        while let Some(continued) = piece.trim_end().strip_suffix(escape) {
            joined.push_str(continued);
            piece = lines.find(has_content).map_or("", |(_, text)| text);
        }
        joined.push_str(piece);
        if joined.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(Fault::at(line, "it has bytes that are not text. Save the file as UTF-8"));
        }
        let joined = joined.trim();
        let (keyword, arguments) = joined.split_once(char::is_whitespace).unwrap_or((joined, ""));
        let (keyword, arguments) = (keyword.to_uppercase(), arguments.trim().to_owned());

        let mut here_documents = Vec::new();
        if ["RUN", "COPY", "ADD"].contains(&&*keyword) && !arguments.starts_with('[') {
            for word in split(&arguments, escape) {
                let document = here_document(word, &mut lines.by_ref().map(|(_, text)| text));
                here_documents.extend(document.transpose().map_err(|why| Fault::at(line, why))?);
            }
        }
        instructions.push(Instruction { line, keyword, arguments, here_documents });
    }
    Ok(Source { escape, instructions })
}

fn has_content((_, text): &(usize, &str)) -> bool {
    !text.trim().is_empty() && !text.trim_start().starts_with('#')
}

/// Directives are the comments of the form `# name=value` that open the file.
fn escape_directive(text: &str) -> Result<char, Fault> {
    let directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    for (line, (name, value)) in (1..).zip(directives) {
        match (&*name.trim().to_lowercase(), value.trim()) {
            ("escape", "`") => return Ok('`'),
            ("escape", "\\") | ("syntax" | "check", _) => {}
            ("escape", _) => return Err(Fault::at(line, "the escape character is \\ or `")),
            _ => break,
        }
    }
    Ok('\\')
}

/// `None` if `word` opens no here-document.
fn here_document<'a>(
    word: &str,
    lines: &mut impl Iterator<Item = &'a str>,
) -> Option<Result<HereDocument, String>> {
    let opening = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
    let strips_tabs = opening.starts_with('-');
    let quoted = opening.strip_prefix('-').unwrap_or(opening);
    let name = quoted.replace(['"', '\''], "");
    if name.is_empty() || name.contains('<') {
        return None;
    }
    let mut body = String::new();
    for text in lines {
        let text = if strips_tabs { text.trim_start_matches('\t') } else { text };
        if text == name {
            let expands = name == quoted;
            return Some(Ok(HereDocument { marker: word.to_owned(), name, body, expands }));
        }
        body.extend([text, "\n"]);
    }
    Some(Err(format!("the here-document never ends. Close it with a line that is just {name}")))
}
