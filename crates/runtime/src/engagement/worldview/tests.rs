use serde_json::json;

use super::*;

const STORED_V1: &str = include_str!("../../../tests/fixtures/worldview-v1.jsonl");

fn entry(id: u64, kind: &str, topic: &str, target: &str) -> Entry {
    let evidence =
        json!([{ "method": "get", "url": format!("http://shop.test{target}"), "status": 200 }]);
    let claim = json!({ "kind": kind, "topic": topic, "summary": "s", "evidence": evidence });
    let claim =
        claim::parse(json!({ "claims": [claim] }).to_string().as_bytes()).unwrap().remove(0);
    Entry {
        id,
        time: jiff::Timestamp::UNIX_EPOCH,
        agent: "one".into(),
        sandbox_id: "0".into(),
        endpoint: claim.endpoint(),
        claim,
        audit_seq: vec![1],
        rejected: None,
    }
}

fn stored(text: &str) -> (tempfile::TempDir, Home, std::path::PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path()).unwrap();
    let path = journal::path(&home, "shop");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    (folder, home, path)
}

#[test]
fn only_new_evidence_of_something_overturns_a_claim_of_nothing() {
    let mut map = Map::default();
    map.add(entry(1, "clean", "xss", "/search?q=a"));
    map.check(&entry(2, "finding", "xss", "/search?q=a")).unwrap_err();
    map.check(&entry(2, "absent", "x", "/search")).unwrap_err();
    map.check(&entry(2, "finding", "sqli", "/search?q=a")).unwrap();

    let finding = entry(2, "finding", "XSS", "/search?q=b");
    map.check(&finding).unwrap();
    map.add(finding.clone());

    assert_eq!(map.admitted, std::slice::from_ref(&finding));
    assert_eq!(map.duplicate(&finding), Some(2));
    map.check(&entry(3, "clean", "xss", "/search?q=c")).unwrap_err();
    map.check(&entry(3, "clean", "xss", "/other?q=c")).unwrap();
}

#[test]
fn a_test_covers_the_declared_endpoint_that_it_falls_under() {
    let declared = ["/orders/{id}", "/cart"].map(|path| stockade_policy::Endpoint {
        method: "GET".into(),
        host: "shop.test".into(),
        path: path.into(),
    });
    let mut map = Map { declared: declared.into(), ..Map::default() };
    map.add(entry(1, "finding", "idor", "/orders/2"));
    map.add(entry(2, "endpoint", "x", "/cart"));
    map.add(entry(3, "clean", "xss", "/orders/2/notes"));
    map.add(entry(4, "absent", "x", "/admin"));

    let view = map.view("shop");
    let rows = view
        .coverage
        .iter()
        .map(|row| (&*row.endpoint.path, row.covered, row.declared, row.findings));
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("/cart", false, true, 0),
            ("/orders/2/notes", true, false, 0),
            ("/orders/{id}", true, true, 1)
        ]
    );
}

#[test]
fn a_malformed_debrief_is_told_what_is_wrong() {
    let cited = |url| json!([{ "method": "GET", "url": url, "status": 200 }]);
    for (claim, words) in [
        (json!({ "kind": "clean" }), "`topic`"),
        (json!({ "kind": "finding", "topic": "xss" }), "`summary`"),
        (json!({ "kind": "endpoint", "scope": "*" }), "unknown field `scope`"),
        (json!({ "kind": "endpoint", "evidence": cited("/cart") }), "`url`"),
        (json!({ "kind": "endpoint", "summary": "x".repeat(2001) }), "at most"),
    ] {
        let problem =
            claim::parse(json!({ "claims": [claim] }).to_string().as_bytes()).unwrap_err();
        assert!(problem.contains(words), "{problem}");
    }
}

#[test]
fn a_stored_worldview_opens_and_a_torn_line_is_dropped() {
    let (_folder, home, path) = stored(&format!("{STORED_V1}{{\"claim\":{{\"id\":"));

    let (mut journal, map) = Journal::open(&path, false, "hash", &[]).unwrap();
    journal.append(&entry(map.last_id + 1, "clean", "xss", "/new")).unwrap();

    let view = read(&home, "shop").unwrap();
    assert_eq!(view.findings[0].claim.topic.as_deref(), Some("idor"));
    assert_eq!(view.rejected.unwrap()[0].rejected.as_ref().unwrap().rule, "no-evidence");
    assert_eq!(view.claims.last().unwrap().id, 3);
}

#[test]
fn a_newer_or_damaged_worldview_is_refused_untouched() {
    for (text, words) in [("{\"version\":2}\nnew", "newer"), ("{\"version\":1}\n?\n", "line 2")] {
        let (_folder, _, path) = stored(text);
        let error = Journal::open(&path, false, "hash", &[]).err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}
