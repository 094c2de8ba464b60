//! The `[audit]` table: what goes on record besides the gateway's decisions.

use serde::Serialize;

use crate::error::PolicyError;
use crate::reader::Key;
use crate::reader::Scalar::{Flag, Quantity};
use crate::reader::Shape::One;
use crate::units;

/// Room for a large build or package install.
const DEFAULT_MAX_EVENTS: u32 = 100_000;
/// The supervisor remembers each file that it has listed.
const HIGHEST_MAX_EVENTS: u32 = 1_000_000;
const DEFAULT_CAPTURE_LIMIT: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct AuditSettings {
    /// Programs started.
    pub processes: bool,
    /// Files changed.
    pub files: bool,
    /// Workspace and credential files read.
    pub reads: bool,
    /// For each sort of `process` and `file` event.
    pub max_events: u32,
    pub capture: bool,
    /// In bytes.
    pub capture_limit: u64,
    /// In bytes, for all of a sandbox's events. The log has a default of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<u64>,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            processes: true,
            files: true,
            reads: false,
            max_events: DEFAULT_MAX_EVENTS,
            capture: false,
            capture_limit: DEFAULT_CAPTURE_LIMIT,
            quota: None,
        }
    }
}

pub(crate) const AUDIT: &[Key] = &[
    Key {
        name: "processes",
        about: "Whether each program that starts is recorded. The default is true.",
        shape: One(Flag, |draft, value| put(&mut draft.audit.processes, value.text == "true")),
    },
    Key {
        name: "files",
        about: "Whether each file that is changed is recorded. The default is true.",
        shape: One(Flag, |draft, value| put(&mut draft.audit.files, value.text == "true")),
    },
    Key {
        name: "reads",
        about: "Whether reads of workspace and credential files are recorded. It slows every open.",
        shape: One(Flag, |draft, value| put(&mut draft.audit.reads, value.text == "true")),
    },
    Key {
        name: "max_events",
        about: "The most process or file events of each sort. The default is 100000.",
        shape: One(Quantity, |draft, value| {
            put(&mut draft.audit.max_events, value.parse(max_events)?)
        }),
    },
    Key {
        name: "capture",
        about: "Whether the sandbox's packets are written to a pcapng file in the state folder.",
        shape: One(Flag, |draft, value| put(&mut draft.audit.capture, value.text == "true")),
    },
    Key {
        name: "capture_limit",
        about: "The size at which the capture stops. The default is 256MiB.",
        shape: One(Quantity, |draft, value| {
            put(&mut draft.audit.capture_limit, value.parse(capture_limit)?)
        }),
    },
    Key {
        name: "quota",
        about: "What one sandbox may add to the log, past which its actions are refused. The default is 4GiB.",
        shape: One(Quantity, |draft, value| put(&mut draft.audit.quota, Some(value.parse(quota)?))),
    },
];

fn put<T>(slot: &mut T, value: T) -> Result<(), PolicyError> {
    *slot = value;
    Ok(())
}

fn max_events(text: &str) -> Result<u32, &'static str> {
    let count = text.trim().parse().ok().filter(|count| (1..=HIGHEST_MAX_EVENTS).contains(count));
    count.ok_or(
        "`max_events` is a whole number from 1 to 1000000; to record none, set `processes` or \
         `files` to false",
    )
}

fn quota(text: &str) -> Result<u64, &'static str> {
    units::memory(text)
        .map_err(|_| "`quota` is a size of at least 4MiB with a unit, as in 256MiB or 16GiB")
}

fn capture_limit(text: &str) -> Result<u64, &'static str> {
    units::memory(text)
        .map_err(|_| "`capture_limit` is a size of at least 4MiB with a unit, as in 256MiB or 2GiB")
}
