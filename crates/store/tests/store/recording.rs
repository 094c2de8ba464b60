use std::fs;
use std::task::{Context, Waker};
use std::time::Duration;

use stockade_store::{AuditError, Chain, Limits, NewSandbox, SandboxState, sandboxes};

use crate::support::*;

#[test]
fn events_keep_their_order_and_the_seal_ends_the_chain() {
    let scratch = Scratch::new();
    let chain = scratch.begin("a");
    chain.note(request(1));
    chain.record_blocking(request(2)).unwrap();
    assert_eq!(scratch.events().len(), 2);
    chain.note(request(3).detail("secrets", vec!["KEY"]));
    let tally = chain.seal(exit()).unwrap();

    assert_eq!((tally.requests_allowed, tally.keys_brokered, tally.unrecorded), (3, 1, 0));
    let paths: Vec<_> = scratch.events().into_iter().filter_map(|event| event.path).collect();
    assert_eq!(paths, ["/1", "/2", "/3"]);
    assert!(matches!(chain.record_blocking(request(4)), Err(AuditError::Closed)));
    assert!(matches!(chain.seal(exit()), Err(AuditError::Closed)));
    scratch.assert_intact();
}

#[test]
fn an_event_is_stored_though_its_task_is_dropped_while_others_might_join_the_commit() {
    let scratch = Scratch::new();
    let chain = scratch.begin("a");
    let mut recording = Box::pin(chain.record(request(1)));
    assert!(recording.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(recording);
    wait_until(|| scratch.events().len() == 1);
}

#[tokio::test]
async fn a_receipt_stands_for_the_events_before_it_too() {
    let scratch = Scratch::new();
    let chain = scratch.begin("a");
    chain.note_soon(request(1));
    chain.submit(request(2)).stored().await.unwrap();
    assert_eq!(scratch.events().len(), 2);
    chain.seal(exit()).unwrap();
    assert!(matches!(chain.submit(request(3)).stored().await, Err(AuditError::Closed)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_tasks_share_a_chain() {
    let scratch = Scratch::new();
    let chain = scratch.begin("a");
    let mut tasks = tokio::task::JoinSet::new();
    for chain in vec![chain.clone(); 16] {
        tasks.spawn(async move {
            for number in 0..50 {
                chain.record(request(number)).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(scratch.events().len(), 800);
    assert_eq!(chain.seal(exit()).unwrap().requests_allowed, 800);
    scratch.assert_intact();
}

#[test]
fn a_failed_write_fails_the_record_and_the_chain_recovers() {
    let scratch = Scratch::new();
    let chain = scratch.running("a", 1);
    scratch.execute(
        "CREATE TRIGGER broken AFTER INSERT ON events BEGIN SELECT raise(FAIL, 'no'); END",
    );
    for number in [2, 3] {
        assert!(matches!(chain.record_blocking(request(number)), Err(AuditError::Storage(_))));
    }
    scratch.execute("DROP TRIGGER broken");
    chain.record_blocking(request(4)).unwrap();

    let tally = chain.seal(exit()).unwrap();
    assert_eq!((tally.requests_allowed, tally.unrecorded), (2, 2));
    let events = scratch.events();
    assert_eq!(events[1].rule, "audit.unrecorded");
    assert_eq!(events[1].detail["count"], 2);
    assert_eq!(events[2].path.as_deref(), Some("/4"));
    scratch.assert_intact();
}

#[test]
fn a_spent_quota_fails_closed_and_the_chain_still_seals() {
    let scratch = Scratch::new();
    let limits = Limits { quota_bytes: 1000, ..Limits::default() };
    let chain = Chain::begin_with(&scratch.home, named("a"), limits).unwrap();
    let stored = (0..100).take_while(|_| chain.record_blocking(request(1)).is_ok()).count();
    assert!((1..10).contains(&stored));
    assert!(matches!(chain.record_blocking(request(1)), Err(AuditError::QuotaSpent(1000))));
    assert_eq!(chain.seal(exit()).unwrap().unrecorded, 2);
    scratch.assert_intact();
}

#[test]
fn notes_beyond_the_queue_are_counted_not_kept() {
    let scratch = Scratch::new();
    let limits = Limits { queue_bytes: 1000, ..Limits::default() };
    let chain = Chain::begin_with(&scratch.home, named("a"), limits).unwrap();
    let rival = scratch.database();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    (0..100).for_each(|number| chain.note(request(number)));
    rival.execute_batch("COMMIT").unwrap();

    let tally = chain.seal(exit()).unwrap();
    assert!((1..20).contains(&tally.requests_allowed));
    assert_eq!(tally.requests_allowed + tally.unrecorded, 100);
}

#[test]
fn recording_fails_once_the_log_is_deleted() {
    let scratch = Scratch::new();
    let chain = scratch.running("a", 1);
    fs::remove_file(scratch.path("audit.db")).unwrap();
    assert!(matches!(chain.record_blocking(request(2)), Err(AuditError::LogReplaced(_))));
}

#[test]
fn a_quiet_chain_is_signed_after_a_while() {
    let scratch = Scratch::new();
    let limits = Limits { checkpoint_interval: Duration::from_millis(1), ..Limits::default() };
    let chain = Chain::begin_with(&scratch.home, named("a"), limits).unwrap();
    chain.note(request(1));
    wait_until(|| scratch.verify().sandboxes[0].signed_events == 1);
}

#[test]
fn a_name_is_taken_only_while_its_sandbox_lives() {
    let scratch = Scratch::new();
    let first = scratch.begin("a");
    assert!(matches!(Chain::begin(&scratch.home, named("a")), Err(AuditError::NameInUse(_))));
    first.seal(exit()).unwrap();
    assert_ne!(scratch.begin("a").id(), first.id());
    scratch.assert_intact();
}

#[test]
fn names_are_checked_or_made_up() {
    let scratch = Scratch::new();
    for name in ["", "../a", "a b", "-a", "@operator", &"a".repeat(64)] {
        assert!(matches!(
            Chain::begin(&scratch.home, named(name)),
            Err(AuditError::InvalidName(_))
        ));
    }
    let chain = Chain::begin(&scratch.home, NewSandbox::default()).unwrap();
    let found = sandboxes::find_running(&scratch.home, chain.name()).unwrap();
    assert_eq!(found.unwrap().id, chain.id());
}

#[test]
fn the_list_tells_running_ended_and_crashed_apart() {
    use SandboxState::*;
    let scratch = Scratch::new();
    let _running = scratch.running("a.1", 1);
    scratch.ended("b", 1);
    drop(scratch.running("c", 1));

    let all = sandboxes::list(&scratch.home, true).unwrap();
    let states: Vec<_> = all.iter().map(|record| (record.state, record.ended.is_some())).collect();
    assert_eq!(states, [(Running, false), (Ended, true), (Crashed, true)]);
    let [running] = &sandboxes::list(&scratch.home, false).unwrap()[..] else { panic!("not one") };
    assert_eq!((running.name.as_str(), running.pid), ("a.1", std::process::id()));
    assert_eq!(running.command, ["agent", "--go"]);
}

#[test]
fn a_huge_command_is_cut() {
    let scratch = Scratch::new();
    let command = vec!["agent".to_owned(), "x".repeat(1 << 20), "more".to_owned()];
    let _chain = Chain::begin(&scratch.home, NewSandbox { command, ..named("a") }).unwrap();
    let stored = sandboxes::list(&scratch.home, false).unwrap().remove(0).command;
    assert!(stored.len() == 2 && stored[1].len() < 70_000 && stored[1].ends_with('…'));
}

#[test]
fn the_write_ahead_log_stays_small_over_many_runs() {
    let scratch = Scratch::new();
    for _ in 0..80 {
        scratch.ended("a", 3);
        let size = fs::metadata(scratch.path("audit.db-wal")).unwrap().len();
        assert!((1..=1 << 20).contains(&size), "{size}");
    }
}

#[test]
fn a_lost_signing_key_is_not_silently_replaced() {
    let scratch = Scratch::new();
    scratch.ended("a", 1);
    fs::rename(scratch.path("audit.key"), scratch.path("moved")).unwrap();
    assert!(matches!(Chain::begin(&scratch.home, named("b")), Err(AuditError::SigningKeyLost(_))));
    fs::rename(scratch.path("moved"), scratch.path("audit.key")).unwrap();
    scratch.ended("b", 1);
    scratch.assert_intact();
}
