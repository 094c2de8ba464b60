//! AgentCanary's tasks. No checkout is recognised yet.

use std::path::Path;

use crate::Error;
use crate::task::Listed;

pub fn load(_path: &Path) -> Option<Result<Vec<Listed>, Error>> {
    None
}
