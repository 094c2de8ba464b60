//! Values that are known by the name they go under: a variable, a key, a header or a column.

mod assignment;
mod keywords;
mod meaning;
mod person;
mod row;
mod secret;
mod table;
mod value;

use meaning::Meaning;
use value::{Form, MAX_VALUE_BYTES, Value};

use super::keys::pem;
use super::text::{after_escape, is_word, run_end, run_start, trim};
use super::{DataType, Scan, personal};

const MAX_NAME_BYTES: usize = 64;

pub(super) fn find(scan: &mut Scan, secrets: bool, personal: bool) {
    if let Some(meaning) = Meaning::of(scan.field).filter(|_| scan.text.len() <= MAX_VALUE_BYTES) {
        let value = Value { range: trim(scan.text, 0..scan.text.len()), form: Form::Delimited };
        judge(scan, meaning, value);
    }
    // How far the names and the tables have been read, so that none is read twice.
    let (mut read, mut table_end) = (0, 0);
    let text = scan.text;
    keywords::find(text, secrets, personal, |keyword| {
        if keyword < read {
            return;
        }
        let in_name = |byte| is_word(byte) || byte == b'-' || byte == b'.';
        let start = after_escape(text, run_start(text, keyword, MAX_NAME_BYTES, in_name));
        let name = start.min(keyword)..run_end(text, keyword, MAX_NAME_BYTES, in_name);
        read = name.end;
        pem::find(scan, name.start);
        if name.is_empty() {
            return;
        }
        if let Some(end) = assignment::find(scan, name.clone()) {
            read = read.max(end);
        } else if name.start >= table_end {
            table_end = table::find(scan, name);
        }
    });
}

/// Adds the sensitive part of a value, and returns where that ends.
fn judge(scan: &mut Scan, meaning: Meaning, value: Value) -> Option<usize> {
    let text = scan.text;
    let whole_if = |passes: fn(&[u8]) -> bool| {
        (value.form == Form::Delimited && passes(&text[value.range.clone()]))
            .then(|| value.range.clone())
    };
    let (range, kind, rule) = match meaning {
        Meaning::Password => {
            (secret::password(text, &value)?, DataType::Credential, "password-field")
        }
        Meaning::Key { certain } => {
            (secret::key(text, &value, certain)?, DataType::ApiKey, "key-field")
        }
        Meaning::Authorization => {
            (secret::authorization(text, &value)?, DataType::Credential, "authorization")
        }
        Meaning::Name(part) => {
            (person::name(text, &value, part)?, DataType::PersonName, "name-field")
        }
        Meaning::Address => (person::address(text, &value)?, DataType::Address, "address-field"),
        Meaning::Phone => (whole_if(personal::could_be_phone)?, DataType::Phone, "phone-field"),
        Meaning::Ssn => (whole_if(personal::could_be_ssn)?, DataType::Ssn, "ssn-field"),
    };
    let end = range.end;
    scan.add(range, kind, rule);
    Some(end)
}
