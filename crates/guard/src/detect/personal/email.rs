//! Email addresses.

use crate::detect::text::{WordList, after_escape, before, byte, is_word, run_end, run_start};
use crate::detect::{DataType, Scan};

const MAX_LOCAL_BYTES: usize = 64;
const MAX_DOMAIN_BYTES: usize = 253;

/// What ends a file's name or an expression, as in `logo@2x.png` and `x@self.weight`.
static NOT_DOMAINS: WordList = WordList::new(
    "png jpg jpeg gif svg webp ico js mjs ts tsx jsx css json yaml yml toml txt html lock tgz gz tar
     service socket timer patch weight shape conj dot transpose",
);

/// `at` is an `@`, or the start of `%40`.
pub fn email(scan: &mut Scan, at: usize) {
    let text = scan.text;
    let in_local = |byte: u8| is_word(byte) || b".+-'%".contains(&byte);
    let mut start = at;
    loop {
        start = run_start(text, start, MAX_LOCAL_BYTES - (at - start), in_local);
        if at - start + 2 > MAX_LOCAL_BYTES
            || !is_letter_pair(before(text, start, 2), before(text, start, 1))
        {
            break;
        }
        start -= 2;
    }
    start = after_escape(text, start).min(at);
    start = run_end(text, start, at - start, |byte| b".+-'%".contains(&byte));
    // In `b'name@host'` the quote opens a string.
    if byte(text, start + 1) == b'\'' && b"bruf".contains(&text[start]) && start + 2 < at {
        start += 2;
    }
    if start == at || text[at - 1] == b'.' {
        return;
    }

    let domain = at + if text[at] == b'%' { "%40".len() } else { 1 };
    let mut end = domain;
    loop {
        let room = MAX_DOMAIN_BYTES.saturating_sub(end - at);
        end =
            run_end(text, end, room, |byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        if end - at >= MAX_DOMAIN_BYTES || !is_letter_pair(byte(text, end), byte(text, end + 1)) {
            break;
        }
        end += 2;
    }
    end = run_start(text, end, end - domain, |byte| b".-".contains(&byte));
    let mut labels = text[domain..end].rsplit(|&byte| byte == b'.');
    let (Some(top), Some(_)) = (labels.next(), labels.clone().next()) else { return };
    let is_domain = (2..=24).contains(&top.len())
        && top.iter().all(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii())
        && labels.all(|label| !label.is_empty() && label != b"self" && label != b"np")
        && !NOT_DOMAINS.has(top);
    // `git@host:path` is a login.
    let (next, after_next) = (byte(text, end), byte(text, end + 1));
    let is_login = &text[start..at] == b"git" || (next == b':' && b"/~".contains(&after_next));
    if is_domain && !is_login && !b"_(".contains(&next) {
        scan.add(start..end, DataType::Email, "email");
    }
}

/// A Latin, Greek or Cyrillic letter in UTF-8. Other scripts put no space before an address.
fn is_letter_pair(first: u8, second: u8) -> bool {
    (0xC3..=0xD3).contains(&first) && (0x80..=0xBF).contains(&second)
}
