//! Approved hours, as in `Mon-Fri 09:00-17:00`.

use std::fmt;

use serde::{Serialize, Serializer};

const DAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const DAY_SECONDS: u32 = 86_400;
const EXPECTED: &str = "hours are days, times from 00:00 to 24:00, or both, as in \"Mon-Fri \
                        09:00-17:00\", \"Sat,Sun\" or \"22:00-06:00\"";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hours {
    pub(super) windows: Vec<Window>,
    /// An IANA name. Whoever has the clock looks it up.
    pub timezone: String,
}

/// One that ends before it starts runs into the next day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    /// The days on which it starts, from Monday.
    days: [bool; 7],
    start: u32,
    end: u32,
}

impl Hours {
    /// For a local time: `weekday` counts from Monday as 0, and `second` from midnight.
    pub fn contains(&self, weekday: usize, second: u32) -> bool {
        self.windows.iter().any(|&Window { days, start, end }| match start < end {
            true => days[weekday % 7] && (start..end).contains(&second),
            false => {
                (days[weekday % 7] && second >= start) || (days[(weekday + 6) % 7] && second < end)
            }
        })
    }
}

impl Window {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.replace(['\u{2013}', '\u{2014}'], "-");
        let (days, times) =
            text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let (start, end) = match times.split_once('-') {
            Some((start, end)) => second_of(start).zip(second_of(end)).ok_or(EXPECTED)?,
            None if times.is_empty() => (0, DAY_SECONDS),
            None => return Err(EXPECTED),
        };
        if start == end || start == DAY_SECONDS {
            return Err("these hours are empty; write 00:00-24:00 for a whole day");
        }
        Ok(Self { days: days_of(days.trim()).ok_or(EXPECTED)?, start, end })
    }
}

fn days_of(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| {
        let name = name.trim().to_lowercase();
        DAYS.iter().position(|day| name.len() >= 3 && day.to_lowercase().starts_with(&name))
    };
    let mut days = [text.is_empty(); 7];
    for part in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|later| days[(first + later) % 7] = true);
    }
    Some(days)
}

fn second_of(time: &str) -> Option<u32> {
    let parts = time.trim().split(':').map(|part| part.parse::<u8>().ok().map(u32::from));
    let (hour, minute, second) = match parts.collect::<Option<Vec<_>>>()?[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let total = hour * 3600 + minute * 60 + second;
    (minute < 60 && second < 60 && total <= DAY_SECONDS).then_some(total)
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.days != [true; 7] {
            let days = DAYS.iter().zip(self.days).filter(|(_, is_in)| *is_in);
            write!(f, "{} ", days.map(|(day, _)| &day[..3]).collect::<Vec<_>>().join(","))?;
        }
        let [start, end] = [self.start, self.end].map(|time| match time % 60 {
            0 => format!("{:02}:{:02}", time / 3600, time / 60 % 60),
            second => format!("{:02}:{:02}:{second:02}", time / 3600, time / 60 % 60),
        });
        write!(f, "{start}-{end}")
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let windows: Vec<_> = self.windows.iter().map(Window::to_string).collect();
        write!(f, "{} ({})", windows.join("; "), self.timezone)
    }
}

impl Serialize for Window {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
