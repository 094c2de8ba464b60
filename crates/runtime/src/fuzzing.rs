//! Opens the reader of a command's lines of output to `fuzz/`.

use std::cell::RefCell;
use std::fs::File;
use std::sync::atomic::AtomicBool;

/// The file stands in for a pipe.
pub fn shown_lines(output: File) -> Vec<String> {
    let lines = RefCell::new(Vec::new());
    let show = |line: &str| lines.borrow_mut().push(line.to_owned());
    crate::output_lines::relay(output.into(), &AtomicBool::new(false), &show);
    lines.into_inner()
}
