//! Credential files with a format of their own.

use super::documents::{self, Syntax};
use super::harvest::{Harvest, logins};
use super::names::Meaning;
use super::{lines, text};

/// Lines that may come before a table's header, such as a title.
const MAX_PREAMBLE_ROWS: usize = 8;

pub(super) fn netrc(text: &str, harvest: &mut Harvest) {
    let mut rest = text;
    let mut previous = "";
    loop {
        rest = rest.trim_start();
        let quoted = rest.strip_prefix('"').and_then(|inside| inside.split_once('"'));
        let (word, after) =
            quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        if previous == "password" {
            harvest.pair(previous, word);
        }
        if after.is_empty() {
            return;
        }
        (previous, rest) = (word, after);
    }
}

/// `host:port:database:user:password`
pub(super) fn pgpass(text: &str, harvest: &mut Harvest) {
    for line in text::lines(text) {
        let mut separators = line.match_indices(':').filter(|(at, _)| !line[..*at].ends_with('\\'));
        if let Some((at, _)) = separators.nth(3) {
            harvest.pair("password", &line[at + 1..]);
            harvest.pair("password", &text::unescape(&line[at + 1..]));
        }
    }
}

/// Git hosts also take a token in place of the user name.
pub(super) fn git(text: &str, harvest: &mut Harvest) {
    lines::read(text, harvest);
    for word in text.split(|letter: char| letter.is_whitespace() || letter == '"') {
        for (user, password) in logins(word) {
            harvest.pair("url", word);
            if ["", "x-oauth-basic"].contains(&password) && !user.contains(['@', '%', '.']) {
                harvest.judge("url", Meaning::Doubtful, user);
            }
        }
    }
}

/// Such as the keys that a cloud console offers for download.
pub(super) fn table(text: &str, harvest: &mut Harvest) {
    let opening = || text::lines(text).take(MAX_PREAMBLE_ROWS).flat_map(str::bytes);
    let count = |delimiter: &u8| opening().filter(|byte| byte == delimiter).count();
    let delimiter = b"|;\t,".iter().copied().max_by_key(count).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut header = csv::StringRecord::new();
    let is_secret = |name: &str| !matches!(Meaning::of(name), Meaning::Nothing | Meaning::Public);
    for (number, row) in reader.from_reader(text.as_bytes()).into_records().flatten().enumerate() {
        // A title has one cell, and may well say "keys".
        let width = |row: &csv::StringRecord| row.iter().filter(|cell| !cell.is_empty()).count();
        let has_header = header.iter().any(is_secret) && (width(&header) > 1 || width(&row) <= 1);
        if !has_header && number < MAX_PREAMBLE_ROWS && row.iter().any(is_secret) {
            row.iter().for_each(|cell| harvest.pair("", cell));
            header = row;
            continue;
        }
        for (column, cell) in row.iter().enumerate() {
            harvest.pair(header.get(column).unwrap_or_default(), cell.trim_matches('"'));
        }
    }
    // The oldest of those files have `AWSSecretKey=...` lines instead.
    if !text.contains(char::from(delimiter)) {
        lines::read(text, harvest);
    }
}

/// A file that is named like a credential. It may hold one bare value.
pub(super) fn unknown(file_name: &str, text: &str, harvest: &mut Harvest) {
    let whole = text::trim(text);
    let is_bare = |line: &str| !line.trim_end_matches('=').contains(['=', ' ', '\t', '"']);
    if whole.starts_with("-----BEGIN ") || whole.starts_with("PuTTY-") {
        return;
    }
    if whole.starts_with('{') {
        return documents::read(Syntax::Json, text, harvest);
    }
    if text::lines(whole).any(|line| line.starts_with("apiVersion:")) {
        return documents::read(Syntax::Yaml, text, harvest);
    }
    let mut content = text::lines(whole).filter(|line| !line.starts_with('#'));
    match (content.next(), content.next()) {
        (Some(only), None) if is_bare(only) => {
            let meaning = match Meaning::of(file_name) {
                Meaning::Nothing => Meaning::Doubtful,
                meaning => meaning,
            };
            harvest.judge(file_name, meaning, only);
        }
        _ => {
            lines::read(text, harvest);
            // Only a provider's format counts here: the file may be a list of words.
            text::lines(whole).for_each(|line| harvest.judge(file_name, Meaning::Nothing, line));
        }
    }
}
