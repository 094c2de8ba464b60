//! The log as a flat stream. It is what an export holds, and what verification reads.

use serde::{Deserialize, Serialize};

use super::liveness::{Liveness, LockFile};
use super::log::Log;
use super::records::{Checkpoint, EventRow, Pruning, SandboxRow};
use super::{AuditError, PublicKey, sandboxes};
use crate::StorageError;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// Only in a stream of the whole log: how many sandboxes it has ever held.
    HighestNumber(i64),
    /// Followed by its events as stored, each checkpoint after the event that it signs.
    Sandbox {
        record: SandboxRow,
        lock: Liveness,
    },
    Event(EventRow),
    Checkpoint(Checkpoint),
    Pruning(Pruning),
}

pub(super) type Visit<'a> = dyn FnMut(Entry) -> Result<(), AuditError> + 'a;

/// Visits the runs named `sandbox`, or the whole log. Safe while others write or prune.
pub(super) fn walk(
    log: &Log,
    key: &PublicKey,
    sandbox: Option<&str>,
    visit: &mut Visit,
) -> Result<(), AuditError> {
    let numbers = match sandbox {
        Some(name) => sandboxes::numbers_named(log, name)?,
        None => {
            visit(Entry::HighestNumber(highest_number(log)?))?;
            sandboxes::numbers(log)?
        }
    };
    for number in numbers {
        walk_sandbox(log, key, number, visit)?;
    }
    if sandbox.is_none() {
        // Last, so that they account for whatever was pruned during the walk.
        log.read(Pruning::all)?.into_iter().map(Entry::Pruning).try_for_each(visit)?;
    }
    Ok(())
}

pub(super) fn walk_sandbox(
    log: &Log,
    key: &PublicKey,
    number: i64,
    visit: &mut Visit,
) -> Result<(), AuditError> {
    let read_record = || log.read(|connection| SandboxRow::read(connection, number));
    let Some(record) = read_record()? else { return Ok(()) };
    // Before the snapshot: a lock file goes only after the chain's end is stored.
    let lock = LockFile::of(&log.home, &record).probe_signed(&record, key)?;
    log.snapshot(|| {
        let Some(record) = read_record()? else { return Ok(()) };
        visit(Entry::Sandbox { record, lock })?;
        walk_chain(log, number, visit)
    })
}

pub(super) fn highest_number(log: &Log) -> Result<i64, StorageError> {
    let sql = "SELECT max(0, ifnull(max(number), 0)) FROM (
        SELECT CAST(seq AS INTEGER) AS number FROM sqlite_sequence WHERE name = 'sandboxes'
        UNION ALL SELECT max(number) FROM sandboxes
        UNION ALL SELECT max(sandbox) FROM events
        UNION ALL SELECT max(sandbox) FROM checkpoints)";
    log.read(|connection| connection.query_row(sql, [], |row| row.get(0)))
}

fn walk_chain(log: &Log, number: i64, visit: &mut Visit) -> Result<(), AuditError> {
    let failed = StorageError::database(&log.path);
    let prepare = |sql: &str| log.connection.prepare_cached(sql).map_err(failed);
    let columns = EventRow::COLUMNS;
    let mut events =
        prepare(&format!("SELECT {columns} FROM events WHERE sandbox = ? ORDER BY position"))?;
    let mut checkpoints = prepare(
        "SELECT seq, kind, time, hash, signature FROM checkpoints WHERE sandbox = ? ORDER BY seq",
    )?;
    let mut checkpoints =
        checkpoints.query_map([number], Checkpoint::from_row).map_err(failed)?.peekable();
    let mut checkpoints_through = |seq: i64, visit: &mut Visit| {
        while let Some(due) =
            checkpoints.next_if(|next| !matches!(next, Ok(next) if next.seq > seq))
        {
            visit(Entry::Checkpoint(due.map_err(failed)?))?;
        }
        Ok::<(), AuditError>(())
    };
    checkpoints_through(0, visit)?;
    for event in events.query_map([number], EventRow::from_row).map_err(failed)? {
        let event = event.map_err(failed)?;
        let seq = event.seq;
        visit(Entry::Event(event))?;
        checkpoints_through(seq, visit)?;
    }
    checkpoints_through(i64::MAX, visit)
}
