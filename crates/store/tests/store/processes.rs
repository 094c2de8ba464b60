//! Tests that need other processes. Each runs its own first branch in copies of the test binary.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_store::{Chain, Home, NewSandbox, SandboxState, SecretValue, Vault, sandboxes, trust};

use crate::support::*;

const CHILD_HOME: &str = "STORE_TEST_CHILD_HOME";

fn home_of_child() -> Option<Home> {
    std::env::var_os(CHILD_HOME).map(|folder| Home::at(folder).unwrap())
}

fn spawn(test: &str, scratch: &Scratch) -> Child {
    // With the signal ignored, a write past the limit on file size fails as on a full disk.
    Command::new("sh")
        .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &format!("processes::{test}"), "--nocapture"])
        .env(CHILD_HOME, scratch.home.state_dir())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn assert_passes(child: Child) {
    assert!(child.wait_with_output().unwrap().status.success());
}

#[test]
fn racing_first_runs_share_one_log_and_one_vault() {
    if let Some(home) = home_of_child() {
        for _ in 0..5 {
            let chain = Chain::begin(&home, NewSandbox::default()).unwrap();
            (0..20).for_each(|number| chain.record_blocking(request(number)).unwrap());
            chain.seal(exit()).unwrap();
            Vault::with_key(&home, None).set(chain.name(), &SecretValue::new("canary")).unwrap();
        }
        return;
    }
    let scratch = Scratch::new();
    let test = "racing_first_runs_share_one_log_and_one_vault";
    let mut children: Vec<_> = (0..8).map(|_| spawn(test, &scratch)).collect();
    // Runs that start and end during a check must not look tampered with.
    while children.iter_mut().any(|child| child.try_wait().unwrap().is_none()) {
        scratch.assert_intact();
    }
    children.into_iter().for_each(assert_passes);

    scratch.assert_intact();
    assert_eq!(scratch.count("events WHERE kind = 'http'"), 800);
    let vault = Vault::with_key(&scratch.home, None);
    let runs = sandboxes::list(&scratch.home, true).unwrap();
    assert_eq!(runs.len(), 40);
    for run in runs {
        assert_eq!(vault.get(&run.name).unwrap().unwrap().expose(), b"canary");
    }
}

#[test]
fn every_acknowledged_event_survives_a_kill() {
    if let Some(home) = home_of_child() {
        let chain = Chain::begin(&home, named("doomed")).unwrap();
        for number in 1.. {
            chain.record_blocking(request(number)).unwrap();
            println!("stored");
        }
    }
    let scratch = Scratch::new();
    let mut child = spawn("every_acknowledged_event_survives_a_kill", &scratch);
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut acknowledged = lines.filter(|line| line.as_ref().unwrap().ends_with("stored"));
    assert_eq!(acknowledged.by_ref().take(300).count(), 300);
    assert_eq!(sandboxes::list(&scratch.home, false).unwrap()[0].pid, child.id());
    child.kill().unwrap();
    child.wait().unwrap();

    assert!(scratch.events().len() >= 300 + acknowledged.count());
    scratch.assert_intact();
    scratch.ended("doomed", 0);
    scratch.assert_intact();
    let states: Vec<_> = scratch.verify().sandboxes.iter().map(|run| run.state).collect();
    assert_eq!(states, [SandboxState::Crashed, SandboxState::Ended]);
}

#[test]
fn a_log_that_cannot_grow_refuses_events_until_it_can() {
    if let Some(home) = home_of_child() {
        let chain = Chain::begin(&home, named("a")).unwrap();
        let size = fs::metadata(home.state_dir().join("audit.db-wal")).unwrap().len();
        let original = getrlimit(Resource::Fsize);
        // The limit falls within a page, so that the failing write is a torn one.
        setrlimit(Resource::Fsize, Rlimit { current: Some(size + 50_001), ..original }).unwrap();
        let stored = (0..100).filter(|_| chain.record_blocking(request(1)).is_ok()).count() as u64;
        assert!((1..50).contains(&stored));
        assert!(Chain::begin(&home, named("b")).is_err());

        setrlimit(Resource::Fsize, original).unwrap();
        chain.record_blocking(request(2)).unwrap();
        let tally = chain.seal(exit()).unwrap();
        assert_eq!((tally.requests_allowed, tally.unrecorded), (stored + 1, 100 - stored));
        return;
    }
    let scratch = Scratch::new();
    assert_passes(spawn("a_log_that_cannot_grow_refuses_events_until_it_can", &scratch));
    scratch.ended("b", 1);
    scratch.assert_intact();
    assert_eq!(scratch.count("events WHERE rule = 'audit.unrecorded'"), 1);
}

#[test]
fn files_and_folders_are_private_whatever_the_umask() {
    if let Some(home) = home_of_child() {
        for umask in [0, 0o277] {
            rustix::process::umask(Mode::from_raw_mode(umask));
            let home = Home::at(home.state_dir().join(format!("{umask}/deep"))).unwrap();
            Vault::with_key(&home, None).set("A", &SecretValue::new("canary")).unwrap();
            trust::approve(&home, "/stockade.toml".as_ref(), "digest").unwrap();
            home.run_dir().unwrap();
            Chain::begin(&home, named("a")).unwrap();
        }
        return;
    }
    let scratch = Scratch::new();
    assert_passes(spawn("files_and_folders_are_private_whatever_the_umask", &scratch));
    let paths = tree(scratch.home.state_dir());
    assert!(paths.len() > 20);
    for path in paths {
        let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}
