//! What the trace knows about a piece of data.

use std::ops::{BitOr, BitOrAssign};

/// In a value's text, stands for a part that only running the code would tell.
pub(super) const UNKNOWN: char = '\u{fffd}';

/// A set of places that data has come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Origin(u8);

impl Origin {
    pub const NONE: Self = Self(0);
    pub const DOWNLOAD: Self = Self(1);
    /// A raw connection.
    pub const SOCKET: Self = Self(2);
    /// A credential file, or the whole environment.
    pub const SECRETS: Self = Self(4);
    /// A shell that takes its commands from somewhere unknown.
    pub const SHELL: Self = Self(8);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        values.into_iter().fold(Self::NONE, |all, value| all | value.origin)
    }
}

impl BitOr for Origin {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Origin {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Value {
    pub text: String,
    pub origin: Origin,
    /// In a script: the members of a list.
    pub items: Vec<Value>,
    /// In a script: the way to a module or a function, such as `os.path.join`.
    pub name: String,
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown(origin: Origin) -> Self {
        Self { origin, ..Self::text(UNKNOWN) }
    }

    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::unknown(Origin::NONE) }
    }

    /// Other text from the same origin.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self { origin: self.origin, ..Self::text(text) }
    }

    pub fn append(&mut self, other: &Self) {
        self.text += &other.text;
        self.origin |= other.origin;
    }

    pub fn join(values: &[Self], separator: &str) -> Self {
        let texts: Vec<&str> = values.iter().map(|value| value.text.as_str()).collect();
        Self { origin: Origin::of(values), ..Self::text(texts.join(separator)) }
    }

    /// Whether nothing of its text is known.
    pub fn is_opaque(&self) -> bool {
        self.text.chars().all(|letter| letter == UNKNOWN || letter.is_whitespace())
    }

    /// About how many bytes a copy takes.
    pub fn size(&self) -> usize {
        let items: usize = self.items.iter().map(Self::size).sum();
        size_of::<Self>() + self.text.len() + self.name.len() + items
    }

    /// Unknown, unless the text is base64 of text.
    pub fn base64_decoded(&self) -> Self {
        use base64::Engine;
        let digits =
            self.text.replace(['\n', '\r', ' ', '='], "").replace('-', "+").replace('_', "/");
        self.decoded(base64::engine::general_purpose::STANDARD_NO_PAD.decode(digits).ok())
    }

    pub fn hex_decoded(&self) -> Self {
        self.decoded(hex::decode(self.text.replace(char::is_whitespace, "")).ok())
    }

    fn decoded(&self, bytes: Option<Vec<u8>>) -> Self {
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        self.with_text(text.unwrap_or_else(|| UNKNOWN.into()))
    }
}

/// Undoes the backslash escapes that C, the shell's `$'...'`, Python and JavaScript share.
pub(super) fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        let mut letters = after.chars();
        let letter = letters.next().unwrap_or('\\');
        let number = match letter {
            'x' => number(letters.as_str(), 16, 2),
            'u' => number(letters.as_str(), 16, 4),
            '0'..='7' => number(after, 8, 3),
            _ => None,
        };
        let (meant, next) = number.unwrap_or((letter, letters.as_str()));
        match letter {
            'n' => plain.push('\n'),
            'r' => plain.push('\r'),
            't' => plain.push('\t'),
            '\n' => {}
            _ => plain.push(meant),
        }
        rest = next;
    }
    plain + rest
}

/// The character whose code `text` starts with, and what follows.
fn number(text: &str, radix: u32, most: usize) -> Option<(char, &str)> {
    let length = text.chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
    let code = u32::from_str_radix(&text[..length], radix).ok()?;
    Some((char::from_u32(code).unwrap_or(UNKNOWN), &text[length..]))
}
