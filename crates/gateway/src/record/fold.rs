//! Folds repeated events into counts, and bounds floods. No I/O and no clock: the caller ends each window.

use std::collections::HashMap;

use stockade_store::{Event, Kind, Verdict};

use crate::limits;
use crate::rejection::rule;

/// One lookup asks for several types of record. Each type is counted apart and the largest count is reported.
#[derive(Clone, Copy)]
pub enum Lane {
    Main,
    Aaaa,
    OtherRecord,
}

#[derive(Default)]
pub struct Fold {
    /// Kept apart, so that a flood of one sort hides no event of another.
    sorts: HashMap<(Kind, Verdict), Sort>,
}

impl Fold {
    /// Gives the event back if it is the first like it in this window.
    pub fn offer(&mut self, event: Event, lane: Lane) -> Option<Event> {
        let sort = self.sorts.entry((event.kind, event.verdict)).or_default();
        let key = (event.rule.clone(), event.host.clone(), event.port);
        if let Some((_, counts)) = sort.seen.get_mut(&key) {
            counts[lane as usize] += 1;
            return None;
        }
        if sort.seen.len() >= limits::FOLD_DISTINCT {
            sort.overflow[lane as usize] += 1;
            return None;
        }
        let mut counts = Counts::default();
        counts[lane as usize] = 1;
        sort.seen.insert(key, (event.clone(), counts));
        Some(event)
    }

    /// Ends the window, and returns events that stand for what was left out.
    pub fn drain(&mut self) -> Vec<Event> {
        let largest = |counts: Counts| counts.into_iter().max().unwrap_or_default();
        let mut events = Vec::new();
        for ((kind, verdict), sort) in self.sorts.drain() {
            let repeated = sort.seen.into_values().filter(|(_, counts)| largest(*counts) > 1);
            events
                .extend(repeated.map(|(event, counts)| event.detail("count", largest(counts) - 1)));
            if largest(sort.overflow) > 0 {
                let flood = Event::new(kind, verdict, rule::FLOOD)
                    .detail("reason", "too many to record one by one");
                events.push(flood.detail("count", largest(sort.overflow)));
            }
        }
        events
    }
}

type Counts = [u64; 3];
/// Rule, host and port.
type Likeness = (String, Option<String>, Option<u16>);

#[derive(Default)]
struct Sort {
    seen: HashMap<Likeness, (Event, Counts)>,
    overflow: Counts,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(host: &str) -> Event {
        Event::new(Kind::Dns, Verdict::Deny, "rule").host(host)
    }

    #[test]
    fn three_lookups_of_two_types_count_as_three() {
        let mut fold = Fold::default();
        let lanes = [Lane::Aaaa, Lane::Main].repeat(3);
        assert_eq!(
            lanes.into_iter().filter_map(|lane| fold.offer(lookup("a.test"), lane)).count(),
            1
        );
        assert_eq!(fold.drain(), [lookup("a.test").detail("count", 2)]);
        assert_eq!(fold.offer(lookup("a.test"), Lane::Main), Some(lookup("a.test")));
        assert_eq!(fold.drain(), []);
    }

    #[test]
    fn a_flood_is_counted_and_hides_no_other_sort() {
        let mut fold = Fold::default();
        let offered = (0..limits::FOLD_DISTINCT + 7)
            .filter_map(|n| fold.offer(lookup(&n.to_string()), Lane::Main));
        assert_eq!(offered.count(), limits::FOLD_DISTINCT);
        assert!(fold.offer(Event::new(Kind::Connect, Verdict::Deny, "rule"), Lane::Main).is_some());
        let [flood] = &fold.drain()[..] else { panic!("one event stands for the rest") };
        assert_eq!((flood.rule.as_str(), &flood.detail["count"]), (rule::FLOOD, &7.into()));
    }
}
