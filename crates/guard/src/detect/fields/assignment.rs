//! Reads the value after a name, in the ways that config files, code, logs and commands write it.

use std::ops::Range;

use memchr::memmem;

use super::value::{Form, MAX_VALUE_BYTES, opening_quote, quoted, unquoted};
use super::{Meaning, judge, secret};
use crate::detect::examples::looks_random;
use crate::detect::text::{
    before, byte, ends_line, in_lower_case, is_blank, is_quote, is_word, line_break, run_end,
    run_start,
};
use crate::detect::{DataType, Scan};

/// Room for alignment.
const MAX_BLANKS: usize = 48;
const JSON_VALUE: &[u8] = b"\"value\":";
const MAX_TYPE_BYTES: usize = 32;
/// How far into a command its login is looked for, and into an argument the end of its line.
const MAX_COMMAND_BYTES: usize = 300;

/// Returns the end of what was found.
pub fn find(scan: &mut Scan, name: Range<usize>) -> Option<usize> {
    let text = scan.text;
    if byte(text, name.end) == b' '
        && let Some(end) = after_word(scan, name.clone())
    {
        return Some(end);
    }
    let (start, form) = separator(text, &name)?;
    let label = if form == Form::Spoken { name.start } else { label_start(text, name.start) };
    let meaning = Meaning::of(&text[label..name.end])
        .or_else(|| (label < name.start).then(|| Meaning::of(&text[name.clone()]))?);
    let is_query_key =
        b"?&".contains(&before(text, name.start, 1)) && &text[name.clone()] == b"key";
    let meaning = meaning.or(is_query_key.then_some(Meaning::Key { certain: false }))?;
    let value = quoted(text, start).or_else(|| unquoted(text, start, form))?;
    let found = &text[value.range.clone()];
    let is_passed_on = found == &text[name.clone()]
        || (value.form == Form::Bare && !looks_random(found) && is_argument_line(text, &name));
    if is_passed_on { None } else { judge(scan, meaning, value) }
}

/// An indented `name=...,` in lower case, as in a call that has one argument on each line.
fn is_argument_line(text: &[u8], name: &Range<usize>) -> bool {
    let is_indented = text[..name.start].ends_with(b"  ") || before(text, name.start, 1) == b'\t';
    is_indented
        && byte(text, name.end) == b'='
        && !text[name.clone()].iter().any(u8::is_ascii_uppercase)
        && (name.end..name.end + MAX_COMMAND_BYTES)
            .find(|&at| ends_line(text, at))
            .is_some_and(|end| text[end - 1] == b',')
}

/// `Bearer TOKEN`, `IDENTIFIED BY 'password'`, `mysql -ppassword` and `curl -u user:password`.
fn after_word(scan: &mut Scan, name: Range<usize>) -> Option<usize> {
    let (text, next) = (scan.text, name.end + 1);
    let (range, rule) = in_lower_case(&text[name], |word| match word {
        b"bearer" => {
            Some((secret::key(text, &unquoted(text, next, Form::Bare)?, false)?, "authorization"))
        }
        b"identified" if text.get(next..next + 4)?.eq_ignore_ascii_case(b"by '") => {
            Some((secret::password(text, &quoted(text, next + 3)?)?, "password-field"))
        }
        b"mysql" | b"mysqldump" | b"mysqladmin" => {
            let end = run_end(text, next, MAX_COMMAND_BYTES, |byte| {
                byte >= b' ' && !b";|&\\".contains(&byte)
            });
            let start = next - 1 + memmem::find(&text[next - 1..end], b" -p")? + 3;
            let value = quoted(text, start).or_else(|| unquoted(text, start, Form::Spoken))?;
            Some((secret::password(text, &value)?, "password-field"))
        }
        b"curl" => {
            let command = &text[next - 1..text.len().min(next + MAX_COMMAND_BYTES)];
            let flags = [" -u ", " --user "].into_iter();
            let login =
                flags.filter_map(|flag| Some(memmem::find(command, flag.as_bytes())? + flag.len()));
            let start = next - 1 + login.min()?;
            let mut value =
                quoted(text, start).or_else(|| unquoted(text, start, Form::Variable))?;
            let user_end = run_end(text, value.range.start, value.range.len(), |byte| {
                byte > b' ' && byte != b':'
            });
            (byte(text, user_end) == b':' && !text[start..].starts_with(b"stockade:"))
                .then_some(())?;
            value.range.start = user_end + 1;
            Some((secret::password(text, &value)?, "password-field"))
        }
        _ => None,
    })?;
    let end = range.end;
    scan.add(range, DataType::Credential, rule);
    Some(end)
}

/// Where the value starts, and its form unless it turns out to be quoted.
fn separator(text: &[u8], name: &Range<usize>) -> Option<(usize, Form)> {
    let blanks = |at| run_end(text, at, MAX_BLANKS, is_blank);
    let closers = run_end(text, name.end, 4, |byte| is_quote(byte) || b"\\]*".contains(&byte));
    let at = blanks(closers);
    let in_capitals = || !text[name.clone()].iter().any(u8::is_ascii_lowercase);
    let is_flag = text[name.start] == b'-';
    // 0xBF ends a byte order mark.
    let starts_line = |at| {
        matches!(before(text, at, 1), 0 | b'\n' | b'\r' | 0xBF) || text[..at].ends_with(b"\\n")
    };
    let follows_word = || !starts_line(run_start(text, name.start, MAX_BLANKS, is_blank));
    match &text[at..] {
        [b':', b':', ..] | [b'=', b'=', ..] => None,
        [b'=', b'>', ..] | [b':' | b'?', b'=', ..] => only_quoted(text, blanks(at + 2)),
        // `${PASSWORD:-default}`
        [b':', b'-', ..] if text[..name.start].ends_with(b"${") => Some((at + 2, Form::Bare)),
        [b'=', next, ..] if at == name.end && !is_blank(*next) => {
            // In `A=1&B=2` the name before has had its turn.
            let in_list = b"=&?;,".contains(&before(text, name.start, 1));
            let is_variable = !in_list
                && (is_flag
                    || ((in_capitals() || starts_line(name.start)) && !is_argument(text, at + 1)));
            Some((at + 1, if is_variable { Form::Variable } else { Form::Bare }))
        }
        [b'=', ..] => Some((blanks(at + 1), Form::Bare)),
        // A part of an ARN, or a role in reStructuredText.
        [b':', next, ..] if at > closers && is_word(*next) => None,
        [b':', next, ..] if before(text, name.start, 1) == b':' && is_word(*next) => None,
        [b':', ..] => {
            let start = blanks(at + 1);
            after_type(text, start).or(Some((start, Form::Bare)))
        }
        [b'>', ..] if b"<:".contains(&before(text, name.start, 1)) => {
            Some((at + 1, Form::Delimited))
        }
        // `define("DB_PASSWORD", "...")`
        [b',', ..]
            if closers > name.end && before(text, name.start, 2) == b'(' && in_capitals() =>
        {
            only_quoted(text, blanks(at + 1))
        }
        // `{"name": "DB_PASSWORD", "value": "..."}`
        [b',', ..] if closers > name.end && text[blanks(at + 1)..].starts_with(JSON_VALUE) => {
            only_quoted(text, blanks(blanks(at + 1) + JSON_VALUE.len()))
        }
        _ if ends_line(text, at) || text[at..].starts_with(b"value=") => {
            // A variable of Kubernetes, and a setting in XML.
            let next = blanks(at + line_break(text, at));
            let is_pair =
                text[next..].starts_with(b"value") && b":=".contains(&byte(text, next + 5));
            let form = if in_capitals() { Form::Variable } else { Form::Bare };
            (is_pair && b" \"".contains(&before(text, name.start, 1)) && follows_word())
                .then(|| (blanks(next + 6), form))
        }
        _ if at == closers || closers > name.end => None,
        [b'i', b's', b' ' | b':', ..] => Some((blanks(at + 3), Form::Spoken)),
        _ if text[..name.start].ends_with(b"ENV ") => Some((at, Form::Variable)),
        _ if is_flag
            || text[name.clone()].eq_ignore_ascii_case(b"password")
            || &text[name.clone()] == b"requirepass" =>
        {
            Some((at, Form::Spoken))
        }
        _ => None,
    }
}

/// Whether the value is an argument of a call, as in `password=password,`.
fn is_argument(text: &[u8], start: usize) -> bool {
    let end = run_end(text, start, MAX_BLANKS, |byte| is_word(byte) || byte == b'.');
    let after = byte(text, end);
    let is_call = b"([".contains(&after)
        && (is_quote(byte(text, end + 1)) || {
            let line_end = run_end(text, end, MAX_VALUE_BYTES, |byte| byte >= b' ');
            b",)]([".contains(&text[line_end - 1])
        });
    is_call || (b",)".contains(&after) && !byte(text, end + 1).is_ascii_alphanumeric())
}

/// `password: &str = "..."`
fn after_type(text: &[u8], start: usize) -> Option<(usize, Form)> {
    let end =
        run_end(text, start, MAX_TYPE_BYTES, |byte| is_word(byte) || b"&' <>[]|?".contains(&byte));
    (text[end..].starts_with(b"= ") && before(text, end, 1) == b' ')
        .then(|| only_quoted(text, end + 2))?
}

fn only_quoted(text: &[u8], at: usize) -> Option<(usize, Form)> {
    opening_quote(text, at).map(|_| (at, Form::Bare))
}

/// Takes in the word before, as in `First name:` and `API key:`.
fn label_start(text: &[u8], name: usize) -> usize {
    match before(text, name, 1) {
        b' ' => run_start(text, name - 1, MAX_TYPE_BYTES, |byte| byte.is_ascii_alphabetic()),
        _ => name,
    }
}
