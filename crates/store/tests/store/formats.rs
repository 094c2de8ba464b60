//! Files written by each version of each format. The fixtures never change; their keys guard nothing.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use stockade_store::audit;
use stockade_store::{Chain, SandboxState, SecretValue, Vault, trust};

use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Restores `NAME.db` and `NAME.key`.
fn restore(version: u32, name: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.home.state_dir()).unwrap();
    let dump = fs::read_to_string(fixture(&format!("v{version}/{name}.sql"))).unwrap();
    Connection::open(scratch.path(&format!("{name}.db"))).unwrap().execute_batch(&dump).unwrap();
    let key = scratch.path(&format!("{name}.key"));
    fs::copy(fixture(&format!("v{version}/{name}-key.txt")), &key).unwrap();
    set_mode(&key, 0o600);
    scratch
}

#[test]
fn a_version_1_log_verifies_and_grows() {
    let scratch = restore(1, "audit");
    let refusal = scratch.events().into_iter().find(|event| event.verdict == "deny").unwrap();
    assert_eq!(refusal.detail["remedy"], "--allow other.test");
    scratch.ended("new", 1);
    let report = scratch.verify();
    assert!(report.ok && report.pruned == 1);
    assert!(report.sandboxes.iter().any(|run| run.state == SandboxState::Crashed));
}

#[test]
fn a_version_2_log_verifies_and_grows() {
    let scratch = restore(2, "audit");
    let refusal = scratch.events().into_iter().find(|event| event.verdict == "deny").unwrap();
    assert_eq!(refusal.detail["remedy"], "--allow other.test");
    scratch.ended("new", 1);
    let report = scratch.verify();
    assert!(report.ok && report.sandboxes.len() == 2);
}

#[test]
fn a_version_1_export_verifies() {
    let report =
        audit::verify_export(&restore(1, "audit").home, &fixture("v1/export.jsonl"), None).unwrap();
    assert!(report.ok && report.pruned == 1 && report.sandboxes.len() == 4);
}

#[test]
fn a_version_1_vault_opens_and_grows() {
    let scratch = restore(1, "vault");
    let vault = Vault::with_key(&scratch.home, None);
    vault.set("NEW", &SecretValue::new("x")).unwrap();
    assert_eq!(vault.get("API_KEY").unwrap().unwrap().expose(), b"canary");
}

#[test]
fn a_version_1_approval_is_read() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("trust")).unwrap();
    let approval = tree(&fixture("v1/trust")).remove(0);
    fs::copy(&approval, scratch.path("trust").join(approval.file_name().unwrap())).unwrap();
    let digest = trust::approved(&scratch.home, "/stockade.toml".as_ref()).unwrap();
    assert_eq!(digest.as_deref(), Some("digest"));
}

#[test]
fn newer_databases_and_keys_are_refused() {
    let log = restore(1, "audit");
    log.execute("PRAGMA user_version = 3");
    assert!(Chain::begin(&log.home, named("a")).unwrap_err().to_string().contains("upgrade"));

    let scratch = restore(1, "vault");
    let refusal = || Vault::with_key(&scratch.home, None).get("API_KEY").unwrap_err().to_string();
    fs::write(scratch.path("vault.key"), "v2:").unwrap();
    assert!(refusal().contains("vault.key has format version 2"));
    Connection::open(scratch.path("vault.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 2")
        .unwrap();
    assert!(refusal().contains("vault.db has format version 2"));
}
