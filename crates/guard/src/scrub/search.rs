//! Follows every candidate match at once, so that the search never goes back in the input.
//!
//! The work for each byte grows with the number of live candidates. That depends on how far a value
//! overlaps itself, which the origin does not choose; for a random key it is one or two.

use std::mem;

use super::forms::Forms;
use super::mask::{Masker, Span};
use crate::escapes::{self, End, Readings};

/// Offsets count from the start of the stream.
#[derive(Default)]
pub(super) struct Search {
    /// The next offset to examine.
    cursor: u64,
    candidates: Vec<Candidate>,
    /// The previous step's list, kept for its allocation.
    spare: Vec<Candidate>,
}

/// Ordered so that, of candidates in the same state, the one that started first sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    form: usize,
    matched: usize,
    /// Where it goes on: past the cursor while it is inside an escape.
    resume: u64,
    start: u64,
}

impl Search {
    /// Examines what is new in `data`, which starts at `offset`, and reports matches to `masker`.
    pub fn advance(
        &mut self,
        forms: &Forms,
        data: &[u8],
        offset: u64,
        end: End,
        masker: &mut Masker,
    ) {
        let mut index = (self.cursor - offset) as usize;
        while index < data.len() {
            if self.candidates.is_empty() {
                index += forms.clean_prefix(&data[index..]);
            }
            let readings = escapes::read(&data[index..]);
            if readings.incomplete && end == End::Open {
                break;
            }
            self.step(forms, offset + index as u64, &readings, masker);
            index += 1;
        }
        self.cursor = offset + index as u64;
        if end == End::Final {
            self.candidates.clear();
        }
    }

    /// No later match can start before this offset.
    pub fn settled(&self) -> u64 {
        self.candidates.iter().map(|candidate| candidate.start).fold(self.cursor, u64::min)
    }

    fn step(&mut self, forms: &Forms, here: u64, readings: &Readings, masker: &mut Masker) {
        mem::swap(&mut self.candidates, &mut self.spare);
        let next = &mut self.candidates;
        next.extend(self.spare.extract_if(.., |candidate| candidate.resume > here));
        for reading in readings.found.iter().flatten() {
            let text = reading.text();
            let resume = here + reading.consumed as u64;
            let fresh = (0..forms.all.len())
                .filter(|&form| forms.all[form].bytes[0].eq_ignore_ascii_case(&text[0]))
                .map(|form| Candidate { form, matched: 0, resume: here, start: here });
            for candidate in self.spare.iter().copied().chain(fresh) {
                let form = &forms.all[candidate.form];
                if !form.continues_with(candidate.matched, text) {
                    continue;
                }
                let matched = candidate.matched + text.len();
                if matched == form.bytes.len() {
                    masker.add(Span { start: candidate.start, end: resume, filler: form.filler });
                } else {
                    next.push(Candidate { matched, resume, ..candidate });
                }
            }
        }
        self.spare.clear();
        // Without this, a value with many backslashes would multiply its candidates at each one.
        next.sort_unstable();
        next.dedup_by_key(|candidate| (candidate.form, candidate.matched, candidate.resume));
    }
}
