//! Sets of sandbox numbers, kept as ranges.

#[derive(Default)]
pub(super) struct NumberSet(Vec<(i64, i64)>);

impl NumberSet {
    /// Adds `first..=last`.
    pub fn add(&mut self, first: i64, last: i64) {
        match self.0.last_mut() {
            Some((_, end)) if end.checked_add(1) == Some(first) => *end = last,
            _ => self.0.push((first, last)),
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = (i64, i64)> {
        self.0.iter().copied()
    }

    /// The ranges within `1..=highest` that the set lacks.
    pub fn gaps(mut self, highest: i64) -> Vec<(i64, i64)> {
        self.0.sort_unstable();
        let mut gaps = Vec::new();
        let mut covered = 0;
        for (first, last) in self.ranges().take_while(|(first, _)| *first <= highest) {
            if first.saturating_sub(covered) > 1 {
                gaps.push((covered + 1, first - 1));
            }
            covered = covered.max(last);
        }
        if covered < highest {
            gaps.push((covered + 1, highest));
        }
        gaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(ranges: &[(i64, i64)], highest: i64) -> Vec<(i64, i64)> {
        let mut set = NumberSet::default();
        ranges.iter().for_each(|&(first, last)| set.add(first, last));
        set.gaps(highest)
    }

    #[test]
    fn gaps_are_found_at_the_start_middle_and_end() {
        assert_eq!(gaps(&[(7, 8), (2, 4), (3, 3), (12, 12)], 9), [(1, 1), (5, 6), (9, 9)]);
        assert_eq!(gaps(&[(1, 1), (2, 9)], 9), []);
    }

    #[test]
    fn extreme_numbers_do_not_overflow() {
        let extremes = [(i64::MAX, i64::MAX), (i64::MIN, i64::MIN)];
        assert_eq!(gaps(&extremes, i64::MAX), [(1, i64::MAX - 1)]);
    }
}
