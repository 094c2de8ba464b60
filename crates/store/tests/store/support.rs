use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use stockade_store::audit::{self, Filter, Problem, Report, StoredEvent};
use stockade_store::{Chain, Event, Home, Kind, Limits, NewSandbox, Verdict};
use tempfile::TempDir;

/// A home that does not exist yet, in a folder that goes with the test.
pub struct Scratch {
    pub folder: TempDir,
    pub home: Home,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { home: Home::at(folder.path().join("home")).unwrap(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.state_dir().join(name)
    }

    /// Signs after every fourth event and never by time, so that tests know where.
    pub fn begin(&self, name: &str) -> Chain {
        let checkpoint_interval = Duration::from_secs(3600);
        let limits = Limits { checkpoint_events: 4, checkpoint_interval, ..Limits::default() };
        Chain::begin_with(&self.home, named(name), limits).unwrap()
    }

    /// A chain with requests for `/1` to `/requests`.
    pub fn running(&self, name: &str, requests: usize) -> Chain {
        let chain = self.begin(name);
        (1..=requests).for_each(|number| chain.record_blocking(request(number)).unwrap());
        chain
    }

    /// The same, sealed with one more event.
    pub fn ended(&self, name: &str, requests: usize) {
        self.running(name, requests).seal(exit()).unwrap();
    }

    pub fn database(&self) -> Connection {
        Connection::open(self.path("audit.db")).unwrap()
    }

    pub fn execute(&self, sql: &str) {
        self.database().execute_batch(sql).unwrap();
    }

    pub fn count(&self, rows: &str) -> i64 {
        self.database()
            .query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }

    pub fn events(&self) -> Vec<StoredEvent> {
        audit::events(&self.home, Filter::default()).unwrap()
    }

    pub fn verify(&self) -> Report {
        audit::verify(&self.home, None, None).unwrap()
    }

    #[track_caller]
    pub fn assert_intact(&self) {
        assert_eq!(problems(&self.verify()), []);
    }

    /// Whether any file in the home holds these bytes.
    pub fn holds(&self, needle: &[u8]) -> bool {
        let files = tree(self.home.state_dir()).into_iter().filter(|path| path.is_file());
        files
            .map(|path| fs::read(path).unwrap())
            .any(|bytes| bytes.windows(needle.len()).any(|window| window == needle))
    }
}

pub fn named(name: &str) -> NewSandbox {
    NewSandbox {
        name: Some(name.to_owned()),
        backend: "namespace".to_owned(),
        workspace: Some("/project".into()),
        command: vec!["agent".to_owned(), "--go".to_owned()],
    }
}

pub fn request(number: usize) -> Event {
    let event = Event::new(Kind::Http, Verdict::Allow, "network.allow");
    event.host("api.test").port(443).method("GET").path(format!("/{number}"))
}

pub fn exit() -> Event {
    Event::new(Kind::Sandbox, Verdict::Allow, "exit").detail("status", 0)
}

pub fn problems(report: &Report) -> Vec<(Problem, Option<i64>)> {
    assert_eq!(report.ok, report.findings.is_empty());
    report.findings.iter().map(|finding| (finding.problem, finding.seq)).collect()
}

pub fn tree(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten();
    children.flat_map(|child| tree(&child.unwrap().path())).chain([path.to_owned()]).collect()
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
