use std::fs;

use rusqlite::Connection;
use stockade_store::{MAX_SECRET_BYTES, SecretValue, Vault, VaultError};

use crate::support::*;

const CANARY: &str = "canary-value-0001";

fn value(text: &str) -> SecretValue {
    SecretValue::new(text)
}

fn open(scratch: &Scratch) -> Vault {
    Vault::with_key(&scratch.home, None)
}

fn with_entry() -> (Scratch, Vault) {
    let scratch = Scratch::new();
    let vault = open(&scratch);
    vault.set("A", &value(CANARY)).unwrap();
    (scratch, vault)
}

fn read(vault: &Vault, name: &str) -> String {
    String::from_utf8(vault.get(name).unwrap().unwrap().expose().to_vec()).unwrap()
}

fn database(scratch: &Scratch) -> Connection {
    Connection::open(scratch.path("vault.db")).unwrap()
}

#[test]
fn looking_in_no_vault_creates_nothing() {
    let scratch = Scratch::new();
    let vault = open(&scratch);
    assert!(vault.get("A").unwrap().is_none() && vault.list().unwrap().is_empty());
    assert_eq!(vault.generation().unwrap(), 0);
    assert!(matches!(vault.remove("A"), Err(VaultError::Unknown(_))));
    assert!(matches!(vault.rotate("A", &value("x")), Err(VaultError::Unknown(_))));
    assert!(!scratch.home.state_dir().exists());
}

#[test]
fn a_reader_opened_earlier_sees_each_change() {
    let scratch = Scratch::new();
    let (reader, writer) = (open(&scratch), open(&scratch));
    let mut generations = vec![reader.generation().unwrap()];
    writer.set("A", &value("one")).unwrap();
    generations.push(reader.generation().unwrap());
    assert_eq!(read(&reader, "A"), "one");
    writer.rotate("A", &value("two")).unwrap();
    generations.push(reader.generation().unwrap());
    assert_eq!(read(&reader, "A"), "two");
    assert_eq!(generations[2], reader.generation().unwrap());
    writer.remove("A").unwrap();
    generations.push(reader.generation().unwrap());
    assert!(reader.get("A").unwrap().is_none());
    assert!(generations.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn changes_are_on_record_and_the_value_is_nowhere() {
    let (scratch, vault) = with_entry();
    vault.rotate("A", &value(CANARY)).unwrap();
    assert!(!format!("{:?}", vault.get("A").unwrap()).contains(CANARY));
    assert!(scratch.holds(b"vault.rotate") && !scratch.holds(CANARY.as_bytes()));
    vault.remove("A").unwrap();

    let events = scratch.events();
    assert!(events.iter().all(|event| event.kind == "secret" && event.detail["name"] == "A"));
    let rules: Vec<_> = events.iter().map(|event| &event.rule).collect();
    assert_eq!(rules, ["vault.set", "vault.rotate", "vault.remove"]);
    assert!(stockade_store::sandboxes::list(&scratch.home, true).unwrap().is_empty());
    scratch.assert_intact();
}

#[test]
fn a_change_that_cannot_be_recorded_is_not_made() {
    let (scratch, vault) = with_entry();
    scratch.execute(
        "CREATE TRIGGER broken AFTER INSERT ON events BEGIN SELECT raise(FAIL, 'no'); END",
    );
    assert!(matches!(vault.rotate("A", &value("new")), Err(VaultError::Unrecorded(_))));
    assert_eq!(read(&vault, "A"), CANARY);
}

#[test]
fn removed_ciphertext_is_overwritten() {
    let (scratch, vault) = with_entry();
    let sealed: Vec<u8> =
        database(&scratch).query_row("SELECT sealed FROM secrets", [], |row| row.get(0)).unwrap();
    assert!(scratch.holds(&sealed));
    vault.remove("A").unwrap();
    assert!(!scratch.holds(&sealed));
}

#[test]
fn bad_input_loses_nothing() {
    let (_scratch, vault) = with_entry();
    assert!(vault.set("A", &value("new")).unwrap_err().to_string().contains("secret rotate A"));
    assert!(matches!(vault.rotate("A", &value(" \n")), Err(VaultError::EmptyValue)));
    for refused in [vault.set("B", &value("k\0")), vault.rotate("A", &value("k\0"))] {
        assert!(refused.is_err_and(|it| it.is_bad_input() && it.to_string().contains("UTF-16")));
    }
    let largest = "x".repeat(MAX_SECRET_BYTES);
    assert!(matches!(
        vault.rotate("A", &value(&format!("{largest}x"))),
        Err(VaultError::ValueTooLarge)
    ));
    for name in ["", "a b", "A=b", "-a", "a\x1b"] {
        assert!(matches!(vault.set(name, &value("x")), Err(VaultError::InvalidName)));
    }
    assert_eq!(read(&vault, "A"), CANARY);
    vault.rotate("A", &value(&largest)).unwrap();
    assert_eq!(read(&vault, "A"), largest);
}

#[test]
fn a_value_moved_to_another_name_does_not_decrypt() {
    let (scratch, vault) = with_entry();
    vault.set("B", &value("other")).unwrap();
    let swap = "UPDATE secrets SET sealed = (SELECT sealed FROM secrets WHERE name = 'A')";
    database(&scratch).execute_batch(swap).unwrap();
    assert!(matches!(vault.get("B"), Err(VaultError::Damaged(_))));
    assert_eq!(read(&vault, "A"), CANARY);
}

#[test]
fn a_wrong_key_reads_and_changes_nothing() {
    let (scratch, vault) = with_entry();
    let wrong = Vault::with_key(&scratch.home, Some(vec![b'w'; 32]));
    assert!(matches!(wrong.get("A"), Err(VaultError::WrongKey(_))));
    assert!(matches!(wrong.set("B", &value("x")), Err(VaultError::WrongKey(_))));
    assert!(matches!(wrong.rotate("A", &value("x")), Err(VaultError::WrongKey(_))));
    assert_eq!(read(&vault, "A"), CANARY);
}

#[test]
fn a_lost_key_is_not_replaced_until_the_vault_is_emptied() {
    let (scratch, vault) = with_entry();
    let key = fs::read(scratch.path("vault.key")).unwrap();
    fs::remove_file(scratch.path("vault.key")).unwrap();
    assert!(matches!(vault.get("A"), Err(VaultError::NoKey(_))));
    assert!(matches!(vault.set("B", &value("x")), Err(VaultError::NoKey(_))));
    assert!(!scratch.path("vault.key").exists());
    assert_eq!(read(&Vault::with_key(&scratch.home, Some(key)), "A"), CANARY);

    vault.remove("A").unwrap();
    vault.set("A", &value("again")).unwrap();
    assert_eq!(read(&vault, "A"), "again");
}

#[test]
fn a_key_from_the_environment_must_be_long_and_is_never_stored() {
    let scratch = Scratch::new();
    let short = Vault::with_key(&scratch.home, Some(b"hunter2".to_vec()));
    assert!(matches!(short.set("A", &value(CANARY)), Err(VaultError::ShortKey)));
    let key = b"0123456789abcdef0123456789abcdef";
    let vault = Vault::with_key(&scratch.home, Some(key.to_vec()));
    vault.set("A", &value(CANARY)).unwrap();
    assert_eq!(read(&vault, "A"), CANARY);
    assert!(!scratch.path("vault.key").exists() && !scratch.holds(key));
}

#[test]
fn a_key_file_that_others_can_read_is_refused() {
    let (scratch, vault) = with_entry();
    for mode in [0o640, 0o604] {
        set_mode(&scratch.path("vault.key"), mode);
        assert!(vault.get("A").unwrap_err().to_string().contains("chmod 600"));
    }
    set_mode(&scratch.path("vault.key"), 0o400);
    assert_eq!(read(&vault, "A"), CANARY);
}
