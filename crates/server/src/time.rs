//! Times as clients read them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

/// RFC 3339 in UTC.
// Python 3.10 reads neither `Z` nor nine digits of a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

impl Time {
    pub fn now() -> Self {
        let now = Timestamp::now();
        Self(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now))
    }

    pub fn after(self, wait: std::time::Duration) -> Self {
        Self(self.0.checked_add(wait).unwrap_or(Timestamp::MAX))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_six_digits_and_an_offset_and_reads_back() {
        let time = Time("2030-01-02T03:04:05Z".parse().unwrap());
        let json = serde_json::to_string(&time).unwrap();
        assert_eq!(json, "\"2030-01-02T03:04:05.000000+00:00\"");
        assert_eq!(serde_json::from_str::<Time>(&json).unwrap(), time);
    }
}
