//! `stockade audit`, run on a log that the test wrote.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use stockade_store::{Chain, Event, Home, Kind, NewSandbox, Verdict};
use tempfile::{TempDir, tempdir};

const HOSTILE: &str = "/\x1b[2J\n\u{9b}\u{202e}";

fn begin(home: &TempDir, name: &str) -> Chain {
    let sandbox = NewSandbox { name: Some(name.to_owned()), ..NewSandbox::default() };
    Chain::begin(&Home::at(home).unwrap(), sandbox).unwrap()
}

fn request(path: &str) -> Event {
    Event::new(Kind::Http, Verdict::Deny, "rule").host("a.test").port(443).method("GET").path(path)
}

fn home_with(event: Event) -> TempDir {
    let home = tempdir().unwrap();
    begin(&home, "one").seal(event).unwrap();
    home
}

fn command(home: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stockade"));
    command.arg("audit").args(arguments).env("STOCKADE_HOME", home.path()).current_dir(home);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Standard output on success or a failed check, else standard error.
#[track_caller]
fn audit(home: &TempDir, arguments: &[&str], status: i32) -> String {
    let output = command(home, arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    String::from_utf8(if status < 2 { output.stdout } else { output.stderr }).unwrap()
}

#[test]
fn an_empty_home_lists_and_verifies() {
    let home = tempdir().unwrap();
    assert_eq!(audit(&home, &["--json"], 0), "");
    assert!(audit(&home, &["verify"], 0).starts_with("OK"));
}

#[test]
fn json_has_the_documented_fields() {
    let home = home_with(request("/x").detail("reason", "why"));
    let event: Value =
        serde_json::from_str(&audit(&home, &["--json", "--since", "1d"], 0)).unwrap();
    event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "seq": 1, "time": event["time"], "sandbox": "one", "sandbox_id": event["sandbox_id"],
        "kind": "http", "verdict": "deny", "rule": "rule", "host": "a.test", "port": 443,
        "method": "GET", "path": "/x", "detail": {"reason": "why"},
    });
    assert_eq!(event, expected);
    assert_eq!(audit(&home, &["--json", "--verdict", "allow"], 0), "");
}

#[test]
fn guest_text_reaches_the_terminal_escaped() {
    let home = home_with(request(HOSTILE).detail(HOSTILE, HOSTILE));
    for arguments in [&[][..], &["--json"]] {
        let shown = audit(&home, arguments, 0);
        assert!(shown.contains("[2J"));
        assert!(shown.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{shown:?}");
    }
}

#[test]
fn wrong_input_is_explained() {
    let home = home_with(request("/"));
    assert!(audit(&home, &["--sandbox", "two"], 2).contains("ps --all"));
    assert!(audit(&home, &["--kind", "htp"], 2).contains("http"));
    assert!(audit(&home, &["prune", "--before", "90"], 2).contains("30d"));
    assert!(audit(&home, &["verify", "--file", "absent"], 2).contains("absent"));
    assert!(audit(&home, &["--sandbox", "one"], 0).contains("GET a.test:443/ [rule]"));
}

#[test]
fn following_shows_new_events_and_ends_quietly_with_its_reader() {
    let home = home_with(request("/before"));
    let mut child = command(&home, &["--follow"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("/before"));
    begin(&home, "two").seal(request("/after")).unwrap();
    assert!(lines.next().unwrap().unwrap().contains("/after"));
    drop(lines);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = home_with(request("/"));
    for arguments in [&[][..], &["export"], &["verify"], &["key"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = command(&home, arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && !output.stderr.starts_with(b"stockade:"), "{output:?}");
    }
}

#[test]
fn an_export_is_verified_elsewhere_and_an_edit_named() {
    let (home, elsewhere) = (home_with(request("/true")), tempdir().unwrap());
    let (export, key) = (audit(&home, &["export"], 0), audit(&home, &["key"], 0));
    let verify = ["verify", "--file", "export", "--key", key.trim(), "--json"];
    fs::write(elsewhere.path().join("export"), &export).unwrap();
    assert!(audit(&elsewhere, &verify, 0).starts_with(r#"{"ok":true"#));
    assert!(audit(&elsewhere, &verify[..3], 2).contains("--key"));

    fs::write(elsewhere.path().join("export"), export.replace("/true", "/false")).unwrap();
    assert!(audit(&elsewhere, &verify[..5], 1).contains("event 1 was edited"));
}

#[test]
fn pruning_keeps_recent_runs_and_the_log_verifies() {
    let home = home_with(request("/kept"));
    audit(&home, &["prune", "--before", "90d"], 0);
    assert!(audit(&home, &[], 0).contains("/kept"));
    audit(&home, &["prune", "--before", "now"], 0);
    assert!(!audit(&home, &[], 0).contains("/kept"));
    assert!(audit(&home, &["verify"], 0).contains("1 pruned"));
}

fn found(verdict: Verdict, rule: &str, data_type: &str) -> Event {
    Event::new(Kind::Redaction, verdict, rule).host("a.test").port(443).detail("type", data_type)
}

#[test]
fn leaks_answers_by_the_worst_that_happened_to_a_credential() {
    let home = tempdir().unwrap();
    assert!(audit(&home, &["leaks"], 0).starts_with("No: the log has no sandbox"));
    let raw = Event::new(Kind::Connect, Verdict::Allow, "rule").detail("inspected", false);
    for (event, answer) in [
        (found(Verdict::Flag, "pattern", "email"), "No credential was seen to leave (1 sandbox; 0"),
        (found(Verdict::Deny, "known-secret", "api_key"), "No credential was seen to leave (2"),
        (raw, "No credential was seen to leave, but some traffic was not inspected"),
        (found(Verdict::Flag, "pattern", "api_key"), "Possibly"),
        (found(Verdict::Flag, "known-secret", "credential"), "Yes"),
        (found(Verdict::Flag, "pattern", "api_key"), "Yes"),
    ] {
        begin(&home, "one").seal(event).unwrap();
        let report = audit(&home, &["leaks", "--since", "30d"], 0);
        assert!(report.starts_with(answer), "{report}");
    }
    assert!(audit(&home, &["leaks", "--since", "now"], 0).starts_with("No"));
    assert!(audit(&home, &["leaks", "--sandbox", "other"], 2).contains("other"));
    audit(&home, &["prune", "--before", "now"], 0);
    assert!(audit(&home, &["leaks"], 0).contains("were pruned"));
}

#[test]
fn leaks_groups_findings_and_escapes_them() {
    let home = tempdir().unwrap();
    let event = found(Verdict::Redact, "known-secret", "api_key").detail("source", HOSTILE);
    begin(&home, "one").seal(event.clone()).unwrap();
    begin(&home, "two").seal(event.detail("count", 2)).unwrap();

    let report: Value = serde_json::from_str(&audit(&home, &["leaks", "--json"], 0)).unwrap();
    assert_eq!((&report["answer"], &report["totals"]["redacted"]), (&json!("no"), &json!(3)));
    let [group] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&group["source"], &group["sandboxes"]), (&json!(HOSTILE), &json!(["one", "two"])));
    let text = audit(&home, &["leaks", "--sandbox", "two"], 0);
    assert!(text.contains("2 redacted") && text.lines().count() == 5 && !text.contains('\x1b'));
}
