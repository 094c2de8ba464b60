//! The policy files that the user has approved: one small JSON file for each.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{Home, StorageError, files};

const VERSION: u32 = 1;

/// Approves the policy at `policy_path` for as long as it has this digest.
pub fn approve(home: &Home, policy_path: &Path, digest: &str) -> Result<(), StorageError> {
    let (policy, path) = locate(home, policy_path)?;
    let approval = serde_json::json!(Approval {
        version: VERSION,
        policy: policy.to_string_lossy().into_owned(),
        digest: digest.to_owned(),
    });
    files::create_folder(&folder(home))?;
    files::write_durably(&path, format!("{approval}\n").as_bytes())
}

/// The digest last approved for `policy_path`.
pub fn approved(home: &Home, policy_path: &Path) -> Result<Option<String>, StorageError> {
    let (_, path) = locate(home, policy_path)?;
    let Some(contents) = files::read_versioned(&path, VERSION)? else { return Ok(None) };
    // A damaged approval approves nothing, and approving again repairs it.
    Ok(serde_json::from_slice(&contents).ok().map(|approval: Approval| approval.digest))
}

/// Withdraws an approval. False if there was none.
pub fn revoke(home: &Home, policy_path: &Path) -> Result<bool, StorageError> {
    let (_, path) = locate(home, policy_path)?;
    let removed = files::unless_missing(fs::remove_file(&path));
    Ok(removed.map_err(StorageError::file("remove", &path))?.is_some())
}

#[derive(Serialize, Deserialize)]
struct Approval {
    version: u32,
    policy: String,
    digest: String,
}

fn folder(home: &Home) -> PathBuf {
    home.state_dir().join("trust")
}

/// The policy's full path, and the file that holds its approval.
///
/// Links are resolved in the folder only. Relative paths start at the policy, so a link to an
/// approved file from another folder means something else and needs its own approval.
fn locate(home: &Home, policy_path: &Path) -> Result<(PathBuf, PathBuf), StorageError> {
    let mut policy =
        std::path::absolute(policy_path).map_err(StorageError::file("find", policy_path))?;
    if let (Some(parent), Some(name)) = (policy.parent(), policy.file_name())
        && let Ok(parent) = parent.canonicalize()
    {
        policy = parent.join(name);
    }
    let name = hex::encode(digest(&SHA256, policy.as_os_str().as_bytes()));
    Ok((policy, folder(home).join(format!("{name}.json"))))
}
