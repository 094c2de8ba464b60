//! A set of byte strings to search for. Unlike an automaton from a library, it can be zeroed.
//!
//! A filter on every fourth position skips clean data. What passes it costs one binary search, so
//! the work for each byte has a bound that does not depend on the data.

use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::{Form, Secret};
use crate::MIN_VALUE_BYTES;
use crate::encodings::SecretBytes;

/// The filter holds each needle's first [`MIN_VALUE_BYTES`], and its first few runs of this length.
/// Wherever a needle lies in the data, one of those runs starts at a multiple of it.
const STRIDE: usize = 4;
/// Lets through about one clean position in fifty.
const FILTER_BITS_FOR_A_NEEDLE: usize = 256;
/// Still fits the fastest cache, and makes a small table's false alarms rarer.
const MIN_FILTER_BITS: usize = 1 << 16;

pub(super) struct Needle {
    bytes: SecretBytes,
    pub form: Form,
    pub secret: Arc<Secret>,
    /// The longest other needle that this one starts with.
    shorter: Option<usize>,
}

pub(super) struct Table {
    /// Sorted, each once.
    needles: Vec<Needle>,
    filter: Filter,
    longest: usize,
}

impl Table {
    pub fn new(secrets: &[Arc<Secret>], forms: fn(&[u8]) -> Vec<(Form, SecretBytes)>) -> Self {
        let mut needles = Vec::new();
        for secret in secrets {
            let needle =
                |(form, bytes)| Needle { bytes, form, secret: secret.clone(), shorter: None };
            needles.extend(forms(secret.expose()).into_iter().map(needle));
        }
        needles.retain(|needle| needle.bytes.len() >= MIN_VALUE_BYTES);
        needles.sort_by(|one, other| one.bytes.cmp(&other.bytes).then(one.form.cmp(&other.form)));
        needles.dedup_by(|later, earlier| later.bytes == earlier.bytes);

        let filter = Filter::new(needles.len());
        let mut table = Self { needles, filter, longest: 0 };
        for index in 0..table.needles.len() {
            let bytes = &table.needles[index].bytes;
            table.longest = table.longest.max(bytes.len());
            let runs = bytes.array_windows().take(STRIDE).map(run_key);
            runs.chain(opening_key(bytes)).for_each(|key| table.filter.add(key));
            table.needles[index].shorter = table.longest_prefix(bytes, index);
        }
        table
    }

    /// Reports, in order, the longest needle at each position that has one.
    pub fn find(&self, data: &[u8], mut found: impl FnMut(Range<usize>, &Needle)) {
        for (step, run) in data.as_chunks::<STRIDE>().0.iter().enumerate() {
            if !self.filter.has(run_key(run)) {
                continue;
            }
            let position = step * STRIDE;
            for start in position.saturating_sub(STRIDE - 1)..=position {
                if let Some(needle) = self.at_start_of(&data[start..]) {
                    found(start..start + needle.bytes.len(), needle);
                }
            }
        }
    }

    /// Where the longest tail of `data` starts that is `at_least` bytes of an unfinished needle.
    pub fn unfinished(&self, data: &[u8], at_least: usize) -> Option<usize> {
        let mut starts =
            data.len().saturating_sub(self.longest)..=data.len().checked_sub(at_least)?;
        starts.find(|&start| {
            let tail = &data[start..];
            opening_key(tail).is_none_or(|key| self.filter.has(key))
                && self
                    .needles
                    .get(self.after(tail))
                    .is_some_and(|next| next.bytes.starts_with(tail))
        })
    }

    fn at_start_of(&self, text: &[u8]) -> Option<&Needle> {
        opening_key(text).filter(|&key| self.filter.has(key))?;
        self.longest_prefix(text, self.after(text)).map(|index| &self.needles[index])
    }

    /// How many needles sort no later than `text`.
    fn after(&self, text: &[u8]) -> usize {
        self.needles.partition_point(|needle| needle.bytes.as_slice() <= text)
    }

    /// Any needle that `text` starts with is also the start of the last needle before `text`.
    fn longest_prefix(&self, text: &[u8], after: usize) -> Option<usize> {
        let mut index = after.checked_sub(1)?;
        let last = &self.needles[index].bytes;
        let shared = last.iter().zip(text).take_while(|(one, other)| one == other).count();
        while self.needles[index].bytes.len() > shared {
            index = self.needles[index].shorter?;
        }
        Some(index)
    }
}

fn run_key(run: &[u8; STRIDE]) -> u64 {
    u32::from_le_bytes(*run).into()
}

fn opening_key(text: &[u8]) -> Option<u64> {
    text.first_chunk::<MIN_VALUE_BYTES>().copied().map(u64::from_le_bytes)
}

/// One bit for each hash.
struct Filter {
    words: Zeroizing<Vec<u64>>,
    shift: u32,
}

impl Filter {
    fn new(needles: usize) -> Self {
        let bits = (needles * FILTER_BITS_FOR_A_NEEDLE).max(MIN_FILTER_BITS).next_power_of_two();
        Self { words: Zeroizing::new(vec![0; bits / 64]), shift: 64 - bits.ilog2() }
    }

    fn add(&mut self, key: u64) {
        let (word, bit) = self.position(key);
        self.words[word] |= bit;
    }

    fn has(&self, key: u64) -> bool {
        let (word, bit) = self.position(key);
        self.words[word] & bit != 0
    }

    fn position(&self, key: u64) -> (usize, u64) {
        /// Two to the 64th over the golden ratio.
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (key.wrapping_mul(MIXER) >> self.shift) as usize;
        (hash / 64, 1 << (hash % 64))
    }
}
