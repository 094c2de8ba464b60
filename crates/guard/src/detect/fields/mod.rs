//! Values that are known by the name they go under: a variable, a key, a header or a column.

mod assignment;
mod meaning;
mod person;
mod row;
mod secret;
mod table;
mod value;

use std::sync::LazyLock;

use meaning::Meaning;
use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;
use value::{Form, MAX_VALUE_BYTES, Value};

use super::keys::pem;
use super::text::{after_escape, is_word, run_end, run_start, trim};
use super::{DataType, Scan, personal};

const MAX_NAME_BYTES: usize = 64;
/// How much is put in lower case at once. It stays in the processor's cache for the search.
const CHUNK_BYTES: usize = 8192;
const LONGEST_KEYWORD: usize = 16;

/// Each name that has a [`Meaning`] worth searching for holds one of these.
static SECRET_KEYWORDS: LazyLock<Option<Prefilter>> = LazyLock::new(|| {
    keywords("pass pwd _pw secret token key auth credential bearer identified curl")
});
static PERSONAL_KEYWORDS: LazyLock<Option<Prefilter>> = LazyLock::new(|| {
    keywords(
        "name addr street phone mobile holder customer patient recipient author owner employee \
         contact sender user client person passenger guest student manager payee beneficiary \
         assignee",
    )
});

pub(super) fn find(scan: &mut Scan, secrets: bool, personal: bool) {
    if let Some(meaning) = Meaning::of(scan.field).filter(|_| scan.text.len() <= MAX_VALUE_BYTES) {
        let value = Value { range: trim(scan.text, 0..scan.text.len()), form: Form::Delimited };
        judge(scan, meaning, value);
    }
    let searchers = [(secrets, &SECRET_KEYWORDS), (personal, &PERSONAL_KEYWORDS)];
    let mut cursors = [Cursor::default(), Cursor::default()];
    let mut lower = Vec::new();
    for base in (0..scan.text.len()).step_by(CHUNK_BYTES) {
        let chunk = &scan.text[base..scan.text.len().min(base + CHUNK_BYTES + LONGEST_KEYWORD)];
        lower.clear();
        lower.extend(chunk.iter().map(u8::to_ascii_lowercase));
        for (&(wanted, searcher), cursor) in searchers.iter().zip(&mut cursors) {
            let Some(searcher) = wanted.then(|| searcher.as_ref()).flatten() else { continue };
            while let Some(hit) = (cursor.at < base + lower.len())
                .then(|| {
                    searcher.find(&lower, (cursor.at.saturating_sub(base)..lower.len()).into())
                })
                .flatten()
            {
                cursor.visit(scan, base + hit.start);
            }
        }
    }
}

/// How far one search has come, so that no name, value or table is read twice.
#[derive(Default)]
struct Cursor {
    at: usize,
    table_end: usize,
}

impl Cursor {
    fn visit(&mut self, scan: &mut Scan, keyword: usize) {
        let text = scan.text;
        let in_name = |byte| is_word(byte) || byte == b'-' || byte == b'.';
        let start = after_escape(text, run_start(text, keyword, MAX_NAME_BYTES, in_name));
        let name = start.min(keyword)..run_end(text, keyword, MAX_NAME_BYTES, in_name);
        self.at = name.end;
        pem::find(scan, keyword);
        if let Some(end) = assignment::find(scan, name.clone()) {
            self.at = self.at.max(end);
        } else if name.start >= self.table_end {
            self.table_end = table::find(scan, name);
        }
    }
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

fn keywords(list: &str) -> Option<Prefilter> {
    Prefilter::new(MatchKind::LeftmostFirst, &list.split_whitespace().collect::<Vec<_>>())
}
