//! Sees which programs a sandbox starts, and which files it changes and reads.
//!
//! seccomp holds each such call until the tracer has looked at it: in the supervisor for a
//! namespace sandbox, and in the agent for a VM. This is evidence, and enforces nothing. Paths are
//! read from the caller's memory, which another of its threads can change afterwards.

mod call;
mod caller;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod lookup;
mod shells;
mod tracer;

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::OWN_FOLDER;
pub(crate) use tracer::Tracer;

/// Of one program's arguments together.
pub(crate) const MAX_ARGUMENT_BYTES: usize = 32 << 10;

/// Compilers and shells write here all the time, and none of it outlives the sandbox.
const PASSING_FOLDERS: [&str; 5] = ["/proc", "/sys", "/dev", "/tmp", "/var/tmp"];
/// Every program reads here, and certificates would pass for credentials.
const SYSTEM_FOLDERS: [&str; 11] = [
    "/proc",
    "/sys",
    "/dev",
    "/usr",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    OWN_FOLDER,
];

#[derive(Clone)]
pub struct Tracing {
    pub scope: Scope,
    /// The call waits until this returns. What a VM reports may be anything.
    pub report: Arc<dyn Fn(Sighting) + Send + Sync>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scope {
    pub traced: Traced,
    /// Folders that count even where they lie in one that is passed over, as [`text`] gives them.
    pub kept: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traced {
    pub programs: bool,
    pub changes: bool,
    pub reads: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    Program(Program),
    File(FileUse),
    /// A call could not be read.
    Missed,
    /// A VM's reports have stopped early.
    Interrupted,
}

/// Process ids are the guest's own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub path: String,
    pub arguments: Vec<String>,
    pub has_more_arguments: bool,
    pub folder: Option<String>,
    pub pid: u32,
    pub parent: Option<u32>,
    /// The tracer may not look there, so the path is as the caller gave it, and the call may fail.
    pub is_unverified: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileUse {
    pub action: Action,
    pub path: String,
    /// What it was renamed from, or is a link to.
    pub other: Option<String>,
    pub pid: u32,
    pub is_unverified: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    Read,
    Create,
    Write,
    Delete,
    Rename,
    Mode,
}

impl Traced {
    pub fn is_any(self) -> bool {
        self != Self::default()
    }
}

impl Scope {
    fn covers(&self, action: Action, path: &Path) -> bool {
        let (is_traced, passed_over) = match action {
            Action::Read => (self.traced.reads, &SYSTEM_FOLDERS[..]),
            _ => (self.traced.changes, &PASSING_FOLDERS[..]),
        };
        let is_kept_in = |folder: &&str| {
            let mut kept = self.kept.iter().map(Path::new);
            kept.any(|kept| path.starts_with(kept) && kept.starts_with(folder))
        };
        is_traced
            && passed_over.iter().find(|folder| path.starts_with(folder)).is_none_or(is_kept_in)
    }
}

/// Bytes that are not UTF-8 become `\xNN`, so that two such names stay apart.
pub fn text(bytes: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_folder_counts_even_inside_one_that_is_passed_over() {
        let traced = Traced { programs: false, changes: true, reads: true };
        let scope = Scope { traced, kept: vec!["/tmp/work".into(), "/usr/src".into(), "/".into()] };
        for (action, path, expected) in [
            (Action::Write, "/tmp/work/a", true),
            (Action::Write, "/tmp/workshop/a", false),
            (Action::Write, "/proc/1/comm", false),
            (Action::Write, "/usr/bin/a", true),
            (Action::Read, "/usr/bin/a", false),
            (Action::Read, "/usr/src/a", true),
            (Action::Read, "/tmp/.env", true),
        ] {
            assert_eq!(scope.covers(action, path.as_ref()), expected, "{action:?} {path}");
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_spelled_out() {
        assert_eq!(text(OsStr::from_bytes(b"caf\xc3\xa9\xff.txt")), "café\\xff.txt");
    }
}
