//! Removes old sandboxes from the log, leaving a signed trace.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode};
use serde::Serialize;

use super::log::Log;
use super::number_set::NumberSet;
use super::records::{Pruning, SandboxRow};
use super::signing::Signer;
use super::verify::Verifier;
use super::{AuditError, Event, Finding, Kind, PublicKey, Verdict};
use super::{entries, record_operator_action, reserve, sandboxes};
use crate::{Home, StorageError, database};

// Running sandboxes wait while a prune writes, so it works in steps of a few milliseconds.
const SANDBOXES_PER_STEP: usize = 200;
const EVENTS_PER_STEP: i64 = 2000;
const FREE_PAGES_PER_STEP: i64 = 256;
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Pruned {
    /// How many were removed.
    pub sandboxes: usize,
    /// Old sandboxes that fail verification. They are kept as evidence unless `include_damaged`.
    pub damaged: Vec<Finding>,
    /// Their packet captures that could not be removed.
    pub kept_captures: Vec<PathBuf>,
}

/// Removes each sandbox that ended before `before`, whole, with its packet capture.
///
/// With `include_damaged`, it also removes those that fail verification, and accounts for any
/// that were removed by other means and are older than one that it removes.
pub fn prune(home: &Home, before: Timestamp, include_damaged: bool) -> Result<Pruned, AuditError> {
    // Running sandboxes would take the reserve, so it is given up only for work, and at the last moment.
    let choose = || Choice::make(home, before, include_damaged);
    let choice = choose().or_else(|error| {
        if !may_need_room(&error) {
            return Err(error);
        }
        reserve::release(home);
        choose()
    });
    let Some(Choice { log, signer, chosen, damaged, mut captures }) = choice? else {
        return Ok(Pruned::default());
    };
    let key = signer.public_key();
    if chosen.is_empty() && !was_interrupted(&log, &key)? {
        // An earlier prune's last steps may still be in the write-ahead log.
        log.close();
        return Ok(Pruned { damaged, ..Pruned::default() });
    }
    reserve::release(home);
    // On a full disk the write-ahead log cannot grow, but once it is moved out it is used again.
    let _ = log.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");

    log.read(|connection| connection.execute_batch("PRAGMA secure_delete = ON"))?;
    if let Some(&newest) = chosen.last() {
        let event = Event::new(Kind::Audit, Verdict::Allow, "audit.prune")
            .detail("before", before.to_string())
            .detail("sandboxes", chosen.len())
            .detail("damaged", include_damaged.then_some(damaged.len()));
        record_operator_action(home, event)?;
        // First, since after an interruption nothing else would lead to them.
        captures.retain(|path| fs::remove_file(path).is_err() && path.exists());
        for step in chosen.chunks(SANDBOXES_PER_STEP) {
            in_one_step(&log, |connection| remove_records(connection, &signer, step))?;
        }
        if include_damaged {
            account_for_missing(&log, &signer, newest)?;
        }
    }
    // With their record gone, events are out of sight. This also finishes an interrupted prune.
    for range in pruned_numbers(&log, &key)?.ranges() {
        remove_all_events(&log, range)?;
    }
    while in_one_step(&log, release_free_pages)? {}
    log.close();
    Ok(Pruned { sandboxes: chosen.len(), damaged, kept_captures: captures })
}

/// What a prune will remove. Making it only reads.
struct Choice {
    log: Log,
    signer: Signer,
    chosen: Vec<i64>,
    damaged: Vec<Finding>,
    captures: Vec<PathBuf>,
}

impl Choice {
    fn make(
        home: &Home,
        before: Timestamp,
        include_damaged: bool,
    ) -> Result<Option<Self>, AuditError> {
        let Some(log) = Log::open(home)? else { return Ok(None) };
        let Some(signer) = log.signer()? else { return Ok(None) };
        let (mut chosen, mut damaged, mut captures) = (Vec::new(), Vec::new(), Vec::new());
        for number in sandboxes::numbers(&log)? {
            let Some(record) = sandboxes::describe(&log, number)? else { continue };
            if record.ended.is_some_and(|ended| ended < before) {
                let finding = check(&log, signer.public_key(), number)?;
                if finding.is_none() || include_damaged {
                    chosen.push(number);
                    // A damaged record may hold any name.
                    let is_plain = !record.name.contains('/') && !record.id.contains('/');
                    captures.extend(is_plain.then(|| home.capture_file(&record.name, &record.id)));
                }
                damaged.extend(finding);
            }
        }
        Ok(Some(Self { log, signer, chosen, damaged, captures }))
    }
}

/// Whether an earlier prune left events to remove, or space to give back.
fn was_interrupted(log: &Log, key: &PublicKey) -> Result<bool, AuditError> {
    let pruned = pruned_numbers(log, key)?;
    Ok(log.read(|connection| {
        let mut events =
            connection.prepare("SELECT 1 FROM events WHERE sandbox BETWEEN ? AND ?")?;
        for range in pruned.ranges() {
            if events.exists(range)? {
                return Ok(true);
            }
        }
        connection.pragma_query_value(None, "freelist_count", |row| row.get(0))
    })?)
}

fn check(log: &Log, key: PublicKey, number: i64) -> Result<Option<Finding>, AuditError> {
    let mut verifier = Verifier::new(key);
    entries::walk_sandbox(log, &key, number, &mut |entry| {
        verifier.feed(entry);
        Ok(())
    })?;
    Ok(verifier.finish().findings.pop())
}

fn in_one_step<T>(
    log: &Log,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, AuditError> {
    thread::sleep(PAUSE_BETWEEN_STEPS);
    log.write(|| Ok(log.read(work)?))
}

fn remove_records(
    connection: &Connection,
    signer: &Signer,
    numbers: &[i64],
) -> rusqlite::Result<()> {
    let mut removed = NumberSet::default();
    for &number in numbers {
        // Another prune may have come first.
        if SandboxRow::read(connection, number)?.is_some() {
            connection.execute("DELETE FROM sandboxes WHERE number = ?", [number])?;
            connection.execute("DELETE FROM checkpoints WHERE sandbox = ?", [number])?;
            removed.add(number, number);
        }
    }
    Pruning::sign(signer, &removed, database::now()).insert(connection)
}

fn account_for_missing(log: &Log, signer: &Signer, highest: i64) -> Result<(), AuditError> {
    log.write(|| {
        let mut known = pruned_numbers(log, &signer.public_key())?;
        sandboxes::numbers(log)?.into_iter().for_each(|number| known.add(number, number));
        let mut missing = NumberSet::default();
        known.gaps(highest).into_iter().for_each(|(first, last)| missing.add(first, last));
        Ok(log.read(|connection| {
            Pruning::sign(signer, &missing, database::now()).insert(connection)
        })?)
    })
}

fn pruned_numbers(log: &Log, key: &PublicKey) -> Result<NumberSet, AuditError> {
    let mut numbers = NumberSet::default();
    for pruning in log.read(Pruning::all)? {
        for (first, last) in pruning.ranges(key).unwrap_or_default() {
            numbers.add(first, last);
        }
    }
    Ok(numbers)
}

/// A step writes as much as it removes, so on a disk that is nearly full the steps get shorter.
fn remove_all_events(log: &Log, range: (i64, i64)) -> Result<(), AuditError> {
    let mut step = EVENTS_PER_STEP;
    loop {
        match in_one_step(log, |connection| remove_events(connection, range, step)) {
            Ok(true) => {}
            Err(error) if step > 1 && is_full_disk(&error) => {
                log.read(database::empty_wal)?;
                step /= 2;
            }
            outcome => return outcome.map(drop),
        }
    }
}

/// While a database is being opened, a full disk shows as one of several errors.
fn may_need_room(error: &AuditError) -> bool {
    let AuditError::Storage(error) = error else { return false };
    matches!(&**error, StorageError::Database { .. } | StorageError::File { .. })
}

fn is_full_disk(error: &AuditError) -> bool {
    let AuditError::Storage(error) = error else { return false };
    matches!(&**error, StorageError::Database { source, .. }
        if source.sqlite_error_code() == Some(ErrorCode::DiskFull))
}

/// True while there may be more.
fn remove_events(
    connection: &Connection,
    (first, last): (i64, i64),
    most: i64,
) -> rusqlite::Result<bool> {
    let sql = "DELETE FROM events WHERE position IN \
               (SELECT position FROM events WHERE sandbox BETWEEN ? AND ? LIMIT ?)";
    Ok(connection.execute(sql, [first, last, most])? > 0)
}

/// True while there may be more.
fn release_free_pages(connection: &Connection) -> rusqlite::Result<bool> {
    let mut released = false;
    connection.pragma(None, "incremental_vacuum", FREE_PAGES_PER_STEP, |_| {
        released = true;
        Ok(())
    })?;
    Ok(released)
}
