//! Every value that must not reach the guest or the log, ready to be searched for.

use std::sync::Arc;

use stockade_guard::Scrubber;
use stockade_store::SecretValue;

pub struct Known {
    pub scrubber: Arc<Scrubber>,
    /// Host and header names are put in lower case before we see them.
    lower_case: Scrubber,
}

impl Known {
    pub fn new<'a>(values: impl Iterator<Item = &'a SecretValue>) -> Self {
        let values: Vec<&[u8]> = values.map(SecretValue::expose).collect();
        let has_capitals = values.iter().filter(|value| value.iter().any(u8::is_ascii_uppercase));
        let lowered: Vec<SecretValue> =
            has_capitals.map(|value| SecretValue::new(value.to_ascii_lowercase())).collect();
        let lowered: Vec<&[u8]> = lowered.iter().map(SecretValue::expose).collect();
        Self { scrubber: Arc::new(Scrubber::new(&values)), lower_case: Scrubber::new(&lowered) }
    }

    pub fn is_in_name(&self, name: &str) -> bool {
        self.both().any(|scrubber| scrubber.scrub(name.as_bytes()).is_some())
    }

    pub fn scrub_text(&self, text: &mut String) {
        for scrubber in self.both() {
            if let Some(masked) = scrubber.scrub(text.as_bytes()) {
                *text = String::from_utf8_lossy(&masked).into_owned();
            }
        }
    }

    fn both(&self) -> impl Iterator<Item = &Scrubber> {
        [&*self.scrubber, &self.lower_case].into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_after_its_case_was_lost() {
        let known = Known::new([SecretValue::new("Canary-Value-1")].iter());
        let mut text = String::from("canary-value-1.a.test Canary-Value-1");
        known.scrub_text(&mut text);
        assert_eq!(text, "**************.a.test **************");
        assert!(known.is_in_name("x-canary-value-1") && !known.is_in_name("x-canary"));
    }
}
