use std::fs;

use jiff::Timestamp;
use stockade_store::audit::{self, Problem::*};
use stockade_store::sandboxes;

use crate::support::*;

fn names(scratch: &Scratch) -> Vec<String> {
    sandboxes::list(&scratch.home, true).unwrap().into_iter().map(|record| record.name).collect()
}

#[test]
fn only_sandboxes_that_ended_in_time_go_and_the_log_still_verifies() {
    let scratch = Scratch::new();
    scratch.ended("old", 5);
    let running = scratch.running("running", 2);
    drop(scratch.running("crashed", 1));
    let cutoff = Timestamp::now();
    scratch.ended("new", 0);

    assert_eq!(audit::prune(&scratch.home, cutoff, false).unwrap().sandboxes, 2);
    assert_eq!(names(&scratch), ["running", "new"]);
    assert_eq!(scratch.count("events WHERE sandbox IN (1, 3)"), 0);
    assert_eq!(scratch.events().pop().unwrap().rule, "audit.prune");
    running.seal(exit()).unwrap();
    scratch.assert_intact();

    audit::prune(&scratch.home, Timestamp::now(), false).unwrap();
    scratch.assert_intact();
    assert_eq!(scratch.verify().pruned, 5);
}

#[test]
fn pruning_gives_the_space_back() {
    let scratch = Scratch::new();
    let chain = scratch.begin("large");
    (0..3000).for_each(|_| chain.note(request(0).path("canary".repeat(150))));
    chain.seal(exit()).unwrap();
    assert!(scratch.holds(b"canarycanary"));

    audit::prune(&scratch.home, Timestamp::now(), false).unwrap();
    assert!(fs::metadata(scratch.path("audit.db")).unwrap().len() < 200_000);
    assert!(!scratch.holds(b"canarycanary"));
}

#[test]
fn the_trace_cannot_be_stretched_or_dropped() {
    let scratch = Scratch::new();
    scratch.ended("old", 0);
    audit::prune(&scratch.home, Timestamp::now(), false).unwrap();
    scratch.execute("UPDATE prunings SET sandboxes = '[[1,9]]'");
    assert_eq!(problems(&scratch.verify()), [(BadSignature, None), (SandboxRemoved, None)]);
    scratch.execute("DELETE FROM prunings");
    assert_eq!(problems(&scratch.verify()), [(SandboxRemoved, None)]);
}

#[test]
fn evidence_of_tampering_is_kept_unless_asked() {
    let scratch = Scratch::new();
    for name in ["removed", "edited", "sound"] {
        scratch.ended(name, 2);
    }
    scratch.execute(
        "DELETE FROM sandboxes WHERE number = 1; UPDATE events SET rule = '' WHERE sandbox = 2",
    );

    let pruned = audit::prune(&scratch.home, Timestamp::now(), false).unwrap();
    assert_eq!((pruned.sandboxes, pruned.damaged.len()), (1, 1));
    assert_eq!(problems(&scratch.verify()), [(Edited, Some(1)), (SandboxRemoved, None)]);

    audit::prune(&scratch.home, Timestamp::now(), true).unwrap();
    scratch.assert_intact();
    assert_eq!(scratch.events().pop().unwrap().detail["damaged"], 1);
}

#[test]
fn an_interrupted_prune_verifies_and_is_finished_by_the_next() {
    let scratch = Scratch::new();
    scratch.ended("old", 3);
    scratch.execute(
        "CREATE TRIGGER broken BEFORE DELETE ON events BEGIN SELECT raise(FAIL, 'no'); END",
    );
    audit::prune(&scratch.home, Timestamp::now(), false).unwrap_err();
    scratch.assert_intact();
    assert!(scratch.events().iter().all(|event| event.sandbox != "old"));

    scratch.execute("DROP TRIGGER broken");
    audit::prune(&scratch.home, Timestamp::UNIX_EPOCH, false).unwrap();
    assert_eq!(scratch.count("events WHERE sandbox = 1"), 0);
}
