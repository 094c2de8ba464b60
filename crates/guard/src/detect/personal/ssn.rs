//! US social security numbers.

use std::ops::Range;

use super::cue::Cue;
use super::groups::Groups;

pub fn find(groups: &Groups) -> Option<Range<usize>> {
    let count = match groups.lengths() {
        [3, 2, 4, ..] if groups.are_joined_by(3, b"- .") => 3,
        [9, ..] => 1,
        _ => return None,
    };
    let number = groups.digits(count).fold(0, |number, digit| number * 10 + u32::from(digit));
    let (area, group, serial) = (number / 1_000_000, number / 10_000 % 100, number % 10_000);
    let is_issued = !matches!(area, 0 | 666 | 900..) && group != 0 && serial != 0;
    let is_ssn = groups.stand_alone(count)
        && match (groups.cue(), count, groups.gap(0)) {
            (Cue::Ssn, ..) => area != 0,
            (Cue::Other | Cue::Version, ..) => false,
            (_, 3, b'-') => is_issued,
            (_, 3, b' ') => is_issued && groups.count == 3 && !groups.follows_number(),
            _ => false,
        };
    is_ssn.then(|| groups.range(count))
}

/// For a value in a column or a field that is named for it.
pub fn could_be_ssn(value: &[u8]) -> bool {
    value.iter().filter(|byte| byte.is_ascii_digit()).count() == 9
        && value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b' '))
        && !value.starts_with(b"000")
}
