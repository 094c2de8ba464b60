use jiff::Timestamp;
use stockade_store::audit::{self, Filter, Reader};
use stockade_store::{AuditError, Event, Kind, Verdict, sandboxes};

use crate::support::*;

fn of(sandbox: &str) -> Filter {
    Filter { sandbox: Some(sandbox.to_owned()), ..Filter::default() }
}

#[test]
fn an_empty_home_reads_as_empty_and_is_not_created() {
    let scratch = Scratch::new();
    assert!(scratch.events().is_empty() && scratch.verify().ok);
    assert!(sandboxes::list(&scratch.home, true).unwrap().is_empty());
    assert_eq!(audit::prune(&scratch.home, Timestamp::now(), false).unwrap().sandboxes, 0);
    assert!(matches!(audit::events(&scratch.home, of("a")), Err(AuditError::UnknownSandbox(_))));
    assert!(!scratch.home.state_dir().exists());
}

#[test]
fn every_mix_of_filters_agrees_with_filtering_by_hand() {
    let scratch = Scratch::new();
    let background = scratch.begin("b");
    for _ in 0..2 {
        let chain = scratch.begin("a");
        for number in 0..700 {
            chain.note(request(number));
            chain.note(Event::new(Kind::Dns, Verdict::Deny, "default"));
            background.note(Event::new(Kind::Http, Verdict::Deny, "path"));
        }
        chain.seal(exit()).unwrap();
    }
    background.seal(exit()).unwrap();
    let all = scratch.events();
    assert_eq!(all.len(), 4203);
    let id = &all.iter().find(|event| event.sandbox == "a").unwrap().sandbox_id;

    for sandbox in [None, Some("a".to_owned()), Some(id.clone())] {
        for since in [None, Some(all[3000].time), Some(Timestamp::MAX)] {
            for (kind, verdict) in [
                (None, None),
                (None, Some(Verdict::Deny)),
                (Some(Kind::Http), None),
                (Some(Kind::Dns), None),
                (Some(Kind::Http), Some(Verdict::Allow)),
            ] {
                let expected = all.iter().filter(|event| {
                    sandbox
                        .as_ref()
                        .is_none_or(|name| [&event.sandbox, &event.sandbox_id].contains(&name))
                        && since.is_none_or(|since| event.time >= since)
                        && kind.is_none_or(|kind| event.kind == kind.as_str())
                        && verdict.is_none_or(|verdict| event.verdict == verdict.as_str())
                });
                let filter = Filter { sandbox: sandbox.clone(), since, kind, verdict };
                let found = audit::events(&scratch.home, filter.clone()).unwrap();
                let found = found.iter().map(|event| (&event.sandbox_id, event.seq));
                assert!(
                    found.eq(expected.map(|event| (&event.sandbox_id, event.seq))),
                    "{filter:?}"
                );
            }
        }
    }
}

#[test]
fn a_reader_follows_from_before_the_log_exists() {
    let scratch = Scratch::new();
    let mut everything = Reader::new(&scratch.home, Filter::default()).unwrap();
    let news = |reader: &mut Reader| -> Vec<i64> {
        std::iter::from_fn(|| reader.next_page().unwrap())
            .flatten()
            .map(|event| event.seq)
            .collect()
    };
    assert!(news(&mut everything).is_empty());

    let chain = scratch.running("a", 2);
    let mut one_name = Reader::new(&scratch.home, of("a")).unwrap();
    assert_eq!([news(&mut everything), news(&mut one_name)], [[1, 2], [1, 2]]);

    chain.seal(exit()).unwrap();
    scratch.ended("b", 0);
    scratch.ended("a", 1);
    assert_eq!(news(&mut everything), [3, 1, 1, 2]);
    assert_eq!(news(&mut one_name), [3, 1, 2]);
}

#[test]
fn a_report_that_is_stopped_partway_gives_no_answer() {
    let scratch = Scratch::new();
    let chain = scratch.begin("a");
    (0..2000).for_each(|number| chain.note(request(number)));
    chain.seal(exit()).unwrap();

    for (pages, is_whole) in [(3, false), (100, true)] {
        let asked = std::cell::Cell::new(0);
        let goes_on = || asked.replace(asked.get() + 1) < pages;
        let leaks = audit::leaks::leaks_among(&scratch.home, of("a"), |_| true, goes_on);
        assert_eq!(leaks.unwrap().is_some(), is_whole);
        asked.set(0);
        let traffic = audit::traffic::traffic(&scratch.home, of("a"), |_| true, goes_on);
        assert_eq!(traffic.unwrap().is_some(), is_whole);
    }
}
