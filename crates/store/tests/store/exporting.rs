use std::fs;

use stockade_store::audit::{self, Problem::*, PublicKey, Report};
use stockade_store::{AuditError, SandboxState};

use crate::support::*;

fn export(scratch: &Scratch, sandbox: Option<&str>) -> (String, PublicKey) {
    let mut file = Vec::new();
    let key = audit::export(&scratch.home, sandbox, &mut file).unwrap();
    (String::from_utf8(file).unwrap(), key)
}

fn sample() -> (String, PublicKey) {
    let scratch = Scratch::new();
    scratch.ended("a", 5);
    let running = scratch.begin("b");
    running.record_blocking(request(0).path("/\u{202e}\x1b")).unwrap();
    export(&scratch, None)
}

fn verify_elsewhere(text: &str, key: Option<PublicKey>) -> Result<Report, AuditError> {
    let elsewhere = Scratch::new();
    let path = elsewhere.folder.path().join("export");
    fs::write(&path, text).unwrap();
    audit::verify_export(&elsewhere.home, &path, key)
}

#[test]
fn an_export_verifies_elsewhere_with_only_the_public_key() {
    let (text, key) = sample();
    assert!(text.is_ascii());
    for copy in [text.clone(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))] {
        let report = verify_elsewhere(&copy, Some(key)).unwrap();
        assert_eq!(problems(&report), []);
        let runs: Vec<_> = report.sandboxes.iter().map(|run| (run.state, run.events)).collect();
        assert_eq!(runs, [(SandboxState::Ended, 6), (SandboxState::Running, 1)]);
    }
}

#[test]
fn the_key_that_an_export_names_is_not_trusted() {
    let (text, _) = sample();
    assert!(matches!(verify_elsewhere(&text, None), Err(AuditError::UnknownKey(_))));
    assert_eq!(
        problems(&verify_elsewhere(&text, Some(sample().1)).unwrap()),
        [(BadSignature, None)]
    );
}

#[test]
fn an_edited_export_names_the_event() {
    let (text, key) = sample();
    let report = verify_elsewhere(&text.replace("\"/3\"", "\"/x\""), Some(key)).unwrap();
    assert_eq!(problems(&report), [(Edited, Some(3)), (ExportAltered, None)]);
}

#[test]
fn no_line_can_be_dropped_doubled_or_cut_off_unnoticed() {
    let (text, key) = sample();
    let lines: Vec<_> = text.lines().collect();
    for index in 1..lines.len() {
        let (before, from) = lines.split_at(index);
        for altered in
            [[before, &from[1..]].concat(), [before, &from[..1], from].concat(), before.to_vec()]
        {
            assert!(!verify_elsewhere(&altered.join("\n"), Some(key)).unwrap().ok, "line {index}");
        }
    }
}

#[test]
fn one_sandbox_can_be_exported_alone() {
    let scratch = Scratch::new();
    scratch.ended("private", 1);
    scratch.ended("shared", 1);
    let (text, key) = export(&scratch, Some("shared"));
    assert!(!text.contains("private"));
    let report = verify_elsewhere(&text, Some(key)).unwrap();
    assert!(report.ok && report.sandboxes.len() == 1);
}

#[test]
fn exporting_does_not_launder_a_tampered_log() {
    let scratch = Scratch::new();
    scratch.ended("a", 3);
    scratch.execute("DELETE FROM events WHERE seq = 2");
    let (text, key) = export(&scratch, None);
    assert_eq!(problems(&verify_elsewhere(&text, Some(key)).unwrap()), [(Removed, Some(2))]);
}

#[test]
fn other_files_and_newer_exports_are_refused() {
    for text in ["", "{}", "hello"] {
        assert!(matches!(verify_elsewhere(text, None), Err(AuditError::NotAnExport(_))));
    }
    let newer = verify_elsewhere(r#"{"format":"stockade-audit","version":2}"#, None);
    assert!(newer.unwrap_err().to_string().contains("upgrade"));
}
