//! Files of assignments: .env, INI, properties, tfvars, npmrc, and documents that do not parse.
//!
//! These have no one grammar, and their readers disagree on quotes, escapes and comments. So no
//! line is an error, and a value that can be read in two ways is offered in both.

use super::harvest::Harvest;
use super::text;

/// A quoted value may run over this many bytes of further lines.
const MAX_QUOTED_BYTES: usize = 16 << 10;
/// How many `"name": "value",` are read from one line.
const MAX_PAIRS_IN_LINE: usize = 256;
const KEYWORDS: [&str; 8] =
    ["export ", "declare -x ", "readonly ", "set -x ", "set ", "setenv ", "env ", "$env:"];
const QUOTES: [(&str, &str); 7] = [
    ("\"\"\"", "\"\"\""),
    ("'''", "'''"),
    ("\"", "\""),
    ("'", "'"),
    ("`", "`"),
    ("“", "”"),
    ("‘", "’"),
];

/// Lines inside a quoted value are read again by themselves, so a stray quote hides nothing.
pub(super) fn read(text: &str, harvest: &mut Harvest) {
    let mut start = 0;
    for line in text.split(['\n', '\r']) {
        let end = start + line.len();
        let mut rest = Some(line);
        for _ in 0..MAX_PAIRS_IN_LINE {
            let Some(line) = rest else { break };
            rest = read_assignment(line, &text[end - line.len()..], harvest);
        }
        start = end + 1;
    }
}

/// A secret that was commented out is still a secret.
pub(super) fn read_comments(text: &str, harvest: &mut Harvest) {
    text::lines(text).filter(|line| line.starts_with('#')).for_each(|line| read(line, harvest));
}

/// `onward` is `line` and the rest of the file. Returns what follows a comma on this line.
fn read_assignment<'a>(line: &'a str, onward: &'a str, harvest: &mut Harvest) -> Option<&'a str> {
    let (name, value) = split(without_preamble(line))?;
    let name = text::trim(name).trim_matches(['"', '\'']);
    let value = value.trim_start();
    let onward = &onward[line.len() - value.len()..];
    let onward = &onward[..onward.floor_char_boundary(MAX_QUOTED_BYTES.max(value.len()))];

    let Some((inside, after)) = quoted(onward) else {
        let value = if value.ends_with('\\') { continued(onward) } else { value };
        read_unquoted(name, value, harvest);
        return None;
    };
    offer(name, inside, harvest);
    let after = value.get(onward.len() - after.len()..)?;
    if after.starts_with(|letter: char| !letter.is_whitespace() && !",;#}]".contains(letter)) {
        // A quote inside the value, as the shell or a careless hand writes it.
        let whole = value.trim_end().trim_matches(['"', '\'']);
        harvest.pair(name, whole);
        harvest.pair(name, &whole.replace("'\\''", "'"));
    }
    Some(after.trim_start_matches([',', ';', '}', ']', ' '])).filter(|rest| !rest.is_empty())
}

fn without_preamble(line: &str) -> &str {
    let is_filler = |letter: char| letter.is_whitespace() || "\u{feff}#;{[".contains(letter);
    let line = line.trim_start_matches(is_filler);
    let line = ["- ", "// "].iter().find_map(|mark| line.strip_prefix(mark)).unwrap_or(line);
    let after = |keyword: &&str| {
        let (first, rest) = line.split_at_checked(keyword.len())?;
        first.replace('\t', " ").eq_ignore_ascii_case(keyword).then_some(rest)
    };
    KEYWORDS.iter().find_map(after).unwrap_or(line).trim_start()
}

fn split(line: &str) -> Option<(&str, &str)> {
    // npm's names hold colons and slashes: `//host/:_authToken=...`.
    let at_colon = line
        .split_once(':')
        .filter(|(name, value)| !name.contains(['=', '/', '@']) && !value.starts_with("//"));
    at_colon.or_else(|| line.split_once('=')).or_else(|| {
        line.split_once([' ', '\t']).filter(|(_, value)| value.split_whitespace().count() == 1)
    })
}

/// What is between the quotes that `text` opens with, and what comes after them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let (rest, close) =
        QUOTES.iter().find_map(|(open, close)| Some((text.strip_prefix(open)?, *close)))?;
    let is_escaped = |end: usize| {
        close == "\""
            && rest[..end].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
    };
    let (end, _) = rest.match_indices(close).find(|&(end, _)| !is_escaped(end))?;
    let (inside, after) = (&rest[..end], &rest[end + close.len()..]);
    // If more follows on a later line, this quote was never closed and that one opens another value.
    let is_stray = inside.contains(['\n', '\r']) && after.starts_with(char::is_alphanumeric);
    (!is_stray).then_some((inside, after))
}

/// Up to the end of the first line that does not end in a backslash.
fn continued(text: &str) -> &str {
    let ends = |&(end, _): &(usize, &str)| !text[..end].trim_end_matches('\r').ends_with('\\');
    &text[..text.match_indices('\n').find(ends).map_or(text.len(), |(end, _)| end)]
}

fn read_unquoted(name: &str, value: &str, harvest: &mut Harvest) {
    let comments = [" #", "\t#", " ;", "\t;", " //"];
    let end = comments.iter().filter_map(|mark| value.find(mark)).min();
    let value = text::trim(&value[..end.unwrap_or(value.len())]);
    let value = value.trim_start_matches(['"', '\'']).trim_end_matches([',', ';']);
    match value.split_once(' ') {
        // `export A=1 B=2`
        Some((first, others)) if others.contains('=') && !value.contains(';') => {
            offer(name, first, harvest);
            harvest.pair("", others);
        }
        _ => offer(name, value, harvest),
    }
    // Node's dotenv ends a value at any `#`.
    if let Some((before, _)) = value.split_once('#').filter(|_| !value.contains("://")) {
        harvest.pair(name, before);
    }
}

fn offer(name: &str, value: &str, harvest: &mut Harvest) {
    harvest.pair(name, value);
    if value.contains('\\') {
        harvest.pair(name, &text::unescape(value));
    }
}
