//! What must hold of the reader of a server's lines. `fuzz/` calls this.

use super::lines::{Line, lines};

pub fn output(bytes: &[u8], limit: usize) {
    let expected = bytes.split(|byte| *byte == b'\n').filter_map(|line| match line {
        _ if line.len() > limit => Some(Line::TooLong),
        _ => (!line.trim_ascii().is_empty()).then(|| Line::Whole(line.into())),
    });
    assert_eq!(Vec::from_iter(lines(bytes, limit)), Vec::from_iter(expected));
}
