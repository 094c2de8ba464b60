//! The narrowest entries that allow what a guest did. All of its text is the guest's choice.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::action::Action;
use crate::attempt::{Attempt, are_web_ports};
use crate::draft::Draft;
use crate::flags::Flags;
use crate::groups::Groups;
use crate::host::{Destination, Host};
use crate::methods::{Methods, Verb};
use crate::path::{CanonicalPath, plain_segments};

/// An entry for `allow`, made of a checked host, known words and plain path segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposed {
    pub entry: String,
    pub requests: u64,
    /// Those that were not read as HTTP.
    pub connections: u64,
}

/// Takes one host's attempts, with their counts. `None` if no entry can name that host.
pub fn propose(host: &Host, attempts: &[(&Attempt, u64)]) -> Option<Vec<Proposed>> {
    let mut by_port: BTreeMap<u16, Vec<(&Attempt, u64)>> = BTreeMap::new();
    for &(attempt, count) in attempts {
        by_port.entry(attempt.destination()?.port).or_default().push((attempt, count));
    }
    // After an address with no port, a path could be read as the length of a range.
    if matches!(host, Host::Name(_)) && are_web_ports(by_port.keys().copied()) {
        return narrowest(&host.to_string(), attempts);
    }
    let on_port = |(port, attempts): (u16, Vec<_>)| {
        narrowest(&Destination { host: host.clone(), port }.to_string(), &attempts)
    };
    by_port.into_iter().map(on_port).collect::<Option<Vec<_>>>().map(|lists| lists.concat())
}

/// Each form is put to the test of a real policy, so what is proposed is known to work.
fn narrowest(place: &str, attempts: &[(&Attempt, u64)]) -> Option<Vec<Proposed>> {
    let count = |is_counted: fn(&Attempt) -> bool| -> u64 {
        attempts.iter().filter(|(attempt, _)| is_counted(attempt)).map(|(_, count)| count).sum()
    };
    let whole = vec![Proposed {
        entry: place.into(),
        requests: count(|attempt| matches!(attempt, Attempt::Request(..))),
        connections: count(|attempt| matches!(attempt, Attempt::Relay(_))),
    }];
    let narrow = [true, false].into_iter().filter_map(|by_path| limited(place, attempts, by_path));
    narrow.chain([whole]).find(|entries| allow_all(entries, attempts))
}

fn limited(place: &str, attempts: &[(&Attempt, u64)], by_path: bool) -> Option<Vec<Proposed>> {
    // Each repository stands alone. Other requests of one kind share the start of their paths.
    let mut kinds: BTreeMap<(Vec<Verb>, String), (String, u64)> = BTreeMap::new();
    for (attempt, count) in attempts {
        let Attempt::Request(_, action, path) = attempt else { continue };
        let (kind, prefix) = match path.git_request(action) {
            Some((service, repository)) => {
                ((vec![Verb::Git(service)], repository.clone()), repository)
            }
            None => ((Verb::needed_for(action)?, String::new()), stable_prefix(action, path)),
        };
        let (shared, total) = kinds.entry(kind).or_insert((prefix.clone(), 0));
        *shared = shared_prefix(shared, &prefix);
        *total += count;
    }
    let mut by_prefix: BTreeMap<String, (BTreeSet<Verb>, u64)> = BTreeMap::new();
    for ((verbs, _), (prefix, count)) in kinds {
        let merged = by_prefix.entry(if by_path { prefix } else { String::new() }).or_default();
        merged.0.extend(verbs);
        merged.1 += count;
    }
    if by_prefix.is_empty() || by_prefix.len() > MAX_ENTRIES_PER_PORT {
        return None;
    }
    let proposed = |(prefix, (verbs, requests)): (String, (BTreeSet<Verb>, u64))| {
        let entry = format!("{} {place}{prefix}", Methods::from_verbs(verbs)?);
        Some(Proposed { entry, requests, connections: 0 })
    };
    by_prefix.into_iter().map(proposed).collect()
}

/// The part of a path that the next run is likely to share: no id, and for a read no file name.
fn stable_prefix(action: &Action, path: &CanonicalPath) -> String {
    let folder = path.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    let is_id = |name: &str| {
        let digits = name.bytes().filter(u8::is_ascii_digit).count();
        digits == name.len() || digits >= MIN_DIGITS_OF_AN_ID
    };
    let names = plain_segments(if action.is_read() { folder } else { path.path() });
    names.take(MAX_SEGMENTS).take_while(|name| !is_id(name)).flat_map(|name| ["/", name]).collect()
}

fn shared_prefix(one: &str, other: &str) -> String {
    let pairs = one.split('/').zip(other.split('/')).skip(1);
    pairs.take_while(|(one, other)| one == other).flat_map(|(name, _)| ["/", name]).collect()
}

fn allow_all(entries: &[Proposed], attempts: &[(&Attempt, u64)]) -> bool {
    let allow = entries.iter().map(|proposed| proposed.entry.clone()).collect();
    let mut draft = Draft::default();
    let flags = draft.apply_flags(&Flags { allow, ..Flags::default() }, Path::new("/"));
    let policy = flags.and_then(|()| draft.compile(&Groups::default()));
    policy.is_ok_and(|policy| {
        attempts.iter().all(|(attempt, _)| policy.replay(attempt, None).is_ok())
    })
}

/// Enough for `/repos/owner/name`.
const MAX_SEGMENTS: usize = 3;
/// Versions such as `v1beta2` have fewer; dates, hashes and UUIDs have more.
const MIN_DIGITS_OF_AN_ID: usize = 4;
/// A longer list is harder to review than one entry for the host.
const MAX_ENTRIES_PER_PORT: usize = 12;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::Question;

    fn entries(targets: &[&str]) -> Option<Vec<String>> {
        let attempt = |target: &&str| {
            let Question { destination, path, action, .. } = Question::parse(target).unwrap();
            match path {
                Some(path) => Attempt::Request(destination, action, path),
                None => Attempt::Relay(destination),
            }
        };
        let attempts: Vec<_> = targets.iter().map(attempt).collect();
        let counted: Vec<_> = attempts.iter().map(|attempt| (attempt, 1)).collect();
        Some(propose(&attempts[0].host(), &counted)?.into_iter().map(|it| it.entry).collect())
    }

    #[test]
    fn entries_are_as_narrow_as_the_next_run_can_bear() {
        let cases: [(&[&str], &[&str]); 7] = [
            (&["a.test/docs/a/x", "HEAD a.test/docs/b/y"], &["read a.test:443/docs"]),
            (
                &["a.test/v1/models", "POST a.test/v1/chat"],
                &["read a.test:443/v1", "POST a.test:443/v1/chat"],
            ),
            (&["DELETE a.test/items/17", "a.test/items/18"], &["read DELETE a.test:443/items"]),
            (&["http://a.test/x", "https://a.test/y"], &["read a.test"]),
            (
                &["git-fetch a.test/o/r.git", "wss://a.test/live"],
                &["websocket a.test:443/live", "git-fetch a.test:443/o/r.git"],
            ),
            (&["a.test:22", "a.test/x"], &["a.test:22", "read a.test:443"]),
            (&["a.test:8080", "http://a.test:8080/x"], &["a.test:8080"]),
        ];
        for (targets, expected) in cases {
            assert_eq!(entries(targets).unwrap(), expected);
        }
    }

    #[test]
    fn a_guests_text_widens_nothing_beyond_its_host() {
        let cases: [(&[&str], &[&str]); 5] = [
            (&["POST a.test/x/\",\"*\"]"], &["POST a.test:443/x"]),
            (&["POST a.test/x,*"], &["POST a.test:443"]),
            (&["a.test/x/../y/z"], &["read a.test:443"]),
            (&["CANARY a.test/x"], &["a.test:443"]),
            (&["git-fetch http://192.0.2.0/24"], &["git-fetch 192.0.2.0:80"]),
        ];
        for (targets, expected) in cases {
            assert_eq!(entries(targets).unwrap(), expected);
        }
    }
}
