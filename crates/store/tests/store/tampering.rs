use std::fs;

use rusqlite::types::Value;
use stockade_store::SandboxState;
use stockade_store::audit::{self, Problem, Problem::*};

use crate::support::*;

/// Three ended sandboxes. The second has ten events, with checkpoints at 0, 4, 8 and 10.
fn history() -> Scratch {
    let scratch = Scratch::new();
    for (name, requests) in [("first", 0), ("second", 9), ("third", 0)] {
        scratch.ended(name, requests);
    }
    scratch.assert_intact();
    scratch
}

fn after(sql: &str) -> Vec<(Problem, Option<i64>)> {
    let scratch = history();
    scratch.execute(sql);
    problems(&scratch.verify())
}

#[test]
fn an_edit_to_any_field_names_the_event() {
    for change in [
        "seq = 60",
        "time = time + 1",
        "kind = 'dns'",
        "verdict = 'deny'",
        "rule = ''",
        "host = NULL",
        "port = -1",
        "method = CAST(x'ff' AS TEXT)",
        "path = '/7'",
        "detail = ''",
        "hash = x''",
        "host = 'api.testGET', method = ''",
    ] {
        assert_eq!(
            after(&format!("UPDATE events SET {change} WHERE seq = 6")),
            [(Edited, Some(6))],
            "{change}"
        );
    }
}

#[test]
fn only_the_first_fault_is_named_and_other_sandboxes_still_pass() {
    let scratch = history();
    scratch.execute("UPDATE events SET host = 'x' WHERE seq IN (3, 7)");
    let report = scratch.verify();
    assert_eq!(problems(&report), [(Edited, Some(3))]);
    assert_eq!(report.findings[0].sandbox.as_deref(), Some("second"));
    assert!(audit::verify(&scratch.home, Some("first"), None).unwrap().ok);
    assert!(!audit::verify(&scratch.home, Some("second"), None).unwrap().ok);
}

#[test]
fn a_removed_event_is_named() {
    for seq in [1, 4, 9] {
        let sql = format!("DELETE FROM events WHERE sandbox = 2 AND seq = {seq}");
        assert_eq!(after(&sql), [(Removed, Some(seq))]);
    }
}

#[test]
fn reordered_events_are_named() {
    let swap_rows = "UPDATE events SET position = -position WHERE seq IN (5, 7);
                     UPDATE events SET position = 14 + position WHERE position < 0;";
    let swap_numbers = "UPDATE events SET seq = 12 - seq WHERE seq IN (5, 7);";
    assert_eq!(after(swap_rows), [(Reordered, Some(5))]);
    assert_eq!(after(&format!("{swap_rows}{swap_numbers}")), [(Reordered, Some(5))]);
    assert_eq!(after(swap_numbers), [(Edited, Some(5))]);
}

#[test]
fn an_event_added_after_the_seal_is_named() {
    let sql = "INSERT INTO events SELECT NULL, sandbox, 11, time, kind, verdict, rule, host, port,
               method, path, detail, hash FROM events WHERE seq = 2";
    assert_eq!(after(sql), [(Inserted, Some(11))]);
}

#[test]
fn an_edit_with_fresh_hashes_is_caught_by_the_next_checkpoint() {
    let scratch = history();
    scratch.execute("UPDATE events SET path = '/other' WHERE seq = 6");
    rehash(&scratch, 6..=10);
    assert_eq!(problems(&scratch.verify()), [(Edited, Some(5))]);

    scratch.execute(
        "UPDATE checkpoints SET hash = (SELECT hash FROM events WHERE seq = 8) WHERE seq = 8",
    );
    assert_eq!(problems(&scratch.verify()), [(BadSignature, Some(5))]);
}

#[test]
fn the_documented_hash_is_the_one_stored() {
    let scratch = history();
    rehash(&scratch, 2..=10);
    scratch.assert_intact();
}

#[test]
fn an_edited_sandbox_record_is_found() {
    for change in [
        "name = 'x/y'",
        "id = ''",
        "pid = 1",
        "backend = 'vm'",
        "workspace = NULL",
        "command = '[]'",
        "started = 0",
    ] {
        assert_eq!(
            after(&format!("UPDATE sandboxes SET {change} WHERE number = 2")),
            [(RecordEdited, None)]
        );
    }
}

#[test]
fn altered_or_missing_checkpoints_are_found() {
    assert_eq!(after("UPDATE checkpoints SET time = 0 WHERE seq = 10"), [(BadSignature, Some(9))]);
    assert_eq!(after("DELETE FROM checkpoints WHERE sandbox = 2"), [(BadSignature, None)]);
    let false_seal = "DELETE FROM events WHERE seq > 8; DELETE FROM checkpoints WHERE seq > 8;
                      UPDATE checkpoints SET kind = 'seal' WHERE seq = 8";
    assert_eq!(after(false_seal), [(BadSignature, Some(5))]);
}

#[test]
fn another_key_verifies_nothing() {
    let other = audit::public_key(&history().home).unwrap();
    let report = audit::verify(&history().home, None, other).unwrap();
    assert_eq!(problems(&report), [(BadSignature, Some(1)); 3]);
}

#[test]
fn a_removed_sandbox_is_noticed_even_if_it_was_the_newest() {
    for number in 1..=3 {
        let scratch = history();
        scratch.execute(&format!(
            "DELETE FROM sandboxes WHERE number = {number}; DELETE FROM events WHERE sandbox = {number};
             DELETE FROM checkpoints WHERE sandbox = {number}"
        ));
        assert_eq!(problems(&scratch.verify()), [(SandboxRemoved, None)]);
        scratch.ended("later", 0);
        assert_eq!(problems(&scratch.verify()), [(SandboxRemoved, None)]);
    }
}

#[test]
fn a_cut_tail_is_found_with_or_without_its_seal() {
    assert_eq!(after("DELETE FROM events WHERE seq > 6"), [(CutTail, Some(7))]);
    let with_seal = "DELETE FROM events WHERE seq > 8; DELETE FROM checkpoints WHERE seq > 8";
    assert_eq!(after(with_seal), [(CutTail, Some(9))]);
}

#[test]
fn a_planted_lock_file_does_not_turn_a_cut_into_a_crash() {
    let scratch = history();
    let id = &scratch.verify().sandboxes[1].id;
    scratch.execute("DELETE FROM events WHERE seq > 8; DELETE FROM checkpoints WHERE seq > 8");
    fs::write(scratch.path(&format!("live/2.{id}.second")), [0; 64]).unwrap();
    assert_eq!(problems(&scratch.verify()), [(CutTail, Some(9))]);
    scratch.ended("later", 0);
    assert_eq!(problems(&scratch.verify()), [(CutTail, Some(9))]);
}

#[test]
fn a_crash_is_no_finding_and_the_next_run_pins_its_tail() {
    let scratch = Scratch::new();
    drop(scratch.running("crashed", 6));
    let crashed = || {
        scratch.assert_intact();
        let run = scratch.verify().sandboxes.remove(0);
        (run.state, run.events, run.signed_events)
    };
    assert_eq!(crashed(), (SandboxState::Crashed, 6, 4));

    scratch.ended("later", 0);
    assert_eq!(fs::read_dir(scratch.path("live")).unwrap().count(), 0);
    assert_eq!(crashed(), (SandboxState::Crashed, 6, 4));
    scratch.execute("DELETE FROM events WHERE seq = 6");
    assert_eq!(problems(&scratch.verify()), [(CutTail, Some(6))]);
}

/// Works the hashes out afresh from the description in docs/audit.md, as anyone could.
fn rehash(scratch: &Scratch, events: std::ops::RangeInclusive<i64>) {
    let database = scratch.database();
    let sized = |bytes: &[u8]| [&(bytes.len() as i64).to_be_bytes(), bytes].concat();
    for seq in events {
        let sql = "SELECT 'stockade event v1', (SELECT hash FROM events WHERE sandbox = 2 AND seq = ?1 - 1),
                   seq, time, kind, verdict, rule, host, port, method, path, detail FROM events WHERE seq = ?1";
        let encode = |row: &rusqlite::Row| {
            let field = |column| match row.get_unwrap(column) {
                Value::Integer(port) if column == 8 => sized(&port.to_be_bytes()),
                Value::Integer(number) => number.to_be_bytes().to_vec(),
                Value::Text(text) => sized(text.as_bytes()),
                Value::Blob(bytes) => sized(&bytes),
                _ => (-1i64).to_be_bytes().to_vec(),
            };
            Ok((0..12).flat_map(field).collect::<Vec<u8>>())
        };
        let hash = ring::digest::digest(
            &ring::digest::SHA256,
            &database.query_row(sql, [seq], encode).unwrap(),
        );
        database.execute("UPDATE events SET hash = ? WHERE seq = ?", (hash.as_ref(), seq)).unwrap();
    }
}
