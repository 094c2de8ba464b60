//! The map's bounds, and its stored form.

use std::sync::Arc;

use stockade_guard::redact::{MAX_MAP_BYTES, Redactor};
use stockade_guard::reply::Framing;

use crate::{Bench, MARK, PASSWORD};

const VERSION_1: &str = r#"{"version":1,"entries":[{"placeholder":"[CREDENTIAL_REDACTED_1]","value":"canary-7Hq2-Zp9x","type":"credential","sent_to":1}],"reserved":["[CREDENTIAL_REDACTED_2]"],"destinations":["model.test:443"]}"#;

fn import(bench: &Bench, saved: &str) -> Result<Redactor, String> {
    Redactor::new(&bench.policy, None, Some(saved.as_bytes())).map_err(|error| error.to_string())
}

#[test]
fn an_exported_map_carries_on_in_another_sandbox() {
    let first = Bench::new("", &[PASSWORD]);
    first.redact(&format!("{PASSWORD} [CREDENTIAL_REDACTED_2]"));
    assert_eq!(str::from_utf8(&first.redactor.export()).unwrap(), VERSION_1);

    let mut second = Bench::new("", &["another-8Jw3-Yq1v"]);
    second.redactor = Arc::new(import(&second, VERSION_1).unwrap());
    assert_eq!(second.restore(Framing::Text, MARK, 1), PASSWORD);
    let sent = second.redact(&format!("another-8Jw3-Yq1v {PASSWORD}"));
    assert_eq!(sent, format!("[CREDENTIAL_REDACTED_3] {MARK}"));
}

#[test]
fn a_damaged_or_newer_map_is_refused_without_quoting_it() {
    let bench = Bench::new("", &[]);
    let error = |saved: &str| import(&bench, saved).err().unwrap();
    assert!(error(&VERSION_1.replace("version\":1", "version\":2")).contains("upgrade"));
    let damaged =
        error(&VERSION_1.replace("\"sent_to\":1", &format!("\"sent_to\":\"{PASSWORD}\"")));
    assert!(damaged.contains("damaged") && !damaged.contains(PASSWORD));
}

#[test]
fn a_full_map_still_hides_new_values_and_restores_old_ones() {
    let bench = Bench::new("redact.patterns = { name = 'blob', regex = '<[^>]+>' }", &[]);
    assert_eq!(bench.redact("<a>"), "[BLOB_REDACTED_1]");
    assert_eq!(bench.redact(&format!("<{}>", "b".repeat(MAX_MAP_BYTES))), "[BLOB_REDACTED]");
    let restored = bench.restore(Framing::Text, "[BLOB_REDACTED_1] [BLOB_REDACTED]", 4);
    assert_eq!(restored, "<a> [BLOB_REDACTED]");
}
