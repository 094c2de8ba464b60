//! Changes JSON so that it stays JSON. Most changes to its bytes would only reach a syntax error.

use std::ops::Range;

const SCALARS: [&str; 9] =
    ["null", "true", "0", "1", "-1", "18446744073709551615", "\"\"", "[]", "{}"];

/// `None` if `bytes` hold nothing like JSON. It may be anywhere in them, as in an event stream.
pub fn json(bytes: &[u8], words: &[Vec<u8>], seed: u32) -> Option<Vec<u8>> {
    let mut state = u64::from(seed);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) as usize).checked_rem(limit)
    };
    let spans = spans(bytes);
    let span = spans[below(spans.len())?].clone();
    let (own, other) = (&bytes[span.clone()], &bytes[spans[below(spans.len())?].clone()]);
    let word = serde_json::Value::from(String::from_utf8_lossy(&words[below(words.len())?]));
    let word = word.to_string().into_bytes();
    let scalar = SCALARS[below(SCALARS.len())?].as_bytes();
    let value = [&word[..], other, scalar][below(3)?];
    let is_key = bytes.get(span.end) == Some(&b':');
    let new = match (below(4)?, own[0]) {
        (0 | 1, _) if is_key => [&word, &b":"[..], value, b",", own].concat(),
        _ if is_key => word.clone(),
        (0, b'[') if own.len() > 2 => [b"[", value, b",", &own[1..]].concat(),
        (0, b'"') => [&own[..own.len() - 1], &word[1..]].concat(),
        (1, _) => [b"[", own, b"]"].concat(),
        _ => value.to_vec(),
    };
    Some([&bytes[..span.start], &new, &bytes[span.end..]].concat())
}

/// Each string, object and array.
fn spans(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut spans, mut open, mut string) = (Vec::new(), Vec::new(), None);
    let mut bytes = bytes.iter().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, string) {
            (b'\\', Some(_)) => drop(bytes.next()),
            (b'"', Some(_)) => spans.extend(string.take().map(|start| start..at + 1)),
            (b'"', None) if !open.is_empty() => string = Some(at),
            (b'{' | b'[', None) => open.push(at),
            (b'}' | b']', None) => spans.extend(open.pop().map(|start| start..at + 1)),
            _ => {}
        }
    }
    spans
}

#[test]
fn changed_json_is_still_json() {
    let mut bytes = br#"{"a":["b\"",{"c":1}],"d":"e"}"#.to_vec();
    for seed in 0..40 {
        let changed = json(&bytes, &["k\"".into()], seed).unwrap();
        if serde_json::from_slice::<serde_json::Value>(&changed).unwrap().is_object() {
            bytes = changed;
        }
    }
    assert!(bytes.contains(&b'k'));
}
