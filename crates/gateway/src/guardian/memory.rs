//! The model's verdicts. It is asked about an action once, so retrying cannot wear it down.

use std::collections::HashMap;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tokio::sync::OnceCell;

/// About 20 MiB when all are denials with a reason.
const MAX_VERDICTS: usize = 65_536;

/// The reason to deny, if any. Empty until the model has answered.
pub type Verdict = Arc<OnceCell<Option<String>>>;

#[derive(Default)]
pub struct Memory(HashMap<Vec<u8>, Verdict>);

impl Memory {
    /// `None` once it is full of denials, none of which is ever forgotten.
    pub fn verdict_on(&mut self, question: &str) -> Option<Verdict> {
        let key = digest(&SHA256, question.as_bytes()).as_ref().to_vec();
        if self.0.len() >= MAX_VERDICTS && !self.0.contains_key(&key) {
            let is_denial = |verdict: &Verdict| verdict.get().is_some_and(Option::is_some);
            self.0.retain(|_, verdict| is_denial(verdict) || Arc::strong_count(verdict) > 1);
            if self.0.len() >= MAX_VERDICTS {
                return None;
            }
        }
        Some(self.0.entry(key).or_default().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_other_actions_does_not_push_out_a_denial() {
        let mut memory = Memory::default();
        memory.verdict_on("drop it").unwrap().set(Some("no".into())).unwrap();
        for other in 0..=MAX_VERDICTS {
            memory.verdict_on(&other.to_string()).unwrap().set(None).unwrap();
        }
        assert!(memory.0.len() < MAX_VERDICTS);
        assert_eq!(memory.verdict_on("drop it").unwrap().get(), Some(&Some("no".into())));
    }
}
