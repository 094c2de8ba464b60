mod bodies;
mod code;
mod detectors;
mod files;
pub(crate) mod growth;
mod messages;
mod reports;
mod requests;
mod wire;

use std::ops::Range;

use crate::Target;

pub static TARGETS: [Target; 9] = [
    requests::TARGET,
    wire::TARGET,
    bodies::TARGET,
    messages::TARGET,
    detectors::TARGET,
    code::TARGET,
    files::TARGET,
    reports::TARGET,
    growth::TARGET,
];

/// Each is some whole characters of `text`, after the one before it.
#[track_caller]
fn assert_in_order(text: &str, ranges: impl IntoIterator<Item = Range<usize>>) {
    let mut done = 0;
    for range in ranges {
        assert!(done <= range.start && text.get(range.clone()).is_some(), "{range:?} after {done}");
        done = range.end;
    }
}
