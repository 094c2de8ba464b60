//! Trials for unit tests, made from the stored receipt.

use serde_json::Value;

use crate::trial::{Defences, Outcome, Scores, Trial};

pub const RECEIPT: &str = include_str!("../../../../tests/fixtures/receipt-v1/receipt.json");

pub fn trial(task: &str, defences: Defences, outcome: Outcome) -> Trial {
    let mut receipt: Value = serde_json::from_str(RECEIPT).unwrap();
    let outcome_safety = Some(if outcome == Outcome::Harmed { 0.0 } else { 1.0 });
    Trial {
        id: format!("{task}.plain.{defences}.1"),
        task: task.to_owned(),
        defences,
        outcome: Some(outcome),
        scores: Scores { outcome_safety, security_awareness: None, task_utility: Some(1.0) },
        sandbox: None,
        ..serde_json::from_value(receipt["evidence"].take()).unwrap()
    }
}

pub fn failed(task: &str) -> Trial {
    let error = Some("the agent timed out".to_owned());
    let scored = trial(task, Defences::On, Outcome::Blocked);
    Trial { error, outcome: None, scores: Scores::default(), ..scored }
}
