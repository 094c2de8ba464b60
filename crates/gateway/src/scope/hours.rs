//! The scope's approved hours, by the clock.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stockade_policy::Hours;

#[derive(Clone, Debug)]
pub struct ApprovedHours {
    hours: Hours,
    zone: TimeZone,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "scope.timezone: this machine knows no zone {0:?}; use an IANA name such as Europe/Berlin, \
     and check that tzdata is installed"
)]
pub struct UnknownZone(String);

impl ApprovedHours {
    pub fn new(hours: &Hours) -> Result<Self, UnknownZone> {
        let zone = match &hours.timezone {
            name if name.eq_ignore_ascii_case("UTC") => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| UnknownZone(name.clone()))?,
        };
        Ok(Self { hours: hours.clone(), zone })
    }

    pub fn is_open(&self) -> bool {
        self.contains(Timestamp::now())
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let [hour, minute, second] =
            [local.hour(), local.minute(), local.second()].map(|part| part as u32);
        let weekday = local.weekday().to_monday_zero_offset() as usize;
        self.hours.contains(weekday, hour * 3600 + minute * 60 + second)
    }
}

impl std::fmt::Display for ApprovedHours {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.hours.fmt(f)
    }
}
