//! Picks the secret values out of credential files and variables. No I/O.
//!
//! [`Folder`] says which files to read. Each format is reduced to names with values, and one
//! judgement is made of those. It leans towards leaving a value out, because a false secret blocks
//! real work.

mod documents;
mod files;
mod harvest;
mod lines;
mod names;
mod private_keys;
mod special;
mod text;
mod values;

pub use files::{FileKind, Folder};
use files::{Format, Purpose};
use harvest::Harvest;
use zeroize::Zeroizing;

use crate::detect::DataType;

/// A configuration file with more than this is a data set, such as a list of test accounts.
const MAX_SECRETS_IN_CONFIGURATION: usize = 100;
/// Some exports leave a stray NUL. A file with more than one in this many bytes is not text.
const MAX_NUL_SHARE: usize = 8;

pub struct Extracted {
    pub value: Zeroizing<Vec<u8>>,
    pub kind: DataType,
    /// The variable or key that holds it, or else the file's name.
    pub name: String,
}

/// A file that does not parse is read line by line instead.
pub fn secrets_in_file(kind: FileKind, file_name: &str, bytes: &[u8]) -> Vec<Extracted> {
    let (mut text, is_latin1) = text::decode(bytes);
    let length = text.len();
    text.retain(|letter| letter != '\0' || kind.format == Format::Database);
    let is_binary = length - text.len() > length / MAX_NUL_SHARE;
    let mut harvest = Harvest::new(kind.purpose, &text);
    match kind.format {
        Format::Database => lines::read(&text, &mut harvest),
        _ if is_binary => {}
        Format::Lines => lines::read(&text, &mut harvest),
        Format::Document(syntax) => documents::read(syntax, &text, &mut harvest),
        Format::Netrc => special::netrc(&text, &mut harvest),
        Format::Pgpass => special::pgpass(&text, &mut harvest),
        Format::Git => special::git(&text, &mut harvest),
        Format::Table => special::table(&text, &mut harvest),
        Format::Unknown => special::unknown(file_name, &text, &mut harvest),
    }
    harvest.private_keys(file_name, &text);
    let mut secrets = harvest.finish();
    if kind.purpose == Purpose::Configuration && secrets.len() > MAX_SECRETS_IN_CONFIGURATION {
        secrets.clear();
    }
    if is_latin1 {
        let originals: Vec<_> = secrets.iter().filter_map(in_latin1).collect();
        secrets.extend(originals);
    }
    secrets
}

pub fn secrets_in_variable(name: &str, value: &[u8]) -> Vec<Extracted> {
    let (text, _) = text::decode(value);
    let mut harvest = Harvest::new(Purpose::Credentials, &text);
    harvest.pair(name, &text);
    harvest.finish()
}

/// The file's own bytes, which is what `cat` sends.
fn in_latin1(secret: &Extracted) -> Option<Extracted> {
    let text = str::from_utf8(&secret.value).ok().filter(|text| !text.is_ascii())?;
    let bytes: Option<Vec<u8>> = text.chars().map(|letter| u8::try_from(letter).ok()).collect();
    Some(Extracted { value: bytes?.into(), kind: secret.kind.clone(), name: secret.name.clone() })
}
