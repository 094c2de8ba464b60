//! Rates, as in `20/s`.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::text::narrow;
use crate::units;

/// The time of each request in the period is remembered.
const MAX_COUNT: u32 = 100_000;

/// At most `count` in any stretch of `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

/// A rate, and what it limits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub name: String,
    pub rate: Rate,
    /// All of an engagement's agents count against it together.
    pub is_shared: bool,
}

impl Rate {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str =
            "a rate is a whole number from 1 to 100000 for a time, as in 20/s, 5/m or 1/10s";
        let text = text.chars().map(narrow).collect::<String>().to_lowercase();
        let (count, period) = text.split_once('/').or(text.split_once(" per ")).ok_or(EXPECTED)?;
        let count = count.trim().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
        let period = period.trim();
        let one = if period.starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
        let has_unit = period.ends_with(|last: char| last.is_ascii_alphabetic());
        let period = units::duration(&format!("{one}{period}")).ok().filter(|_| has_unit);
        count.zip(period).map(|(count, period)| Self { count, period }).ok_or(EXPECTED)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.as_millis() {
            1000 => write!(f, "{}/s", self.count),
            60_000 => write!(f, "{}/m", self.count),
            3_600_000 => write!(f, "{}/h", self.count),
            _ => write!(f, "{}/{}s", self.count, self.period.as_secs_f64()),
        }
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
