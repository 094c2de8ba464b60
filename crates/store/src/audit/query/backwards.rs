//! Reads events from the newest to the oldest.

use jiff::Timestamp;
use rusqlite::{Connection, Row, named_params};

use super::{Filter, Reader, StoredEvent, last_position_before};
use crate::audit::records::{EventRow, text};
use crate::audit::{AuditError, Kind, Verdict};

const PAGE_EVENTS: usize = 256;

impl Reader {
    /// The newest events that are stored before `position`. Empty at the start of the log.
    pub fn page_before(&self, position: i64) -> Result<Vec<StoredEvent>, AuditError> {
        let Some(log) = &self.log else { return Ok(Vec::new()) };
        Ok(log.read(|connection| page(connection, &self.filter, position))?)
    }
}

fn page(
    connection: &Connection,
    filter: &Filter,
    before: i64,
) -> rusqlite::Result<Vec<StoredEvent>> {
    let floor = match filter.since {
        Some(since) => last_position_before(connection, since)?.unwrap_or(before),
        None => 0,
    };
    let (tables, range, order) = match (&filter.sandbox, filter.verdict) {
        (Some(_), _) => (
            "sandboxes CROSS JOIN events INDEXED BY events_by_sandbox",
            "AND :name IN (name, id)",
            "number DESC,",
        ),
        (None, Some(verdict)) if verdict != Verdict::Allow => (
            "events INDEXED BY events_by_verdict CROSS JOIN sandboxes",
            "AND verdict <> 'allow' AND verdict = :verdict AND :name IS NULL",
            "",
        ),
        (None, _) if filter.kind.is_some_and(|kind| kind != Kind::Http) => (
            "events INDEXED BY events_by_kind CROSS JOIN sandboxes",
            "AND kind <> 'http' AND kind = :kind AND :name IS NULL",
            "",
        ),
        (None, _) => ("events NOT INDEXED CROSS JOIN sandboxes", "AND :name IS NULL", ""),
    };
    let columns = EventRow::COLUMNS;
    let sql = format!(
        "SELECT {columns}, name, id, position FROM {tables} \
         WHERE sandbox = number {range} AND position > :floor AND position < :before \
         AND time >= :since AND kind = ifnull(:kind, kind) AND verdict = ifnull(:verdict, verdict) \
         ORDER BY {order} position DESC LIMIT {PAGE_EVENTS}"
    );
    let values = named_params! {
        ":name": filter.sandbox,
        ":floor": floor,
        ":before": before,
        ":since": filter.since.map_or(i64::MIN, Timestamp::as_microsecond),
        ":kind": filter.kind.map(Kind::as_str),
        ":verdict": filter.verdict.map(Verdict::as_str),
    };
    let event = |row: &Row| {
        Ok(StoredEvent::new(EventRow::from_row(row)?, text(row, 11)?, text(row, 12)?, row.get(13)?))
    };
    connection.prepare_cached(&sql)?.query_map(values, event)?.collect()
}
