//! Finds the words that make a name worth reading, whatever their case.

use std::sync::LazyLock;

use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;

/// How much is put in lower case at once. It stays in the processor's cache for the searches.
const CHUNK_BYTES: usize = 8192;
const LONGEST_KEYWORD: usize = 16;

/// The vector search has eight lanes. Words that share one make it stop often for nothing, so
/// several searches with eight words each are faster than one for all.
const SECRET: [&str; 2] =
    ["pass pwd _pw secret token key auth credential", "bearer identified curl mysql"];
const PERSONAL: [&str; 3] = [
    "name addr street phone mobile holder customer patient",
    "recipient author owner employee contact sender user client",
    "person passenger guest student manager payee beneficiary assignee",
];

/// Visits the start of each keyword, in order. Near a seam one may be visited twice.
pub fn find(text: &[u8], secrets: bool, personal: bool, mut visit: impl FnMut(usize)) {
    static SECRET_SEARCHES: LazyLock<Vec<Prefilter>> = LazyLock::new(|| searches(&SECRET));
    static PERSONAL_SEARCHES: LazyLock<Vec<Prefilter>> = LazyLock::new(|| searches(&PERSONAL));
    let wanted = [secrets.then(|| &*SECRET_SEARCHES), personal.then(|| &*PERSONAL_SEARCHES)];
    let (mut folded, mut hits) = (Vec::new(), Vec::new());
    for base in (0..text.len()).step_by(CHUNK_BYTES) {
        folded.clear();
        folded.extend(text[base..].iter().take(CHUNK_BYTES + LONGEST_KEYWORD).map(fold));
        for search in wanted.into_iter().flatten().flatten() {
            let mut at = 0;
            while let Some(hit) = search.find(&folded, (at..folded.len()).into()) {
                hits.push(base + hit.start);
                at = hit.end;
            }
        }
        hits.sort_unstable();
        hits.drain(..).for_each(&mut visit);
    }
}

fn searches(groups: &[&str]) -> Vec<Prefilter> {
    let search = |group: &&str| {
        let words: Vec<Vec<u8>> =
            group.split(' ').map(|word| word.as_bytes().iter().map(fold).collect()).collect();
        Prefilter::new(MatchKind::LeftmostFirst, &words).expect("no keyword is empty")
    };
    groups.iter().map(search).collect()
}

#[inline(always)]
fn fold(byte: &u8) -> u8 {
    byte | 0x20
}
