//! Reads the JSON, percent or HTML escape at the start of some bytes.

/// The bytes that can open an escape. `+` is a space in a form body.
pub(crate) const LEADS: [u8; 4] = *b"\\%&+";

/// Digits in a numeric HTML entity: the largest code point has seven, and some encoders pad.
const MAX_ENTITY_DIGITS: usize = 8;

const NAMED_ENTITIES: &[(&str, char)] = &[
    ("amp;", '&'),
    ("apos;", '\''),
    ("ast;", '*'),
    ("bsol;", '\\'),
    ("colon;", ':'),
    ("comma;", ','),
    ("commat;", '@'),
    ("dollar;", '$'),
    ("equals;", '='),
    ("excl;", '!'),
    ("gt;", '>'),
    ("lowbar;", '_'),
    ("lpar;", '('),
    ("lt;", '<'),
    ("num;", '#'),
    ("percnt;", '%'),
    ("period;", '.'),
    ("plus;", '+'),
    ("quest;", '?'),
    ("quot;", '"'),
    ("rpar;", ')'),
    ("semi;", ';'),
    ("sol;", '/'),
];

/// One way to read the next bytes: `consumed` of them stand for `text()`.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub consumed: usize,
    buffer: [u8; 4],
    length: usize,
}

impl Reading {
    pub fn text(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    fn byte(byte: u8, consumed: usize) -> Self {
        Self { consumed, buffer: [byte, 0, 0, 0], length: 1 }
    }

    fn character(character: char, consumed: usize) -> Self {
        let mut buffer = [0; 4];
        let length = character.encode_utf8(&mut buffer).len();
        Self { consumed, buffer, length }
    }
}

pub(crate) struct Readings {
    /// As a literal, as escaped once, and as escaped twice (JSON in JSON, a URL in a URL).
    pub found: [Option<Reading>; 3],
    /// The input ended where an escape could go on.
    pub incomplete: bool,
}

/// Every way to read the start of `input`, which must not be empty.
pub(crate) fn read(input: &[u8]) -> Readings {
    let mut incomplete = false;
    let mut attempt = |parse: fn(&mut Cursor, Depth) -> Option<Reading>| {
        [Depth::Once, Depth::Twice].map(|depth| {
            let mut cursor = Cursor { input, position: 0, ran_out: false };
            let reading = parse(&mut cursor, depth);
            incomplete |= cursor.ran_out;
            reading
        })
    };
    let [once, twice] = match input[0] {
        b'\\' => attempt(json),
        b'%' => attempt(percent),
        b'&' => attempt(html),
        b'+' => [Some(Reading::byte(b' ', 1)), None],
        _ => [None, None],
    };
    Readings { found: [Some(Reading::byte(input[0], 1)), once, twice], incomplete }
}

/// Reports at least every pair of bytes that an escape of `byte` can open with.
pub(crate) fn opening_pairs(byte: u8, add: &mut impl FnMut(u8, u8)) {
    if byte.is_ascii_alphanumeric() {
        add(b'%', b'0' + (byte >> 4));
        for [first, second] in [*b"%2", *b"\\u", *b"\\\\", *b"&#", *b"&a"] {
            add(first, second);
        }
    } else {
        for lead in LEADS {
            (0..=u8::MAX).for_each(|second| add(lead, second));
        }
    }
}

/// Whether more input may follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Open,
    Final,
}

/// One family of escapes.
#[derive(Clone, Copy)]
pub(crate) enum Escaping {
    Json,
    Percent,
    Html,
}

/// The input ended where an escape could go on.
pub(crate) struct Incomplete;

impl Escaping {
    pub fn lead(self) -> u8 {
        match self {
            Self::Json => b'\\',
            Self::Percent => b'%',
            Self::Html => b'&',
        }
    }

    /// The escape at the start of `input`, if there is one, taken as escaped once.
    pub fn read(self, input: &[u8]) -> Result<Option<Reading>, Incomplete> {
        let mut cursor = Cursor { input, position: 0, ran_out: false };
        let reading = match self {
            Self::Json => json(&mut cursor, Depth::Once),
            Self::Percent => percent(&mut cursor, Depth::Once),
            Self::Html => html(&mut cursor, Depth::Once),
        };
        if reading.is_none() && cursor.ran_out { Err(Incomplete) } else { Ok(reading) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Once,
    Twice,
}

fn percent(cursor: &mut Cursor, depth: Depth) -> Option<Reading> {
    cursor.expect(if depth == Depth::Once { "%" } else { "%25" })?;
    let byte = u8::try_from(cursor.hex(2)?).ok()?;
    Some(Reading::byte(byte, cursor.position))
}

fn json(cursor: &mut Cursor, depth: Depth) -> Option<Reading> {
    let lead = if depth == Depth::Once { "\\" } else { "\\\\" };
    cursor.expect(lead)?;
    let character = match cursor.next()? {
        b'u' => {
            let first = cursor.hex(4)?;
            char::from_u32(first.into()).or_else(|| {
                cursor.expect(lead)?;
                cursor.expect("u")?;
                char::decode_utf16([first, cursor.hex(4)?]).next()?.ok()
            })?
        }
        b'\\' if depth == Depth::Twice => {
            cursor.next().filter(|byte| b"\"\\/".contains(byte))?.into()
        }
        // After an escaped backslash, a bare quote closes the string.
        b'"' if depth == Depth::Twice => return None,
        byte @ (b'"' | b'\\' | b'/' | b'\'') => byte.into(),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return None,
    };
    Some(Reading::character(character, cursor.position))
}

fn html(cursor: &mut Cursor, depth: Depth) -> Option<Reading> {
    cursor.expect(if depth == Depth::Once { "&" } else { "&amp;" })?;
    let character = if cursor.expect("#").is_some() {
        numeric_entity(cursor)?
    } else {
        NAMED_ENTITIES.iter().find_map(|&(name, named)| cursor.expect(name).map(|()| named))?
    };
    Some(Reading::character(character, cursor.position))
}

fn numeric_entity(cursor: &mut Cursor) -> Option<char> {
    let radix = if cursor.expect("x").or_else(|| cursor.expect("X")).is_some() { 16 } else { 10 };
    let mut code = cursor.digit(radix)?;
    for _ in 1..MAX_ENTITY_DIGITS {
        if cursor.expect(";").is_some() {
            return char::from_u32(code);
        }
        code = code * radix + cursor.digit(radix)?;
    }
    cursor.expect(";").and(char::from_u32(code))
}

struct Cursor<'a> {
    input: &'a [u8],
    position: usize,
    ran_out: bool,
}

impl Cursor<'_> {
    fn next(&mut self) -> Option<u8> {
        let byte = self.input.get(self.position).copied();
        self.ran_out |= byte.is_none();
        self.position += usize::from(byte.is_some());
        byte
    }

    /// Moves past `text`, or stays put.
    fn expect(&mut self, text: &str) -> Option<()> {
        let start = self.position;
        if text.bytes().all(|expected| self.next() == Some(expected)) {
            return Some(());
        }
        self.position = start;
        None
    }

    fn digit(&mut self, radix: u32) -> Option<u32> {
        char::from(self.next()?).to_digit(radix)
    }

    fn hex(&mut self, digits: usize) -> Option<u16> {
        (0..digits).try_fold(0, |value, _| Some(value * 16 + self.digit(16)?))?.try_into().ok()
    }
}
