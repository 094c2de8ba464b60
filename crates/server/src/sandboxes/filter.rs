//! Reads a metadata filter: JSON, `key=value` pairs, or the `repr` of a dict, which Python sends.

use std::collections::BTreeMap;
use std::str::Chars;

pub fn parse(text: &str) -> Option<BTreeMap<String, String>> {
    if !text.trim_start().starts_with('{') {
        let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (key.into(), value.into()));
        return text.split('&').map(pair).collect();
    }
    serde_json::from_str(text).ok().or_else(|| serde_json::from_str(&to_json(text)?).ok())
}

/// Rewrites each Python string, and leaves the rest for the JSON parser to judge.
fn to_json(literal: &str) -> Option<String> {
    let (mut json, mut rest) = (String::new(), literal.chars());
    while let Some(next) = rest.next() {
        match next {
            '\'' | '"' => json += &serde_json::Value::from(string(&mut rest, next)?).to_string(),
            other => json.push(other),
        }
    }
    Some(json)
}

fn string(rest: &mut Chars<'_>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match rest.next()? {
            end if end == quote => return Some(text),
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => code_point(rest, 2)?,
                'u' => code_point(rest, 4)?,
                'U' => code_point(rest, 8)?,
                itself => itself,
            },
            plain => plain,
        });
    }
}

fn code_point(rest: &mut Chars<'_>, digits: usize) -> Option<char> {
    char::from_u32(u32::from_str_radix(&rest.take(digits).collect::<String>(), 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_the_same_pairs_and_a_broken_one_none() {
        let pairs =
            |all: &[(&str, &str)]| Some(all.iter().map(|&(k, v)| (k.into(), v.into())).collect());
        for text in [r#"{"a": "1", "b": "2"}"#, "{'a': '1', 'b': '2'}", "a=1&b=2"] {
            assert_eq!(parse(text), pairs(&[("a", "1"), ("b", "2")]));
        }
        let escaped = r#"{"it's": 'say "\'"\n\x00\u200b\\'}"#;
        assert_eq!(parse(escaped), pairs(&[("it's", "say \"'\"\n\0\u{200b}\\")]));
        for text in ["{'a': 1}", "{'a': '1", "a", r"{'a': '\xzz'}"] {
            assert_eq!(parse(text), None);
        }
    }
}
