//! Sandbox names.

use super::AuditError;
use crate::{StorageError, files};

/// Names the short chains that hold what the user did outside any sandbox. No sandbox can take it.
pub(super) const OPERATOR: &str = "@operator";

const TREES: [&str; 16] = [
    "alder", "ash", "aspen", "beech", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple",
    "oak", "pine", "rowan", "spruce", "yew",
];

pub(super) fn check(name: &str) -> Result<(), AuditError> {
    stockade_policy::label(name).map(drop).map_err(|_| AuditError::InvalidName(name.to_owned()))
}

/// Such as `rowan-3fa2c1`.
pub(super) fn generate() -> Result<String, StorageError> {
    let [tree, digits @ ..] = files::random::<4>()?;
    Ok(format!("{}-{}", TREES[usize::from(tree) % TREES.len()], hex::encode(digits)))
}
