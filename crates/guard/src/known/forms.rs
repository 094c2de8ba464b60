//! The spellings of a value that are looked for.

use zeroize::Zeroizing;

use crate::encodings::{self, SecretBytes};
use crate::rot13;

/// A name has at most 253 characters, so a long value can only leave in pieces. This much of the
/// first piece gives it away, and fits one label.
const NAME_PREFIX_BYTES: usize = 48;

/// Where two forms of a value are the same bytes, the earlier one is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Plain,
    Hex,
    Base64,
    Base32,
    Utf16,
    Reversed,
    Rot13,
}

impl Form {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Hex => "hex",
            Self::Base64 => "base64",
            Self::Base32 => "base32",
            Self::Utf16 => "utf16",
            Self::Reversed => "reversed",
            Self::Rot13 => "rot13",
        }
    }
}

pub(super) fn in_data(value: &[u8]) -> Vec<(Form, SecretBytes)> {
    let mut forms = in_text(value);
    forms.push((Form::Reversed, reversed(value)));
    forms.push((Form::Hex, mapped(&encodings::hex(value), |digit| digit.to_ascii_uppercase())));
    forms.extend(encodings::utf16(value).map(|bytes| (Form::Utf16, bytes)));
    if value.contains(&b' ') {
        // As in a form body. Reading every `+` as a space instead would break base64.
        forms.push((Form::Plain, mapped(value, |byte| if byte == b' ' { b'+' } else { byte })));
    }
    forms
}

pub(super) fn in_names(value: &[u8]) -> Vec<(Form, SecretBytes)> {
    let mut forms = in_text(&value[..value.len().min(2 * NAME_PREFIX_BYTES)]);
    forms.push((Form::Reversed, reversed(value)));
    for (_, bytes) in &mut forms {
        fold_name(bytes);
        bytes.truncate(NAME_PREFIX_BYTES);
    }
    forms
}

/// Names lose their case, and a value may be cut over several labels.
pub(super) fn fold_name(name: &mut Vec<u8>) {
    name.retain(|&byte| byte != b'.');
    name.make_ascii_lowercase();
}

fn in_text(value: &[u8]) -> Vec<(Form, SecretBytes)> {
    let mut forms = vec![
        (Form::Plain, Zeroizing::new(value.to_vec())),
        (Form::Hex, encodings::hex(value)),
        (Form::Rot13, mapped(value, rot13::byte)),
    ];
    forms.extend(encodings::base64(value).map(|bytes| (Form::Base64, bytes)));
    forms.extend(encodings::base32(value).map(|bytes| (Form::Base32, bytes)));
    forms
}

fn mapped(value: &[u8], change: impl Fn(u8) -> u8) -> SecretBytes {
    Zeroizing::new(value.iter().copied().map(change).collect())
}

/// By character if it is text, as `rev` and most languages do.
fn reversed(value: &[u8]) -> SecretBytes {
    let Ok(text) = str::from_utf8(value) else {
        return Zeroizing::new(value.iter().rev().copied().collect());
    };
    let mut backwards = String::with_capacity(text.len());
    backwards.extend(text.chars().rev());
    Zeroizing::new(backwards.into_bytes())
}
