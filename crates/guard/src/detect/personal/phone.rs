//! Phone numbers: in international form, in a well-known national layout, or after a cue.

use std::ops::{Range, RangeInclusive};

use super::cue::Cue;
use super::groups::{Groups, ends_alone};
use crate::detect::text::{WordList, before, byte, run_end, starts_word};

/// E.164 allows no more.
const DIGITS: RangeInclusive<usize> = 7..=15;

pub fn international(groups: &Groups) -> Option<Range<usize>> {
    let (text, start) = (groups.text, groups.start);
    let start = match (before(text, start, 2), before(text, start, 1)) {
        (b'(', b'+') if groups.gap(0) == b')' => start - 2,
        (b'+', b'(') => start - 2,
        (_, b'+') => start - 1,
        _ => return None,
    };
    if !starts_word(text, start)
        || groups.gap(0) == b'/' && groups.gap(1) == b'/'
        || b")]".contains(&before(text, start, 1))
    {
        return None;
    }
    let prefix =
        groups.digits(groups.count).take(3).fold(0, |prefix, digit| prefix * 10 + u16::from(digit));
    let lengths = lengths_with_country_code(prefix)?;
    // The `(0)` of `+44 (0)20` is not dialled.
    let trunk = usize::from(groups.count > 1 && groups.group(1) == b"0");
    let is_decimal = groups.count == 2 && groups.gap(0) == b'.' && groups.lengths()[1] > 10;
    (1..=groups.count)
        .rev()
        .filter(|&count| {
            lengths.contains(&(groups.total(count) - trunk.min(count - 1))) && !is_decimal
        })
        .find_map(|count| Some(start..end(groups, count)?))
        .filter(|_| groups.count != 2 || groups.gap(0) != b'.' || groups.cue() == Cue::Phone)
}

/// How many digits a number has in all, by its first three.
fn lengths_with_country_code(prefix: u16) -> Option<RangeInclusive<usize>> {
    Some(match prefix {
        0..=99
        | 210
        | 214
        | 215
        | 217
        | 219
        | 280..=289
        | 800..=809
        | 830..=839
        | 890..=899
        | 999 => return None,
        100..=199 | 700..=799 | 310..=319 | 330..=349 | 410..=419 | 480..=489 | 610..=619 => {
            11..=11
        }
        440..=449 => 11..=12,
        450..=459 | 470..=479 | 650..=659 => 10..=10,
        900..=919 => 12..=12,
        390..=399 | 430..=439 | 490..=499 => 9..=15,
        _ => 10..=13,
    })
}

pub fn national(groups: &Groups) -> Option<Range<usize>> {
    if !groups.starts_alone() {
        return None;
    }
    let in_brackets = before(groups.text, groups.start, 1) == b'(' && groups.gap(0) == b')';
    let count = match north_american(groups, in_brackets) {
        Some(count) => count,
        None => {
            // The whole row of groups, or else its first word.
            let first_word =
                (0..groups.count).position(|index| b" \0".contains(&groups.gap(index)));
            let counts = [Some(groups.count), first_word.map(|index| index + 1)];
            counts.into_iter().flatten().find(|&count| {
                DIGITS.contains(&groups.total(count))
                    && !is_other_number(groups, count)
                    && is_dialled(groups, count, in_brackets)
            })?
        }
    };
    let end = end(groups, count)?;
    (!matches!(groups.cue(), Cue::Other | Cue::Id | Cue::Version) || in_brackets)
        .then_some(groups.start - usize::from(in_brackets)..end)
}

/// `(212) 555-0100` and `1-800-555-0100`.
fn north_american(groups: &Groups, in_brackets: bool) -> Option<usize> {
    let area = match groups.lengths() {
        [1 | 3, 3, 3, 4, ..] if matches!(groups.group(0), b"1" | b"001") => 1,
        [3, 3, 4, ..] => 0,
        _ => return None,
    };
    let (first, second) = (groups.gap(area), groups.gap(area + 1));
    let is_written_so = match second {
        b'-' => true,
        b'.' => first != b' ',
        _ => {
            in_brackets
                || first == b')'
                || (first == b' ' && groups.count == area + 3 && !groups.follows_number())
        }
    };
    (is_written_so && (groups.group(area)[0] >= b'2' || second != b' ')).then_some(area + 3)
}

fn is_dialled(groups: &Groups, count: usize, in_brackets: bool) -> bool {
    let (total, lengths, first) =
        (groups.total(count), &groups.lengths()[..count], groups.group(0));
    let has_trunk_prefix = match first {
        [b'0', b'0', b'1'..=b'9', ..] => total >= 12 && count > 2,
        [b'0', b'1'..=b'9', ..] => (9..=12).contains(&total) && first.len() <= 6,
        _ => false,
    };
    let is_grouped = count > 1
        && (groups.count == count || count > 2)
        && !groups.follows_number()
        && lengths[1..].iter().all(|&length| length >= 2);
    let has_layout = is_grouped
        && match lengths {
            // France. Six pairs or more are a dump of bytes.
            [2, 2, 2, 2, 2] => {
                has_trunk_prefix
                    && (1..5).filter(|&index| groups.group(index)[0] == b'0').count() < 3
                    && groups.are_joined_by(count, b" .-")
            }
            [2, 2, 2, ..] | [4, 4, 4] => false,
            _ if has_trunk_prefix => {
                count == 5 && lengths[0] > 2 || groups.gap(0) != b'.' && count <= 4
            }
            // Spain
            [3, 2, 2, 2] => first[0] >= b'6' && groups.are_joined_by(count, b" "),
            // Brazil, and others that bracket an area code
            [2 | 3, 3..=5, 4] => {
                in_brackets || (first.len() == 2 && [groups.gap(0), groups.gap(1)] == *b" -")
            }
            _ => false,
        };
    let is_constant = count == 1 && groups.text[..groups.start].ends_with(b" = ");
    has_layout || (!is_constant && groups.cue() == Cue::Phone) || is_labelled_after(groups, count)
}

/// A date, a decimal fraction or a time.
fn is_other_number(groups: &Groups, count: usize) -> bool {
    let is_year = |index| matches!(groups.group(index), [b'1', b'9', _, _] | [b'2', b'0', _, _]);
    match &groups.lengths()[..count] {
        [4, 1 | 2, 1 | 2, ..] => is_year(0),
        [1 | 2, 1 | 2, 4, ..] => is_year(2),
        [1, 1 | 2, 1 | 2, ..] if groups.gap(0) == b'.' => true,
        [4, 4] if is_year(0) && is_year(1) => true,
        [_, _] => groups.gap(0) == b'.' && groups.lengths() != [3, 4],
        _ => false,
    }
}

/// As in a signature: `612 345 678 (mobile)`.
fn is_labelled_after(groups: &Groups, count: usize) -> bool {
    static LABELS: WordList = WordList::new("office fax mobile cell phone");
    let text = groups.text;
    let start = run_end(text, groups.range(count).end, 2, |byte| b" (".contains(&byte));
    let end = run_end(text, start, 8, |byte| byte.is_ascii_alphabetic());
    end > start && !b" :=".contains(&byte(text, end)) && LABELS.has(&text[start..end])
}

/// Takes in an extension. None if the number runs on into something else.
fn end(groups: &Groups, count: usize) -> Option<usize> {
    let (text, end) = (groups.text, groups.range(count).end);
    let marks = ["x", " x", " ext. ", " ext.", " ext "].iter();
    let extension =
        marks.filter(|mark| text[end..].starts_with(mark.as_bytes())).find_map(|mark| {
            let digits = run_end(text, end + mark.len(), 6, |byte| byte.is_ascii_digit());
            (digits > end + mark.len()).then_some(digits)
        });
    Some(extension.unwrap_or(end)).filter(|&end| ends_alone(text, end))
}

/// For a value in a column or a field that is named for it.
pub fn could_be_phone(value: &[u8]) -> bool {
    let number = value.split(|&byte| byte == b'x').next().unwrap_or_default();
    DIGITS.contains(&number.iter().filter(|byte| byte.is_ascii_digit()).count())
        && value.iter().all(|byte| byte.is_ascii_digit() || b" +-./()x".contains(byte))
}
