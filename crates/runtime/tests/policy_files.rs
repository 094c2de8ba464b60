//! Finding, approving and reading policy files.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use stockade_policy::Flags;
use stockade_runtime::policy_files::{self, LoadError, LoadedPolicy, PolicyFile};
use stockade_store::Home;

const ALLOW: &str = "network.allow = ['a.test']";
const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

struct Project {
    root: tempfile::TempDir,
    home: Home,
    folder: PathBuf,
}

impl Project {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("project");
        fs::create_dir(&folder).unwrap();
        Self { home: Home::at(root.path().join("state")).unwrap(), folder, root }
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder.join(name), contents).unwrap();
    }

    fn trust(&self) {
        PolicyFile::read(&self.folder.join("stockade.toml")).unwrap().approve(&self.home).unwrap();
    }

    fn load(&self, explicit: Option<&str>) -> Result<LoadedPolicy, LoadError> {
        policy_files::load(&self.home, explicit.map(Path::new), &Flags::default(), &self.folder)
    }

    fn allowed(&self, explicit: Option<&str>) -> Vec<String> {
        let policy = self.load(explicit).unwrap().policy;
        policy.network.allow_rules().iter().map(|rule| rule.pattern.to_string()).collect()
    }

    #[track_caller]
    fn assert_refused(&self, explicit: Option<&str>, expected: &str) {
        let error = self.load(explicit).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn with_no_file_nothing_is_allowed_and_no_state_is_made() {
    let project = Project::new();
    assert_eq!(project.allowed(None), [""; 0]);
    assert!(!project.home.state_dir().exists());
}

#[test]
fn a_found_policy_needs_approval_after_each_change_and_a_named_one_never() {
    let project = Project::new();
    project.write("stockade.toml", ALLOW);
    project.assert_refused(None, "is not trusted yet");
    assert_eq!(project.allowed(Some("stockade.toml")), ["a.test"]);
    project.trust();
    assert_eq!(project.allowed(None), ["a.test"]);
    project.write("stockade.toml", "network.allow = ['b.test']");
    project.assert_refused(None, "has changed");
    project.trust();
    assert_eq!(project.allowed(None), ["b.test"]);
}

#[test]
fn an_approval_is_for_what_was_read() {
    let project = Project::new();
    project.write("stockade.toml", ALLOW);
    let reviewed = PolicyFile::read(&project.folder.join("stockade.toml")).unwrap();
    project.write("stockade.toml", "network.allow = ['*']");
    reviewed.approve(&project.home).unwrap();
    project.assert_refused(None, "has changed");
    project.write("stockade.toml", ALLOW);
    assert_eq!(project.allowed(None), ["a.test"]);
}

#[test]
fn an_approval_covers_the_trust_files() {
    let project = Project::new();
    project.write("stockade.toml", "network.trust = ['one.pem', 'two.pem']");
    project.write("one.pem", PEM.trim_end());
    project.write("two.pem", format!("\u{feff}{}", PEM.replace('\n', "\r\n")));
    project.trust();
    assert_eq!(project.load(None).unwrap().extra_roots_pem, PEM.repeat(2).as_bytes());
    project.write("two.pem", PEM.replace("AAAA", "BBBB"));
    project.assert_refused(None, "has changed");
    project.write("two.pem", "not a certificate");
    project.assert_refused(Some("stockade.toml"), "two.pem has no BEGIN CERTIFICATE");
}

#[test]
fn an_approval_covers_where_a_mount_leads_but_not_its_contents() {
    let project = Project::new();
    let data = project.folder.join("data");
    fs::create_dir(&data).unwrap();
    project.write("stockade.toml", "sandbox.mounts = ['data:/data']");
    project.trust();
    project.write("data/new", "canary");
    assert_eq!(project.load(None).unwrap().policy.sandbox.mounts.len(), 1);
    fs::remove_dir_all(&data).unwrap();
    symlink(project.root.path(), &data).unwrap();
    project.assert_refused(None, "has changed");
}

#[test]
fn only_a_regular_file_of_bounded_size_is_read() {
    let project = Project::new();
    rustix::fs::mknodat(CWD, project.folder.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    project.write("names-fifo.toml", "network.trust = ['fifo']");
    project.write("large.toml", "#".repeat(2 << 20));
    project.assert_refused(Some("fifo"), "not a regular file");
    project.assert_refused(Some("names-fifo.toml"), "not a regular file");
    project.assert_refused(Some("large.toml"), "larger than 1 MiB");
    project.assert_refused(Some("absent.toml"), "cannot read the policy");
    symlink("nowhere", project.folder.join("stockade.toml")).unwrap();
    project.assert_refused(None, "is not trusted yet");
}

#[test]
fn groups_come_from_the_config_folder_and_json_is_recognised() {
    let project = Project::new();
    project.write("policy.json", r#"{"network": {"allow": ["@work"]}}"#);
    project.assert_refused(Some("policy.json"), "unknown group @work");
    fs::create_dir_all(project.home.config_dir()).unwrap();
    fs::write(project.home.config_dir().join("config.toml"), "groups.work = ['w.test']").unwrap();
    assert_eq!(project.allowed(Some("policy.json")), ["w.test"]);
}

#[test]
fn init_trusts_what_it_wrote_and_never_overwrites() {
    let project = Project::new();
    let path = project.folder.join("stockade.toml");
    policy_files::init(&project.home, &path).unwrap();
    assert_eq!(project.allowed(None), [""; 0]);

    let is_example = |line: &str| line.contains(" = ") || line.contains(['"', '[']);
    let uncomment =
        |line: &str| if is_example(line) { line.replacen("# ", "", 1) } else { line.into() };
    let starter = fs::read_to_string(&path).unwrap();
    let edited = starter.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    project.write("stockade.toml", &edited);
    assert!(project.allowed(Some("stockade.toml")).contains(&"api.openai.com".into()));

    assert!(matches!(policy_files::init(&project.home, &path), Err(LoadError::Exists(_))));
    assert_eq!(fs::read_to_string(&path).unwrap(), edited);
    project.assert_refused(None, "has changed");
}
