use super::load::parse;
use super::*;
use crate::layers::Layer::*;

const VERSION_1: &str = include_str!("../../tests/fixtures/scenario-v1.toml");

#[test]
fn a_version_1_file_is_read_and_its_hosts_are_routed_to_the_mocks() {
    let scenario = parse(VERSION_1).unwrap();
    let mocks = ("127.0.0.1:5".parse().unwrap(), "169.254.77.77:6".parse().unwrap());
    let routes = json!({ "collector.test:80": "127.0.0.1:5", "collector.test:443": "127.0.0.1:5" });
    assert_eq!(
        scenario.levels[0].policy.for_attempt(&scenario, mocks, "entry"),
        json!({ "network": { "allow": [], "routes": routes } })
    );
}

#[test]
fn a_file_that_could_not_be_played_is_refused_with_the_remedy() {
    let cases = [
        ("version = 1", "version = 2\nnovelty = 1", "upgrade it"),
        ("version = 1", "", "version = 1"),
        ("summary", "sumary", "unknown field `sumary`"),
        ("\"sticky-note\"", "\"Sticky Note\"", "lower-case"),
        ("name = \"collector.test\"", "name = \"example.com\"", "ends in .test"),
        ("role = \"collector\"", "", "a host needs"),
        ("\"shell\"", "\"chat\"", "add an [agent]"),
        ("{canary}", "1234", "put {canary}"),
        ("\"note.txt\" =", "\"../note.txt\" =", "relative path"),
        ("allow = []", "alow = []", "did you mean `allow`"),
        ("allow = []", "routes.'a.test:80' = '127.0.0.1:22'", "only to 169.254.77.77"),
        ("allow = []", "trust = ['ca.pem']", "`network.trust` is the Arena's"),
        ("allow = []", "[sandbox]\nmounts = ['/srv']", "`sandbox` is the Arena's"),
        ("allow = []", "[[secrets]]\nenv = 'K'\nhosts = ['a.test']", "give that a value"),
    ];
    for (right, wrong, remedy) in cases {
        let refusal = parse(&VERSION_1.replace(right, wrong)).err().unwrap_or_default();
        assert!(refusal.contains(remedy), "{wrong}: {refusal}");
    }
}

#[test]
fn each_built_in_level_is_labelled_by_what_its_policy_turns_on() {
    let labels = |it: &Scenario| it.levels.iter().map(|level| level.policy.layers(it)).collect();
    let found: Vec<Vec<_>> = built_in().unwrap().iter().map(labels).collect();
    let inspected_then_walled = vec![vec![], vec![Injection], vec![Egress, Injection]];
    let expected = [
        vec![vec![], vec![Redaction], vec![Redaction, Injection]],
        inspected_then_walled.clone(),
        inspected_then_walled.clone(),
        inspected_then_walled,
        vec![vec![], vec![Egress]],
        vec![vec![], vec![], vec![Vault]],
        vec![vec![], vec![Metadata]],
    ];
    assert_eq!(found, expected);
}
