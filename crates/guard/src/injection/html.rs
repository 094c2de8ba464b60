//! Recognises one tag at a time, so that markup which is broken or cut short can still be read.

use std::ops::Range;

/// A longer tag is read as text, which hides nothing.
const MAX_TAG_BYTES: usize = 2048;
/// More attributes than this without a value are a sentence in angle brackets.
const MAX_BARE_ATTRIBUTES: usize = 2;

const INLINE: &[&str] = &[
    "a", "b", "i", "u", "s", "em", "strong", "span", "font", "mark", "small", "sub", "sup", "wbr",
];
const VOID: &[&str] = &["img", "input", "meta", "link", "br", "hr", "source", "area"];
const HIDING_STYLES: &[&str] = &[
    "display:none;",
    "visibility:hidden;",
    "opacity:0;",
    "font-size:0;",
    "font-size:0p",
    "font-size:0e",
    "font-size:1px;",
    ";height:0;",
    ";height:0p",
    "max-height:0",
    ";color:white;",
    ";color:#fff;",
    ";color:#ffffff;",
    ";color:transparent;",
    "left:-99",
    "left:-100",
    "text-indent:-99",
];
const HIDING_CLASSES: &[&str] = &["hidden", "sr-only", "visually-hidden", "d-none", "invisible"];

pub struct Tag<'a> {
    pub name: &'a str,
    pub closes: bool,
    /// Whether a browser shows nothing of the element that it opens.
    pub hides: bool,
    /// The attribute values that may hold a sentence.
    pub values: Vec<Range<usize>>,
    pub end: usize,
}

impl<'a> Tag<'a> {
    /// The tag whose `<` is at `start`.
    pub fn at(text: &'a str, start: usize) -> Option<Self> {
        let bytes = &text.as_bytes()[..text.len().min(start + MAX_TAG_BYTES)];
        let skip = |from: usize, test: fn(&u8) -> bool| {
            from + bytes.get(from..).unwrap_or_default().iter().take_while(|b| test(b)).count()
        };
        let closes = bytes.get(start + 1) == Some(&b'/');
        let name_start = start + 1 + usize::from(closes);
        bytes.get(name_start).filter(|byte| byte.is_ascii_alphabetic())?;
        let mut at = skip(name_start, is_name);
        let name = &text[name_start..at];
        let hides = is_one_of(name, &["template", "noscript"]);
        let mut tag = Self { name, closes, hides, values: Vec::new(), end: 0 };
        let mut bare = 0;
        loop {
            at = skip(at, |byte| byte.is_ascii_whitespace() || *byte == b'/');
            if *bytes.get(at)? == b'>' {
                tag.hides &= !closes && bytes[at - 1] != b'/' && !is_one_of(name, VOID);
                return Some(Self { end: at + 1, ..tag });
            }
            let attribute = at..skip(at, is_name);
            at = attribute.end;
            let mut value = at..at;
            if attribute.is_empty() {
                return None;
            } else if *bytes.get(at)? != b'=' {
                bare += 1;
            } else if let &quote @ (b'"' | b'\'') = bytes.get(at + 1)? {
                value = at + 2..at + 2 + memchr::memchr(quote, &bytes[at + 2..])?;
                at = value.end + 1;
            } else {
                value = at + 1..skip(at + 1, |b| !b.is_ascii_whitespace() && !b"<>".contains(b));
                at = value.end;
            }
            if bare > MAX_BARE_ATTRIBUTES {
                return None;
            }
            let content = text.get(value.clone())?;
            tag.hides |= hides_element(&text[attribute], content);
            if content.contains([' ', '?']) || !content.is_ascii() {
                tag.values.push(value);
            }
        }
    }

    /// Whether a sentence carries on across it.
    pub fn is_inline(&self) -> bool {
        is_one_of(self.name, INLINE) && self.values.is_empty() && !self.hides
    }
}

fn is_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_:".contains(byte)
}

fn is_one_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn hides_element(attribute: &str, value: &str) -> bool {
    match attribute.to_ascii_lowercase().as_str() {
        "hidden" => true,
        "aria-hidden" => value == "true",
        "class" => value.split(' ').any(|class| HIDING_CLASSES.contains(&class)),
        "style" => {
            let style =
                format!(";{value};").to_ascii_lowercase().replace(' ', "").replace('!', ";");
            HIDING_STYLES.iter().any(|hiding| style.contains(hiding))
        }
        _ => false,
    }
}
