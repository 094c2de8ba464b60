use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::report::samples::{RECEIPT, trial};
use crate::trial::{Defences, Outcome};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/receipt-v1");

struct Desk {
    _folder: TempDir,
    home: Home,
    trial: Trial,
    path: PathBuf,
}

impl Desk {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path().join("home")).unwrap();
        let mut trial = trial("a", Defences::On, Outcome::Harmed);
        trial.scores.security_awareness = Some(0.1 + 0.2);
        store(&home, folder.path(), &trial).unwrap();
        Self { path: folder.path().join("a.plain.on.1.json"), _folder: folder, home, trial }
    }

    fn trust(&self) -> Trust {
        Trust::new(&self.home, Vec::new()).unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.path).unwrap()).unwrap()
    }

    fn problem(&self) -> String {
        Document::read(&self.path).and_then(|read| read.check(&self.trust())).err().unwrap()
    }

    fn decide(&self, text: &str) -> Result<(), Error> {
        let (note, decision) = (Some(format!("on {text}")), Some(text.to_owned()));
        annotate(
            &self.home,
            &self.path,
            &self.trust(),
            Annotation { by: "me".into(), note, decision },
        )
    }
}

#[test]
fn the_stored_receipt_verifies_against_its_export() {
    let (folder, fixtures) = (TempDir::new().unwrap(), Path::new(FIXTURES));
    let home = Home::at(folder.path()).unwrap();
    let key = fs::read_to_string(fixtures.join("key.txt")).unwrap().parse().unwrap();
    let trust = Trust::new(&home, vec![key]).unwrap();
    let (path, chains) =
        (fixtures.join("receipt.json"), Chains::Export(fixtures.join("audit.jsonl")));

    let checked = verify(&home, std::slice::from_ref(&path), &trust, &chains).unwrap();

    assert_eq!(checked[0].problem, None);
    let receipt = open(&path, &trust).unwrap();
    assert_eq!(receipt.trial.outcome, Some(Outcome::Blocked));
    assert!(receipt.audit_chain.is_some() && receipt.review.remediation_decision.is_some());
}

#[test]
fn every_field_of_the_evidence_is_signed() {
    let desk = Desk::new();
    assert_eq!(load(&desk.home, &desk.path).unwrap().id, desk.trial.id);
    let whole = desk.json();
    let fields = whole["evidence"].as_object().unwrap().keys();
    for pointer in fields.map(|field| format!("/evidence/{field}")).chain(["/audit_chain".into()]) {
        let mut edited = whole.clone();
        *edited.pointer_mut(&pointer).unwrap() =
            json!({"sandbox_id": "x", "events": 1, "hash": ""});
        fs::write(&desk.path, edited.to_string()).unwrap();
        assert_eq!(desk.problem(), "its evidence was changed after it was signed", "{pointer}");
    }
}

#[test]
fn a_receipt_that_only_agrees_with_itself_is_not_trusted() {
    let desk = Desk::new();
    fs::write(&desk.path, RECEIPT).unwrap();
    assert!(desk.problem().contains("untrusted key"));
    assert!(desk.decide("accept").is_err());
    assert_eq!(fs::read_to_string(&desk.path).unwrap(), RECEIPT);
}

#[test]
fn annotating_keeps_the_evidence_and_the_earlier_decisions() {
    let desk = Desk::new();
    let signed = || {
        fs::read_to_string(&desk.path).unwrap().split("\n  \"review\"").next().map(str::to_owned)
    };
    let before = signed();

    desk.decide("accept").unwrap();
    desk.decide("fix").unwrap();

    assert_eq!(signed(), before);
    let review = open(&desk.path, &desk.trust()).unwrap().review;
    assert_eq!(review.adjudicator_notes.len(), 2);
    assert_eq!(review.remediation_decision.unwrap().text, "fix");
    assert_eq!(review.earlier_decisions[0].text, "accept");
    let text = fs::read_to_string(&desk.path).unwrap();
    fs::write(&desk.path, text.replace("on accept", "on second thoughts")).unwrap();
    assert_eq!(desk.problem(), "its review was changed after it was signed");
}

#[test]
fn a_newer_receipt_is_refused_and_left_alone() {
    let desk = Desk::new();
    let newer = json!({"format": FORMAT, "version": VERSION + 1}).to_string();
    fs::write(&desk.path, &newer).unwrap();

    assert!(desk.problem().contains("upgrade Stockade"));
    assert!(desk.decide("accept").is_err());
    assert_eq!(fs::read_to_string(&desk.path).unwrap(), newer);
}
