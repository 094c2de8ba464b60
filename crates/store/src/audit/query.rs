//! Reads events back, a page at a time.

mod backwards;

use jiff::Timestamp;
use rusqlite::{Connection, Row, named_params};
use serde::Serialize;
use serde_json::{Map, Value};

use super::log::Log;
use super::records::{EventRow, text};
use super::{AuditError, Kind, Verdict, sandboxes};
use crate::{Home, database};

/// No transaction stays open between pages, so a slow reader does not make the WAL grow.
const PAGE_EVENTS: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A name, which matches every run that had it, or an id.
    pub sandbox: Option<String>,
    pub since: Option<Timestamp>,
    pub kind: Option<Kind>,
    pub verdict: Option<Verdict>,
}

/// An event as `audit --json` shows it. The text is the guest's: escape it.
#[derive(Clone, Debug, Serialize)]
pub struct StoredEvent {
    /// Counts from 1 in each sandbox.
    pub seq: i64,
    #[serde(serialize_with = "fixed_width")]
    pub time: Timestamp,
    pub sandbox: String,
    pub sandbox_id: String,
    pub kind: String,
    pub verdict: String,
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub detail: Map<String, Value>,
    /// In the whole log. See [`Reader::after`].
    #[serde(skip)]
    pub position: i64,
}

/// Of the newest event, or 0.
pub fn last_position(home: &Home) -> Result<i64, AuditError> {
    Log::open(home)?.map_or(Ok(0), |log| Ok(log.read(ceiling)?))
}

/// Every matching event, in memory. Use a `Reader` where there may be many.
pub fn events(home: &Home, filter: Filter) -> Result<Vec<StoredEvent>, AuditError> {
    let mut reader = Reader::new(home, filter)?;
    let mut events = Vec::new();
    while let Some(page) = reader.next_page()? {
        events.extend(page);
    }
    Ok(events)
}

/// Gives matching events in the order stored.
pub struct Reader {
    home: Home,
    filter: Filter,
    log: Option<Log>,
    /// Every position up to here is dealt with. `None` before the first pass.
    done: Option<i64>,
    pass: Option<Pass>,
}

/// One sweep over the positions above `floor` and up to `ceiling`.
#[derive(Clone, Copy)]
struct Pass {
    floor: i64,
    ceiling: i64,
    /// Of the last event given.
    sandbox: i64,
    position: i64,
}

impl Reader {
    pub fn new(home: &Home, filter: Filter) -> Result<Self, AuditError> {
        let log = Log::open(home)?;
        if let Some(name) = &filter.sandbox {
            let log = log.as_ref().ok_or_else(|| AuditError::UnknownSandbox(name.clone()))?;
            sandboxes::numbers_named(log, name)?;
        }
        Ok(Self { home: home.clone(), filter, log, done: None, pass: None })
    }

    /// Passes over the events up to and including a position.
    pub fn after(self, position: Option<i64>) -> Self {
        Self { done: position, ..self }
    }

    /// `None` on catching up. Calling it again then gives what was stored since.
    pub fn next_page(&mut self) -> Result<Option<Vec<StoredEvent>>, AuditError> {
        if self.log.is_none() {
            self.log = Log::open(&self.home)?;
        }
        let Some(log) = &self.log else { return Ok(None) };
        let mut pass = match self.pass {
            Some(pass) => pass,
            None => log.read(|connection| self.start_pass(connection))?,
        };
        let page = log.read(|connection| pass.page(connection, &self.filter))?;
        if page.is_empty() {
            (self.done, self.pass) = (Some(pass.ceiling), None);
            return Ok(None);
        }
        self.pass = Some(pass);
        Ok(Some(page))
    }

    /// Visits the rest. `false` if it gave up because `goes_on`, asked before each page, said so.
    pub(super) fn visit(
        mut self,
        goes_on: impl Fn() -> bool,
        mut visit: impl FnMut(&StoredEvent),
    ) -> Result<bool, AuditError> {
        while goes_on() {
            let Some(page) = self.next_page()? else { return Ok(true) };
            page.iter().for_each(&mut visit);
        }
        Ok(false)
    }

    fn start_pass(&self, connection: &Connection) -> rusqlite::Result<Pass> {
        let ceiling = ceiling(connection)?;
        let floor = match (self.done, self.filter.since) {
            (Some(done), _) => done,
            (None, Some(since)) => last_position_before(connection, since)?.unwrap_or(ceiling),
            (None, None) => i64::MIN,
        };
        Ok(Pass { floor, ceiling, sandbox: i64::MIN, position: floor })
    }
}

impl Pass {
    fn page(
        &mut self,
        connection: &Connection,
        filter: &Filter,
    ) -> rusqlite::Result<Vec<StoredEvent>> {
        if self.floor >= self.ceiling {
            return Ok(Vec::new());
        }
        let mut statement = connection.prepare_cached(&page_sql(filter))?;
        for (name, value) in named_params! {
            ":floor": self.floor,
            ":ceiling": self.ceiling,
            ":sandbox": self.sandbox,
            ":position": self.position,
            ":name": filter.sandbox,
            ":since": filter.since.map_or(i64::MIN, Timestamp::as_microsecond),
            ":kind": filter.kind.map(Kind::as_str),
            ":verdict": filter.verdict.map(Verdict::as_str),
        } {
            // Each form of the query uses only some of them.
            if let Some(index) = statement.parameter_index(name)? {
                statement.raw_bind_parameter(index, value)?;
            }
        }
        let advance = |row: &Row| {
            (self.sandbox, self.position) = (row.get(13)?, row.get(14)?);
            Ok(StoredEvent::new(
                EventRow::from_row(row)?,
                text(row, 11)?,
                text(row, 12)?,
                self.position,
            ))
        };
        statement.raw_query().mapped(advance).collect()
    }
}

impl StoredEvent {
    fn new(row: EventRow, sandbox: String, sandbox_id: String, position: i64) -> Self {
        let parse = |json: String| {
            serde_json::from_str(&json)
                .unwrap_or_else(|_| Map::from_iter([("unreadable".to_owned(), json.into())]))
        };
        Self {
            seq: row.seq,
            time: database::timestamp(row.time),
            sandbox,
            sandbox_id,
            kind: row.kind,
            verdict: row.verdict,
            rule: row.rule,
            host: row.host,
            port: row.port.and_then(|port| port.try_into().ok()),
            method: row.method,
            path: row.path,
            detail: row.detail.map(parse).unwrap_or_default(),
            position,
        }
    }
}

fn ceiling(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("SELECT ifnull(max(position), 0) FROM events", [], |row| row.get(0))
}

/// The join order and index are spelled out, so that no page needs a sort.
fn page_sql(filter: &Filter) -> String {
    let (tables, range, order) = match (&filter.sandbox, filter.verdict) {
        // Runs that share a name never overlap, so run after run is the order stored.
        (Some(_), _) => (
            "sandboxes CROSS JOIN events INDEXED BY events_by_sandbox",
            ":name IN (name, id) AND number >= :sandbox \
             AND position > iif(number = :sandbox, :position, :floor)",
            "number, position",
        ),
        (None, Some(verdict)) if verdict != Verdict::Allow => (
            "events INDEXED BY events_by_verdict CROSS JOIN sandboxes",
            "verdict <> 'allow' AND position > :position",
            "position",
        ),
        (None, _) if filter.kind.is_some_and(|kind| kind != Kind::Http) => (
            "events INDEXED BY events_by_kind CROSS JOIN sandboxes",
            "kind <> 'http' AND position > :position",
            "position",
        ),
        (None, _) => {
            ("events NOT INDEXED CROSS JOIN sandboxes", "position > :position", "position")
        }
    };
    let columns = EventRow::COLUMNS;
    let kind = filter.kind.map_or("", |_| "AND kind = :kind");
    let verdict = filter.verdict.map_or("", |_| "AND verdict = :verdict");
    format!(
        "SELECT {columns}, name, id, number, position FROM {tables} \
         WHERE sandbox = number AND {range} AND position <= :ceiling AND time >= :since {kind} {verdict} \
         ORDER BY {order} LIMIT {PAGE_EVENTS}"
    )
}

/// Skips the sandboxes that were over by `since`, which saves every write an index on time.
fn last_position_before(
    connection: &Connection,
    since: Timestamp,
) -> rusqlite::Result<Option<i64>> {
    let sql = "SELECT min((SELECT min(position) FROM events WHERE sandbox = recent.sandbox)) - 1
        FROM (SELECT sandbox FROM checkpoints GROUP BY sandbox
              HAVING max(time) >= ? OR NOT max(kind IN ('seal', 'crash'))) AS recent";
    connection.query_row(sql, [since.as_microsecond()], |row| row.get(0))
}

/// Always six decimals, so that times sort as text.
fn fixed_width<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}
