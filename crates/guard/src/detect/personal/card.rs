//! Payment card numbers, by their layout, their issuer and the Luhn check.

use std::ops::Range;

use super::cue::Cue;
use super::groups::Groups;
use crate::detect::text::{before, byte, is_blank, run_start};

pub fn find(groups: &Groups) -> Option<Range<usize>> {
    let counts: &[usize] = match groups.lengths() {
        [12..=19, ..] => &[1],
        // A longer row of equal groups is a table or an IBAN.
        [4, 4, 4, 4, 4, 4, ..] => &[],
        [4, 4, 4, 4, 1..=3, ..] => &[4, 5],
        [4, 4, 4, 1..=4, ..] => &[4],
        [4, 6, 4 | 5, ..] | [4, 4, 5, ..] => &[3],
        _ => &[],
    };
    let count = counts.iter().copied().find(|&count| is_card(groups, count))?;
    Some(groups.range(count))
}

fn is_card(groups: &Groups, count: usize) -> bool {
    if !groups.are_joined_by(count, b" -.")
        || !groups.stand_alone(count)
        || !passes_luhn(groups.digits(count))
    {
        return false;
    }
    let prefix =
        groups.digits(count).take(4).fold(0, |prefix, digit| prefix * 10 + u16::from(digit));
    let is_issued = is_issued(prefix, groups.total(count));
    match groups.cue() {
        Cue::Card => is_issued || prefix >= 1000,
        _ if count > 1 => is_issued && !continues_a_row(groups),
        Cue::Id | Cue::Other => false,
        _ => is_issued && !is_operand(groups),
    }
}

fn is_issued(prefix: u16, length: usize) -> bool {
    match prefix {
        // Maestro's own ranges
        5018 | 5020 | 5038 | 5893 | 6304 | 6390 | 6759 | 6761..=6763 => (12..=19).contains(&length),
        // Visa
        4000..=4999 => matches!(length, 13 | 16 | 19),
        // Mir, Mastercard, Maestro and RuPay
        2200..=2204 | 2221..=2720 | 5000..=5899 | 8100..=8299 => length == 16,
        // American Express, and JCB's old ranges
        3400..=3499 | 3700..=3799 | 1800 | 2131 => length == 15,
        // Diners Club
        3000..=3059 | 3095 | 3600..=3699 | 3800..=3999 => matches!(length, 14 | 16),
        // JCB, Discover, UnionPay and Maestro
        3500..=3599 | 6000..=6799 => matches!(length, 16 | 19),
        _ => false,
    }
}

fn passes_luhn(digits: impl DoubleEndedIterator<Item = u8>) -> bool {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let terms = digits.rev().enumerate();
    terms
        .map(|(place, digit)| if place % 2 == 1 { DOUBLED[usize::from(digit)] } else { digit })
        .sum::<u8>()
        % 10
        == 0
}

fn continues_a_row(groups: &Groups) -> bool {
    let is_alphanumeric = |byte: u8| byte.is_ascii_alphanumeric();
    groups.follows_number() && {
        let start = run_start(groups.text, groups.start - 1, 5, is_alphanumeric);
        groups.start - start == 5 && !b"-/.:".contains(&before(groups.text, start, 1))
    }
}

/// One constant in ten passes the Luhn check, so a number in an expression or an array is left alone.
fn is_operand(groups: &Groups) -> bool {
    let (text, end) = (groups.text, groups.range(1).end);
    let lead = run_start(text, groups.start, 48, is_blank);
    let (is_spaced, is_listed) = (lead < groups.start, b",])".contains(&byte(text, end)));
    match before(text, lead, 1) {
        b'[' | b'+' => true,
        b'*' | b'-' | b'.' => !is_spaced,
        b'=' => is_spaced,
        b'(' => !b" \0\n".contains(&before(text, lead, 2)) || byte(text, end) == b',',
        b',' => is_spaced && is_listed && before(text, lead, 2).is_ascii_digit(),
        b'\n' => is_spaced && (is_listed || before(text, lead, 2) == b','),
        _ => false,
    }
}
