//! Which files are listed already, and how much room each sort of event has left.
//!
//! Each sort has room of its own, so that a flood of one hides none of the others.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;

use stockade_sandbox::trace::{Action, FileUse};
use stockade_store::{Event, Kind, Verdict};

/// For each sort. All of them together stay under a sixth of what one sandbox may add to the log.
const MAX_BYTES: usize = 128 << 20;
/// About what an event takes besides its path and details.
const ROW_BYTES: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Programs,
    SharedChanges,
    OtherChanges,
    Reads,
    CredentialReads,
}

pub(super) struct Ledger {
    max_events: u32,
    accounts: BTreeMap<Sort, Account>,
    /// Hashes, under the set's own random key. There are no more than there are events.
    listed: HashSet<u64>,
}

#[derive(Default)]
struct Account {
    events: u32,
    bytes: usize,
    unlisted: u64,
}

impl Ledger {
    pub fn new(max_events: u32) -> Self {
        Self { max_events, accounts: BTreeMap::new(), listed: HashSet::new() }
    }

    /// Making, writing and setting the mode of a file are one story, which is told once.
    pub fn is_news(&mut self, sort: Sort, file: &FileUse) -> bool {
        let from = file.other.as_ref().filter(|_| file.action == Action::Rename);
        let key = |action: Action| self.listed.hasher().hash_one((action, &file.path, from));
        let own = key(if file.action == Action::Create { Action::Write } else { file.action });
        let is_told = self.listed.contains(&own)
            || (file.action == Action::Mode && self.listed.contains(&key(Action::Write)));
        if !is_told && self.has_room(sort) {
            self.listed.insert(own);
        }
        !is_told
    }

    /// Counts an event that has no room. The first of each sort gets a notice to put in its place.
    pub fn check_room(&mut self, sort: Sort) -> Result<(), Option<Box<Event>>> {
        if self.has_room(sort) {
            return Ok(());
        }
        let account = self.accounts.entry(sort).or_default();
        account.unlisted += 1;
        if account.unlisted > 1 {
            return Err(None);
        }
        let notice = sort.notice("limit").detail("listed", account.events);
        Err(Some(Box::new(match account.bytes >= MAX_BYTES {
            true => notice.detail("reason", format!("these fill {} MiB", MAX_BYTES >> 20)),
            false => notice
                .detail("reason", "the limit is reached, and further ones are only counted")
                .detail("remedy", "raise `max_events` under [audit]"),
        })))
    }

    /// Returns the event's size.
    pub fn charge(&mut self, sort: Sort, event: &Event) -> usize {
        let details = serde_json::to_vec(&event.detail).map_or(0, |json| json.len());
        let bytes = ROW_BYTES + event.path.as_ref().map_or(0, String::len) + details;
        let account = self.accounts.entry(sort).or_default();
        account.events += 1;
        account.bytes += bytes;
        bytes
    }

    pub fn unlisted(&self) -> impl Iterator<Item = (Sort, u64)> {
        let counts = self.accounts.iter().map(|(sort, account)| (*sort, account.unlisted));
        counts.filter(|(_, count)| *count > 0)
    }

    fn has_room(&self, sort: Sort) -> bool {
        let account = self.accounts.get(&sort);
        account.is_none_or(|account| account.events < self.max_events && account.bytes < MAX_BYTES)
    }
}

impl Sort {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Programs => "program starts",
            Self::SharedChanges => "changes to shared files",
            Self::OtherChanges => "changes to other files",
            Self::Reads => "reads of shared files",
            Self::CredentialReads => "reads of credential files",
        }
    }

    /// An event about this sort as a whole.
    pub fn notice(self, what: &str) -> Event {
        let kind = if self == Self::Programs { Kind::Process } else { Kind::File };
        Event::new(kind, Verdict::Flag, format!("{kind}.{what}")).detail("sort", self.describe())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_news_once_for_each_thing_that_happens_to_it() {
        use Action::*;
        let mut ledger = Ledger::new(100);
        let news = [Mode, Create, Write, Mode, Read, Read, Delete, Create, Delete].map(|action| {
            let file =
                FileUse { action, path: "/a".into(), other: None, pid: 2, is_unverified: false };
            ledger.is_news(Sort::SharedChanges, &file)
        });
        assert_eq!(news, [true, true, false, false, true, false, true, false, false]);
    }

    #[test]
    fn large_events_end_at_the_byte_limit_and_leave_room_for_other_sorts() {
        let mut ledger = Ledger::new(u32::MAX);
        let large = Event::new(Kind::Process, Verdict::Allow, "").path("x".repeat(MAX_BYTES / 8));
        for _ in 0..8 {
            assert_eq!(ledger.check_room(Sort::Programs), Ok(()));
            ledger.charge(Sort::Programs, &large);
        }
        assert_eq!(ledger.check_room(Sort::Programs).unwrap_err().unwrap().rule, "process.limit");
        assert_eq!(ledger.check_room(Sort::Programs), Err(None));
        assert_eq!(ledger.check_room(Sort::CredentialReads), Ok(()));
        assert_eq!(ledger.unlisted().collect::<Vec<_>>(), [(Sort::Programs, 2)]);
    }
}
