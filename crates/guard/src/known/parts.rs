//! Searches a body of which most has been searched before, as an agent's history has.

use std::sync::Arc;

use super::matcher::{merged, on_characters};
use super::{Match, Matcher};
use crate::cache::{Allowance, Cache, Spent};
use crate::escapes::End;

/// Together these bound the cache to a few megabytes. A part with more matches is searched again.
const REMEMBERED_PARTS: usize = 4096;
const MAX_REMEMBERED_MATCHES: usize = 16;

pub(super) type Parts = Cache<Arc<Part>, REMEMBERED_PARTS>;

/// In offsets from the start of the part.
pub(super) struct Part {
    matches: Vec<Match>,
    resume: usize,
}

impl Matcher {
    /// Finds what [`find`](Self::find) does. Like a stream that is split at `cuts`, which rise, it
    /// carries each unfinished tail into the next part. A part that it has met is not read again.
    pub(crate) fn find_in_parts(
        &self,
        data: &[u8],
        cuts: impl Iterator<Item = usize>,
        allowance: &mut Allowance,
    ) -> Result<Vec<Match>, Spent> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let (mut matches, mut start, mut searched) = (Vec::new(), 0, 0);
        for cut in cuts.filter(|cut| *cut < data.len()).chain([data.len()]) {
            let is_last = cut == data.len();
            // A long tail is not searched again for the sake of a few more bytes.
            if !is_last && cut - searched < searched - start {
                continue;
            }
            let part = self.part(&data[start..cut], is_last, allowance)?;
            matches.extend(part.matches.iter().map(|found| found.clone().shifted(start)));
            (start, searched) = (start + part.resume, cut);
        }
        Ok(on_characters(merged(matches), data))
    }

    fn part(
        &self,
        bytes: &[u8],
        is_last: bool,
        allowance: &mut Allowance,
    ) -> Result<Arc<Part>, Spent> {
        let key = self.parts.key(&(is_last, bytes));
        if let Some(part) = self.parts.get(key) {
            return Ok(part);
        }
        allowance.spend(bytes.len())?;
        let found = self.search(bytes, if is_last { End::Final } else { End::Open });
        let part = Arc::new(Part { matches: found.matches, resume: found.resume });
        if part.matches.len() <= MAX_REMEMBERED_MATCHES {
            self.parts.keep(key, part.clone());
        }
        Ok(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::DataType;
    use crate::known::{KnownSecrets, Source};

    const VALUE: &str = "Canary/0123+ab?~>xyZ";

    fn matcher() -> Arc<Matcher> {
        let known = KnownSecrets::default();
        known.insert(VALUE.as_bytes(), DataType::Credential, "KEY", Source::Variable).unwrap();
        known.snapshot()
    }

    #[test]
    fn any_two_cuts_find_what_a_whole_search_does_the_first_time_and_again() {
        let text = format!(
            r#"é{VALUE}","\\Canary\/0123%2Bab?~\\u003exyZ Canary/01\n  23+ab?~&gt;xyZ {}\"#,
            hex::encode(VALUE)
        );
        let (matcher, data) = (matcher(), text.as_bytes());
        let brief = |matches: Vec<Match>| Vec::from_iter(matches.into_iter().map(|at| at.range));
        let whole = brief(matcher.find(data));
        assert_eq!(whole.len(), 4);
        for first in 0..=data.len() {
            for second in first..=data.len() {
                for mut allowance in [Allowance::UNLIMITED, Allowance::of(0)] {
                    let cuts = [first, second].into_iter();
                    let found = matcher.find_in_parts(data, cuts, &mut allowance).unwrap();
                    assert_eq!(brief(found), whole, "cut at {first} and {second}");
                }
            }
        }
    }

    #[test]
    fn only_new_parts_count_against_the_allowance() {
        let (matcher, old) = (matcher(), "x".repeat(1000));
        let search = |text: &str, bytes| {
            let found = matcher.find_in_parts(
                text.as_bytes(),
                [1000].into_iter(),
                &mut Allowance::of(bytes),
            );
            found.map(|matches| matches.len())
        };
        assert_eq!(search(&format!("{old} one"), 100), Err(Spent));
        assert_eq!(search(&format!("{old} one"), 2000), Ok(0));
        assert_eq!(search(&format!("{old} {VALUE}"), 100), Ok(1));
    }
}
