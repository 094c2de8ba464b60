//! Sandbox names.

use super::AuditError;
use crate::{StorageError, files};

/// One DNS label, so that the name can be the guest's host name.
pub(super) const MAX_NAME_BYTES: usize = 63;
/// Names the short chains that hold what the user did outside any sandbox. No sandbox can take it.
pub(super) const OPERATOR: &str = "@operator";

const TREES: [&str; 16] = [
    "alder", "ash", "aspen", "beech", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple",
    "oak", "pine", "rowan", "spruce", "yew",
];

pub(super) fn check(name: &str) -> Result<(), AuditError> {
    let valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    valid.then_some(()).ok_or_else(|| AuditError::InvalidName(name.to_owned()))
}

/// Such as `rowan-3fa2c1`.
pub(super) fn generate() -> Result<String, StorageError> {
    let [tree, digits @ ..] = files::random::<4>()?;
    Ok(format!("{}-{}", TREES[usize::from(tree) % TREES.len()], hex::encode(digits)))
}
