//! The byte strings to look for, and the table that skips to where one may start.

use zeroize::Zeroizing;

use super::mask;
use crate::encodings::{self, SecretBytes};
use crate::escapes;

/// One spelling of one value.
#[derive(PartialEq)]
pub(super) struct Form {
    pub bytes: SecretBytes,
    pub filler: u8,
    ignore_case: bool,
}

impl Form {
    /// Whether `text` comes next once `matched` bytes have been seen.
    pub fn continues_with(&self, matched: usize, text: &[u8]) -> bool {
        self.bytes.get(matched..matched + text.len()).is_some_and(|expected| {
            if self.ignore_case { expected.eq_ignore_ascii_case(text) } else { expected == text }
        })
    }

    fn spellings_at(&self, index: usize) -> [u8; 2] {
        let byte = self.bytes[index];
        [byte, if self.ignore_case { byte.to_ascii_uppercase() } else { byte }]
    }
}

pub(super) struct Forms {
    pub all: Vec<Form>,
    /// One bit for each pair of bytes, set if a match can open with that pair.
    openings: Box<Zeroizing<[u64; PAIR_WORDS]>>,
}

const PAIR_WORDS: usize = (1 << 16) / 64;

impl Forms {
    /// `None` if there are no values.
    pub fn new<'a>(values: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let mut all = Vec::new();
        for form in values.flat_map(forms_of) {
            if !all.contains(&form) {
                all.push(form);
            }
        }
        if all.is_empty() {
            return None;
        }
        let mut openings = Box::new(Zeroizing::new([0; PAIR_WORDS]));
        let mut add = |first, second| {
            let (word, bit) = pair_position(first, second);
            openings[word] |= bit;
        };
        for form in &all {
            for first in form.spellings_at(0) {
                for second in form.spellings_at(1).into_iter().chain(escapes::LEADS) {
                    add(first, second);
                }
                escapes::opening_pairs(first, &mut add);
            }
        }
        Some(Self { all, openings })
    }

    /// How many leading bytes cannot start a match. The last byte has no pair, so it always might.
    pub fn clean_prefix(&self, data: &[u8]) -> usize {
        let openings: &[u64; PAIR_WORDS] = &self.openings;
        data.windows(2)
            .position(|pair| {
                let (word, bit) = pair_position(pair[0], pair[1]);
                openings[word] & bit != 0
            })
            .unwrap_or(data.len().saturating_sub(1))
    }
}

fn pair_position(first: u8, second: u8) -> (usize, u64) {
    let pair = usize::from(u16::from_le_bytes([first, second]));
    (pair / 64, 1 << (pair % 64))
}

fn forms_of(value: &[u8]) -> Vec<Form> {
    let exact = |bytes| Form { bytes, filler: mask::FILLER, ignore_case: false };
    let mut forms = vec![
        Form { filler: mask::filler_for(value), ..exact(Zeroizing::new(value.to_vec())) },
        Form { ignore_case: true, ..exact(encodings::hex(value)) },
    ];
    forms.extend(encodings::base64(value).chain(encodings::utf16(value)).map(exact));
    // Trimming can leave next to nothing of a value that is mostly NUL.
    forms.retain(|form| form.bytes.len() >= super::MIN_VALUE_BYTES / 2);
    forms
}
